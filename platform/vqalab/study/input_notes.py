"""What was guessed about a study's data, and whether its models can read that language."""

from collections.abc import Iterator

from vqalab.data.parts import Part
from vqalab.data.text import foreign_share
from vqalab.errors import named
from vqalab.study.cell_model import CellModel
from vqalab.study.datasets import CellDataset
from vqalab.study.plan import Plan

_QUESTIONS_READ = 1000


def input_notes(plan: Plan) -> list[str]:
    models = [entry.cell.model for entry in plan.entries if entry.cell]
    models += [trial.model for search in plan.searches for trial in search.waiting_for]
    by_dataset: dict[CellDataset, list[CellModel]] = {}
    for model in models:
        for dataset in model.data.datasets:
            by_dataset.setdefault(dataset, []).append(model)
    is_one = len({dataset.settings.label for dataset in by_dataset}) == 1
    notes = [
        note if is_one else f"{dataset.settings.label}: {note}"
        for dataset, its_models in by_dataset.items()
        for note in (*dataset.source.notes, *_language_notes(dataset, its_models))
    ]
    return list(dict.fromkeys(notes))


def _language_notes(dataset: CellDataset, models: list[CellModel]) -> Iterator[str]:
    settings = dataset.settings
    if not settings.is_table or not (share := foreign_share(_sample(dataset.split.test))):
        return
    members = (member for model in models for member in model.members)
    assuming = [
        *dict.fromkeys(m.row.variant_label for m in members if m.recipe.model.assumes_english())
    ]
    assuming += ["the changing-priors split"] if settings.has_changing_priors else []
    consequence = (
        f"English is assumed by {named(assuming)}" if assuming else "Question types assume English"
    )
    yield f"{share:.0%} of the test questions do not seem to be English. {consequence}."


def _sample(part: Part) -> list[str]:
    questions = part.select("question").read()["question"]
    return questions[:: len(questions) // _QUESTIONS_READ + 1].to_pylist()
