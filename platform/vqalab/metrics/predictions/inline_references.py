"""Read files that hold the references beside the predictions, as VLMEvalKit and lmms-eval write."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from vqalab.data.source import Source
from vqalab.data.tables.cells import column_name
from vqalab.data.tables.columns import NOTATIONS, candidate_columns
from vqalab.errors import InputError, named
from vqalab.metrics.predictions.columns import are_identical, predicted_columns
from vqalab.metrics.predictions.file import PredictionFile, PredictionLayout, read_file_records
from vqalab.metrics.predictions.references import References
from vqalab.metrics.settings import EVALUATOR_BY_FORMAT
from vqalab.store.files import File

_ROTATION_OFFSET = 10**6
_EVALUATOR_BY_TASK = dict(
    EVALUATOR_BY_FORMAT, docvqa="anls", infovqa="anls", stvqa="anls", chartqa="relaxed"
)


def read_with_references(
    paths: Sequence[Path],
    layout: PredictionLayout,
    split: str | None,
    given: Mapping[str, str | None],
    find_table: Callable[..., Source],
) -> tuple[References, list[PredictionFile]]:
    """Read each file both as a table and as predictions, and return the first one's references.

    `given` is the user's `columns`, and `find_table(path, columns=…)` opens a file as a table.
    """
    tables, files = [], []
    for path in paths:
        column, columns = _assign_columns(File(str(path)), layout.column, given)
        source = find_table(path, columns=columns)
        tables.append(table := References.read(source, split))
        if split:  # The rows of the file's other splits must not count as extra ids.
            whole = source.read(None, source.reading(for_scoring=True))
            table.reading.left_out.update(whole["id"].to_pylist())
        _require_real_references(path, table.labels)
        _require_same_references(path, table.labels, paths[0], tables[0].labels)
        id_column = table.reading.columns.get("id")
        file_layout = PredictionLayout(column, layout.text, id_column, id_column is None)
        files.append(table.read_predictions(path, file_layout))
    first = tables[0]
    if answer_column := first.reading.columns.get("answer"):
        first.reading.notes.append(f"The references are in '{answer_column}'.")
    if _has_rotated_copies(first.labels):
        first.reading.notes.append(
            "Rotated copies of a question count on their own, so this is not circular accuracy."
        )
    return replace(first, title=first.title.replace("table", "its own references", 1)), files


def evaluator_from_names(paths: Sequence[Path], notes: list[str]) -> str | None:
    """Return the evaluator of the task that both tools put into a file's name, and note it."""
    words = {word for path in paths for word in re.findall("[a-z]+", path.name.lower())}
    evaluators = sorted({_EVALUATOR_BY_TASK[task] for task in words & _EVALUATOR_BY_TASK.keys()})
    if len(evaluators) > 1:
        raise InputError(f"the files' names suggest {named(evaluators)}; choose with --evaluator")
    if not evaluators:
        return None
    notes.append("The file's name chose the evaluator; --evaluator names another.")
    return evaluators[0]


def _assign_columns(
    file: File, column: str | None, given: Mapping[str, str | None]
) -> tuple[str | None, dict[str, str | None]]:
    """Tell a file's predictions from its references.

    Returns:
        The predictions' column, which is None if it will be recognised by its name; and the
        `columns` option with which to read the references.
    """
    header_names = candidate_columns(["answer", *NOTATIONS], given)
    records = [values for _, values in read_file_records(file, header_names)]
    names = {name for values in records for name in values}
    if column:
        column = column_name(column)
    elif not predicted_columns(names):
        if len(predicted := predicted_columns(names, allow_prefix=True)) != 1:
            raise InputError(
                f"{file}: without --format and --path, it needs a column of references and one of "
                f"predictions; it has {named(sorted(names))}. --column names the predictions"
            )
        (column,) = predicted
    if column and column in given.values():
        raise InputError(
            f"{file}: '{column}' cannot be both the predictions and part of the dataset"
        )
    if given.keys() & {"answer", *NOTATIONS}:
        return column, {"answer": None, **given}
    found = [name for name in candidate_columns(["answer"], {}) if name in names and name != column]
    if "answers" in found:
        found = ["answers"]
    elif "target" in found and len(found) > 1:
        found.remove("target")  # lmms-eval's `target` stands for one of its document's columns.
    if not are_identical(records, found):
        raise InputError(
            f"{file}: which of {named(found)} is the reference? Say --columns answer=…"
        )
    return column, {**given, "answer": found[0] if found else None}


def _has_rotated_copies(labels: pa.Table) -> bool:
    """Whether questions recur as in MMBench, which adds a million to the id for each rotation."""
    ids = {int(id) for id in labels["id"].to_pylist() if id.isdecimal() and len(id) < 10}
    copies = sum(id > _ROTATION_OFFSET and id % _ROTATION_OFFSET in ids for id in ids)
    return 2 * copies >= labels.num_rows


def _require_real_references(path: Path, labels: pa.Table) -> None:
    """Refuse a log whose every target is a column's name, as lmms-eval writes for some tasks."""
    if pc.all(pc.is_in(labels["answer"], pa.array(["answer", "answers"]))).as_py():
        raise InputError(
            f"{path}: its targets are no references; give the dataset with --format and --path"
        )


def _require_same_references(path: Path, labels: pa.Table, other: Path, theirs: pa.Table) -> None:
    expected = dict(zip(theirs["id"].to_pylist(), theirs["answer"].to_pylist(), strict=True))
    pairs = zip(labels["id"].to_pylist(), labels["answer"].to_pylist(), strict=True)
    if ids := [id for id, answer in pairs if expected.get(id, answer) != answer]:
        raise InputError(f"{path}: its references differ from those of {other}, at {named(ids)}")
