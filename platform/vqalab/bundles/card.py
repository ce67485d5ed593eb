"""A bundle's card, for people to read."""

from typing import Any

from vqalab.report.formats import markdown
from vqalab.report.table import METRIC_TITLES, Table, number, on_split

_SHOWN = ("accuracy", "multiple_choice", "cider", "s_e")


def card_text(card: dict[str, Any]) -> str:
    return markdown(*card_parts(card))


def card_parts(card: dict[str, Any]) -> tuple[list[Table], list[str]]:
    scores = card["scores"]
    metrics = [name for name in _SHOWN if any(name in own["metrics"] for own in scores)]
    rows = [
        [own["dataset"], own["split"], f"{own['counts']['questions']:,}"]
        + [number(own["metrics"].get(name)) for name in metrics]
        for own in scores
    ]
    header = ["Dataset", "Split", "Questions", *(METRIC_TITLES[name] for name in metrics)]
    split = on_split(card["split_seed"])
    notes = [
        f"From the study {card['study']}, seed {card['seed']}{split}; exported {card['exported']} "
        f"by vqalab {card['vqalab']}.",
        "These are one run's scores. The study's report has the means and intervals.",
        *(f"{caveat}." for caveat in card["caveats"]),
        "bundle.json has every setting. Pretrained models in parts/ keep their own licences.",
    ]
    if card["combine"]:
        members = ", ".join(f"{own['label']} (seed {own['seed']})" for own in card["models"])
        notes.insert(0, f"An ensemble ({card['combine']}) of {members}.")
    return [Table(card["label"], header, rows, text_columns=2)], notes
