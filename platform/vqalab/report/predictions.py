"""One run's predictions as a table to study, with each question, its references and its credit."""

import pyarrow as pa
import pyarrow.compute as pc

from vqalab.data.parts import Part
from vqalab.data.schema import DERIVED_COLUMNS
from vqalab.study.records import ScoreRecord

_WHERE_ANY = {"choices": "choices", "explanations": "reference_explanations"}


def annotated_predictions(scored: ScoreRecord) -> pa.Table:
    """Return a row for each question, in the order of the ids. docs/results.md has the columns."""
    part = Part(scored.labels.split, scored.labels.part)
    names = ("id", "image", "question", "answers", "slices", *DERIVED_COLUMNS, *_WHERE_ANY)
    questions, scores = part.select(*names).read(), scored.score.table("scores")
    predicted = scored.predictions.table("predictions").sort_by("id")
    files = scored.dataset.source.images.files
    columns = {
        "id": questions["id"],
        "image": [str(files[digest]) for digest in questions["image"].to_pylist()],
        "question": questions["question"],
        "references": questions["answers"],
    }
    for name, title in _WHERE_ANY.items():
        if len(pc.list_flatten(questions[name])):
            columns[title] = questions[name]
    columns |= {name: predicted[name] for name in predicted.column_names}
    for name in scores.column_names:
        if name.startswith("credit"):  # So that its mean is the accuracy, which leaves these out.
            columns[name] = pc.if_else(scores["difficult"], None, scores[name])
        elif name not in ("difficult", *DERIVED_COLUMNS):
            columns.setdefault(name, scores[name])
    # A table's own column of either name takes the place of the derived one, as in the report.
    slices = {name: questions[name] for name in DERIVED_COLUMNS}
    if part.has("slices"):
        for index, name in enumerate(scored.dataset.settings.slices):
            slices[name] = pc.list_element(questions["slices"], index)
    return pa.table(columns | {f"slice_{n}" if n in columns else n: v for n, v in slices.items()})
