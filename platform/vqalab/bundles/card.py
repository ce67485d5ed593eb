"""Formats a bundle's card, which tells people where its model came from and how it scored."""

from typing import Any

from vqalab.report.table import METRIC_TITLES, Table, number, on_split

_CARD_METRICS = ("accuracy", "multiple_choice", "cider", "s_e")
_FILES = "bundle.json has every setting. Pretrained models in parts/ keep their own licences."


def training_data(card: dict[str, Any]) -> list[str]:
    """Return the names of the datasets on which the study trained the card's model, if it did."""
    trained = [model for model in card["models"] if model["best_epochs"]]
    if not trained:
        return []
    data = trained[0]["settings"]["data"]  # An ensemble's members have the same.
    if isinstance(data.get("format"), str):
        return [card["dataset"]]
    return [name for name, dataset in data.items() if dataset["use"] != "test"]


def format_card(card: dict[str, Any], files_note: str = _FILES) -> tuple[list[Table], list[str]]:
    """Return the card's table of scores and its notes, for the terminal or the bundle's README."""
    scores = card["scores"]
    metrics = [name for name in _CARD_METRICS if any(name in score["metrics"] for score in scores)]
    rows = [
        [score["dataset"], score["split"], f"{score['counts']['questions']:,}"]
        + [number(score["metrics"].get(name)) for name in metrics]
        for score in scores
    ]
    header = ["Dataset", "Split", "Questions", *(METRIC_TITLES[name] for name in metrics)]
    split = on_split(card["split_seed"])
    notes = [
        f"From the study {card['study']}, seed {card['seed']}{split}; exported {card['exported']} "
        f"by vqalab {card['vqalab']}.",
        "These are one run's scores. The study's report has the means and intervals.",
        *(f"{caveat}." for caveat in card["caveats"]),
        files_note,
    ]
    if files := sorted({file for model in card["models"] for file in model.get("code", ())}):
        notes.append(f"It runs {', '.join(files)} from parts/, and only with --trust-code.")
    if card["combine"]:
        members = (f"{member['label']} (seed {member['seed']})" for member in card["models"])
        notes.insert(0, f"An ensemble ({card['combine']}) of {', '.join(members)}.")
    return [Table(card["label"], header, rows, text_columns=2)], notes
