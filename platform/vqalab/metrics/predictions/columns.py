"""Telling which columns of a file hold the ids and the predictions."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import dropwhile
from typing import Any

from vqalab.data.tables.cells import as_id, column_name
from vqalab.data.tables.columns import ID_COLUMNS
from vqalab.errors import InputError, named, nearest_hint, shortened
from vqalab.store.files import File

Values = Sequence[dict[str, Any]]
"""A file's records."""

POSITION = "doc_id"
"""lmms-eval's number of a question within its split, from 0."""
_QUESTION_IDS = (*ID_COLUMNS[:-1], "questionid", "q_id", "pairid", "pair_id")
# COCO's caption format has no field for a question, so its `image_id` is used for that.
_OTHER_IDS = ("id", "image_id", "index", "idx", "sample_id", "uid", "image")
IDS = ("question_id", "id", *_QUESTION_IDS, *_OTHER_IDS, POSITION)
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
# Beside a predicted column, these hold the references.
_PLAIN = {
    "caption": "text", "text": "text", "direct_answer": "answer", "answer": "answer",
    "multiple_choice": "choice", "choice": "choice", "explanation": "explanation",
    "rationale": "explanation",
}  # fmt: skip


def predicted_columns(names: Collection[str], *, loosely: bool = False) -> dict[str, str]:
    """The field of each column whose name says that it holds a model's output, and nothing else.

    `loosely`, any words may come first, as in `llava_prediction`.
    """
    fields, known = {}, _PREDICTED_WORDS.union(_NEUTRAL_WORDS, *_FIELD_WORDS.values())
    for name in sorted(set(names) - ({"resps"} if "filtered_resps" in names else set())):
        words = name.split("_")
        own = set(dropwhile(lambda word: loosely and word not in known, words))
        field = next((field for field, marks in _FIELD_WORDS.items() if own & marks), "text")
        is_predicted = own & _PREDICTED_WORDS or ("model" in own and field != "text")
        if is_predicted and own <= known and _REFERENCE_WORDS.isdisjoint(words):
            fields[name] = field
    return fields


def find_columns(
    file: File, records: Values, text: str | None, column: str | None
) -> dict[str, str]:
    """The column of each field."""
    names = {name for values in records for name in values}
    if column:
        return {"text": _named_column(file, column, names)}
    if not (fields := predicted_columns(names)):
        if names >= set(VCR_SCORES):
            return {"choice": VCR_SCORES[0]}
        fields = {name: field for name, field in _PLAIN.items() if name in names}
    if not (fields := fields or predicted_columns(names, loosely=True)):
        raise _lacking(file, names)
    columns = {}
    for field in dict.fromkeys(fields.values()):
        candidates = [name for name in fields if fields[name] == field]
        if not are_alike(records, candidates):
            raise InputError(
                f"{file}: which of {named(candidates)} holds the predictions? Name it with --column"
            )
        columns[field] = candidates[0]
    if text and "text" not in columns:
        if len(columns) > 1:
            raise InputError(f"{file}: --text has no effect, since its columns say what they hold")
        return dict(zip(["text"], columns.values(), strict=True))
    return columns


def find_id_column(file: File, records: Values, ids: set[str], chosen: str | None) -> str:
    """Among columns that may be a question's id or something else, the one that fits `ids`."""
    names = {name for values in records for name in values}
    if chosen:
        return _named_column(file, chosen, names)
    if certain := [name for name in _QUESTION_IDS if name in names]:
        return certain[0]
    fits = {
        name: len(ids.intersection(_ids_in(records, name))) for name in _OTHER_IDS if name in names
    }
    best = [name for name, count in fits.items() if count == max(fits.values())]
    if POSITION in names and not any(fits.values()):
        return POSITION
    if not best:
        raise _lacking(file, names)
    if best[0] != "id" and fits[best[0]] and not are_alike(records, best):
        raise InputError(f"{file}: which of {named(best)} holds the ids? Name it with --id-column")
    return best[0]


def _ids_in(records: Values, column: str) -> Iterator[str]:
    for record in records:
        with suppress(ValueError):
            yield as_id(record.get(column), column)


def are_alike(records: Values, columns: Sequence[str]) -> bool:
    return len(columns) == 1 or all(
        len({str(r.get(name)) for name in columns}) == 1 for r in records
    )


def _named_column(file: File, column: str, names: Collection[str]) -> str:
    if (name := column_name(column)) not in names:
        raise InputError(f"{file}: no column '{column}'; {nearest_hint(name, names)}")
    return name


def _lacking(file: File, names: Collection[str]) -> InputError:
    return InputError(
        f"{file}: needs an id (question_id, id or an --id-column) and a prediction (answer, "
        "prediction, explanation or a --column); it has "
        f"{', '.join(sorted(map(shortened, names)))[:200]}"
    )
