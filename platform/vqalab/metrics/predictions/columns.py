"""Work out which columns of a file hold the ids and the predictions.

A prediction's field is `answer`, `choice` or `explanation`, or `text` where its column's name does
not say which.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import dropwhile
from typing import Any

from vqalab.data.tables.cells import as_id, column_name
from vqalab.data.tables.columns import ID_COLUMNS
from vqalab.errors import InputError, named, nearest_hint, shortened
from vqalab.store.files import File

_Rows = Sequence[dict[str, Any]]

POSITION = "doc_id"
"""This column holds lmms-eval's number for a question within its split, from 0."""
_QUESTION_IDS = (*ID_COLUMNS[:-1], "questionid", "q_id", "pairid", "pair_id")
# COCO's caption format has no field for a question, so its `image_id` is used for that.
_OTHER_IDS = ("id", "image_id", "index", "idx", "sample_id", "uid", "image")
ID_NAMES = ("question_id", "id", *_QUESTION_IDS, *_OTHER_IDS, POSITION)
VCR_SCORES = tuple(f"answer_{number}" for number in range(4))

_PREDICTED_WORDS = {
    "pred", "preds", "prediction", "predictions", "predicted", "output", "outputs", "response",
    "responses", "resps", "generated", "generation", "completion", "reply",
}  # fmt: skip
_NEUTRAL_WORDS = {"model", "text", "final", "raw", "filtered", "direct", "multiple"}
_REFERENCE_WORDS = {"expected", "reference", "gt", "gold", "target", "truth", "true", "correct"}
_FIELD_WORDS = {
    "explanation": {"explanation", "rationale", "expl"},
    "choice": {"choice", "option", "letter"},
    "answer": {"answer", "ans"},
}
# These columns hold the predictions, or the references if another is marked as predicted.
_PLAIN_FIELDS = {
    "caption": "text", "text": "text", "direct_answer": "answer", "answer": "answer",
    "multiple_choice": "choice", "choice": "choice", "explanation": "explanation",
    "rationale": "explanation",
}  # fmt: skip


def predicted_columns(names: Collection[str], *, allow_prefix: bool = False) -> dict[str, str]:
    """Return the field of each column whose name says that it holds a model's output.

    With `allow_prefix`, any words may come first, as in `llava_prediction`.
    """
    fields, known = {}, _PREDICTED_WORDS.union(_NEUTRAL_WORDS, *_FIELD_WORDS.values())
    for name in sorted(names):
        if name == "resps" and "filtered_resps" in names:  # lmms-eval scores the filtered ones.
            continue
        words = name.split("_")
        core = set(dropwhile(lambda word: allow_prefix and word not in known, words))
        field = next((field for field, marks in _FIELD_WORDS.items() if core & marks), "text")
        is_predicted = core & _PREDICTED_WORDS or ("model" in core and field != "text")
        if is_predicted and core <= known and _REFERENCE_WORDS.isdisjoint(words):
            fields[name] = field
    return fields


def find_columns(file: File, rows: _Rows, text: str | None, column: str | None) -> dict[str, str]:
    """Return the column of each field. `text` and `column` are the user's options of that name."""
    names = {name for row in rows for name in row}
    if column:
        return {"text": _require_column(file, column, names)}
    marked = predicted_columns(names)
    if not marked and names >= set(VCR_SCORES):
        return {"choice": VCR_SCORES[0]}
    plain = {name: field for name, field in _PLAIN_FIELDS.items() if name in names}
    if not (fields := marked or plain or predicted_columns(names, allow_prefix=True)):
        raise _no_columns_error(file, names)
    columns = {}
    for field in dict.fromkeys(fields.values()):
        candidates = [name for name in fields if fields[name] == field]
        if not are_identical(rows, candidates):
            raise InputError(
                f"{file}: which of {named(candidates)} holds the predictions? Name it with --column"
            )
        columns[field] = candidates[0]
    if text and "text" not in columns:
        if len(columns) > 1:
            raise InputError(f"{file}: --text has no effect, since its columns say what they hold")
        return {"text": columns.popitem()[1]}
    return columns


def find_id_column(file: File, rows: _Rows, ids: set[str], chosen: str | None) -> str:
    """Return the id column. Among names like `id` and `index`, it is the one that fits `ids`."""
    names = {name for row in rows for name in row}
    if chosen:
        return _require_column(file, chosen, names)
    if certain := [name for name in _QUESTION_IDS if name in names]:
        return certain[0]
    fits = {name: len(ids & set(_ids_in(rows, name))) for name in _OTHER_IDS if name in names}
    best = [name for name, count in fits.items() if count == max(fits.values())]
    if POSITION in names and not any(fits.values()):
        return POSITION
    if not best:
        raise _no_columns_error(file, names)
    if best[0] != "id" and fits[best[0]] and not are_identical(rows, best):
        raise InputError(f"{file}: which of {named(best)} holds the ids? Name it with --id-column")
    return best[0]


def _ids_in(rows: _Rows, column: str) -> Iterator[str]:
    for row in rows:
        with suppress(ValueError):
            yield as_id(row.get(column), column)


def are_identical(rows: _Rows, columns: Sequence[str]) -> bool:
    """Whether the columns hold the same value in every row."""
    return len(columns) < 2 or all(len({str(r.get(c)) for c in columns}) == 1 for r in rows)


def _require_column(file: File, column: str, names: Collection[str]) -> str:
    if (name := column_name(column)) not in names:
        raise InputError(f"{file}: no column '{column}'; {nearest_hint(name, names)}")
    return name


def _no_columns_error(file: File, names: Collection[str]) -> InputError:
    return InputError(
        f"{file}: needs an id (question_id, id or an --id-column) and a prediction (answer, "
        "prediction, explanation or a --column); it has "
        f"{', '.join(sorted(map(shortened, names)))[:200]}"
    )
