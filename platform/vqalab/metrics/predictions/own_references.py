"""Sheets and logs that hold their references too, as VLMEvalKit and lmms-eval write them."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from vqalab.data.tables.cells import column_name
from vqalab.data.tables.columns import NOTATIONS, names_for
from vqalab.errors import InputError, named
from vqalab.metrics.predictions.columns import are_alike, predicted_columns
from vqalab.metrics.predictions.file import prediction_records
from vqalab.metrics.settings import EVALUATOR_BY_FORMAT
from vqalab.store.files import File

_ROTATION = 10**6
# Both tools put the task into a file's name.
_EVALUATOR_BY_TASK = EVALUATOR_BY_FORMAT | {
    "docvqa": "anls",
    "infovqa": "anls",
    "stvqa": "anls",
    "chartqa": "relaxed",
}


def evaluator_named_by(files: Sequence[Path]) -> str | None:
    words = {word for file in files for word in re.findall("[a-z]+", file.name.lower())}
    evaluators = sorted({_EVALUATOR_BY_TASK[task] for task in words & _EVALUATOR_BY_TASK.keys()})
    if len(evaluators) > 1:
        raise InputError(f"the files' names suggest {named(evaluators)}; choose with --evaluator")
    return next(iter(evaluators), None)


def tell_apart(
    file: File, column: str | None, given: Mapping[str, str | None]
) -> tuple[str | None, dict[str, str | None]]:
    """The predictions' column, unless its name plainly tells it; and the table's `columns`."""
    records = [
        values
        for _, values in prediction_records(file, names_for("answer", *NOTATIONS, given=given))
    ]
    names = {name for values in records for name in values}
    column = column and column_name(column)
    if not column and not predicted_columns(names):
        if len(candidates := list(predicted_columns(names, loosely=True))) != 1:
            raise InputError(
                f"{file}: without --format and --path, it needs a column of references and one of "
                f"predictions; it has {named(sorted(names))}. --column names the predictions"
            )
        (column,) = candidates
    if column and column in given.values():
        raise InputError(
            f"{file}: '{column}' cannot be both the predictions and part of the dataset"
        )
    if given.keys() & {"answer", *NOTATIONS}:
        return column, {"answer": None, **given}
    rivals = [name for name in names_for("answer", given={}) if name in names and name != column]
    # lmms-eval's `target` stands for one of its document's columns.
    rivals = ["answers"] if "answers" in rivals else [n for n in rivals if n != "target"] or rivals
    if not are_alike(records, rivals or [""]):
        raise InputError(
            f"{file}: which of {named(rivals)} is the reference? Say --columns answer=…"
        )
    return column, {**given, "answer": next(iter(rivals), None)}


def rotation_note(labels: pa.Table) -> str | None:
    """MMBench asks each question once for each order of its choices, under a million more."""
    ids = {int(id) for id in labels["id"].to_pylist() if id.isdecimal() and len(id) < 10}
    if 2 * sum(id > _ROTATION and id % _ROTATION in ids for id in ids) < labels.num_rows:
        return None
    return "Rotated copies of a question count on their own, so this is not circular accuracy."


def require_real_references(file: Path, labels: pa.Table) -> None:
    """For tasks whose documents have no such column, lmms-eval logs its name as each target."""
    if pc.all(pc.is_in(labels["answer"], pa.array(["answer", "answers"]))).as_py():
        raise InputError(
            f"{file}: its targets are no references; give the dataset with --format and --path"
        )


def require_same_references(file: Path, labels: pa.Table, first: Path, firsts: pa.Table) -> None:
    theirs = dict(zip(firsts["id"].to_pylist(), firsts["answer"].to_pylist(), strict=True))
    pairs = zip(labels["id"].to_pylist(), labels["answer"].to_pylist(), strict=True)
    if differing := [id for id, answer in pairs if theirs.get(id, answer) != answer]:
        raise InputError(
            f"{file}: its references differ from those of {first}, at {named(differing)}"
        )
