"""Notes on what was guessed about a study's data, and on questions that are not in English."""

from collections import defaultdict
from collections.abc import Iterator

from vqalab.data.text import foreign_share
from vqalab.errors import named
from vqalab.study.cell_model import CellModel
from vqalab.study.datasets import CellDataset
from vqalab.study.plan import Plan

_QUESTIONS_SAMPLED = 1000


def input_notes(plan: Plan) -> list[str]:
    """Return the notes for the user, each once. With several datasets, a note names its dataset."""
    models = [cell.model for cell in plan.cells]
    models += [run.model for search in plan.searches for run in search.waiting_for]
    models_by_dataset = defaultdict(list)
    for model in models:
        for dataset in model.data.datasets:
            models_by_dataset[dataset].append(model)
    has_several = len({dataset.settings.label for dataset in models_by_dataset}) > 1
    notes = []
    for dataset, models in models_by_dataset.items():
        for note in (*dataset.source.notes, *_language_notes(dataset, models)):
            notes.append(f"{dataset.settings.label}: {note}" if has_several else note)
    return list(dict.fromkeys(notes))


def _language_notes(dataset: CellDataset, models: list[CellModel]) -> Iterator[str]:
    """Yield a warning if a user's table is not in English, naming what assumes that it is."""
    if not dataset.settings.is_table:
        return
    questions = dataset.split.test.select("question").read()["question"]
    share = foreign_share(questions[:: len(questions) // _QUESTIONS_SAMPLED + 1].to_pylist())
    if not share:
        return
    members = (member for model in models for member in model.members)
    labels = (m.row.variant_label for m in members if m.recipe.model.assumes_english())
    affected = list(dict.fromkeys(labels))
    if dataset.settings.has_changing_priors:
        affected.append("the changing-priors split")
    effect = "Question types assume English"
    if affected:
        effect = f"English is assumed by {named(affected)}"
    yield f"{share:.0%} of the test questions do not seem to be English. {effect}."
