"""Sheets and logs that hold their references too, as VLMEvalKit and lmms-eval write them."""

import re
from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from vqalab.data.tables.cells import column_name
from vqalab.data.tables.columns import NOTATIONS, names_for
from vqalab.errors import InputError, named
from vqalab.metrics.predictions.columns import predicted_columns
from vqalab.metrics.predictions.file import prediction_records
from vqalab.store.files import File

# Both tools put the task into a file's name.
_EVALUATOR_BY_TASK = {
    "textvqa": "textvqa",
    "vizwiz": "vizwiz",
    "docvqa": "anls",
    "infovqa": "anls",
    "stvqa": "anls",
    "chartqa": "relaxed",
    "gqa": "exact",
}


def evaluator_named_by(file: Path) -> str | None:
    tasks = _EVALUATOR_BY_TASK.keys() & set(re.findall("[a-z]+", file.name.lower()))
    return _EVALUATOR_BY_TASK[tasks.pop()] if len(tasks) == 1 else None


def tell_apart(
    file: File, column: str | None, given: Mapping[str, str | None]
) -> tuple[str | None, dict[str, str | None]]:
    """The predictions' column, unless its name tells it; and the table's `columns`."""
    spellings = names_for("answer", *NOTATIONS, given=given)
    names = {name for _, values in prediction_records(file, spellings) for name in values}
    column = column and column_name(column)
    references = [name for name in spellings if name in names and name != column]
    if not column and not predicted_columns(names):
        if "answer" not in references or len(references) < 2:
            raise InputError(
                f"{file}: without --format and --path, it needs a column of references and one of "
                f"predictions; it has {named(sorted(names))}. --column and --columns answer=… name "
                "them"
            )
        column = "answer"
        references.remove(column)
    if given.keys() & {"answer", *NOTATIONS}:
        return column, dict(given)
    # lmms-eval's `target` repeats one of its document's columns.
    rivals = [name for name in references if name in names_for("answer", given={})]
    rivals = [name for name in rivals if name != "target" or len(rivals) == 1]
    if len(rivals) > 1 and "answers" not in rivals:
        raise InputError(
            f"{file}: which of {named(rivals)} is the reference? Say --columns answer=…"
        )
    reference = "answers" if "answers" in rivals else next(iter(rivals), None)
    return column, {**given, "answer": reference}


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
