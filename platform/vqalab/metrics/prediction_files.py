"""Reading anyone's prediction file, and lining it up with a split's questions."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from vqalab.data.formats.records import as_text, read_records
from vqalab.errors import InputError
from vqalab.metrics.evaluation import Predictions
from vqalab.store.files import File

MAX_TEXT_LENGTH = 50_000
TEXT_KINDS = ("answer", "choice", "explanation", "both")
# COCO's caption format has no field for a question, so its `image_id` is used for that.
_IDS = ("question_id", "qid", "annot_id", "id", "image_id")
_FIELDS = {
    "text": ("prediction", "pred", "predicted", "output", "caption", "text"),
    "answer": ("predicted_answer", "pred_answer", "direct_answer", "answer"),
    "choice": ("multiple_choice", "predicted_choice", "choice"),
    "explanation": ("predicted_explanation", "explanation", "rationale"),
}
_VCR_SCORES = tuple(f"answer_{number}" for number in range(4))
_BECAUSE = re.compile(r"\bbecause\b", re.IGNORECASE)
_LONGEST_ANSWER = 4  # in words, of a typical one
_IDS_SHOWN = 5

Entries = dict[str, dict[str, str]]
"""By id, then by field."""


@dataclass(frozen=True)
class PredictionFile:
    name: str
    entries: Entries
    read_as: str | None
    """What its bare texts were taken for."""

    @classmethod
    def read(
        cls, file: File, questions: pa.Table, format: str, text: str | None
    ) -> "PredictionFile":
        records = list(read_records(file, [_IDS]))
        if not records:
            raise InputError(f"{file}: no predictions")
        id_column, columns = _columns(file, {name for _, values in records for name in values})
        entries = _entries(file, records, id_column, columns)
        if "text" not in columns:
            return cls(str(file), entries, None)
        texts = [own["text"] for own in entries.values() if "text" in own]
        if text is None and len(columns) > 1:
            text = "explanation" if "answer" in columns else "answer"
        kind = text or _kind_of(file, texts, columns["text"], questions, format)
        for own in entries.values():
            if "text" in own:
                own |= _interpreted(own.pop("text"), kind)
        return cls(str(file), entries, kind)

    def aligned(self, questions: pa.Table, format: str) -> Predictions:
        rows = [self.entries.get(id, {}) for id in questions["id"].to_pylist()]
        fields = {name for own in rows for name in own}
        columns = {name: [own.get(name) for own in rows] for name in fields}
        if format == "vcr":  # whose choices are sentences, so that a digit can only be an index
            for name in fields & {"answer", "choice"}:
                pairs = zip(columns[name], questions["choices"].to_pylist(), strict=True)
                columns[name] = [
                    {str(n): c for n, c in enumerate(own)}.get(t, t) for t, own in pairs
                ]
        return Predictions(**columns)

    def missing(self, questions: pa.Table) -> list[str]:
        """The ids that lack a field which others have."""
        fields = {name for own in self.entries.values() for name in own}
        # A-OKVQA does not score difficult questions' direct answers.
        needed = {False: fields, True: fields - {"answer"}}
        pairs = zip(*questions.select(["id", "difficult"]).to_pydict().values(), strict=True)
        return [id for id, hard in pairs if not needed[hard].issubset(self.entries.get(id, ()))]


def named(ids: Sequence[str]) -> str:
    more = f" and {len(ids) - _IDS_SHOWN:,} more" if len(ids) > _IDS_SHOWN else ""
    return f"{', '.join(ids[:_IDS_SHOWN])}{more}"


def _columns(file: File, names: set[str]) -> tuple[str, dict[str, str]]:
    id_column = next((name for name in _IDS if name in names), None)
    found = {field: [name for name in own if name in names] for field, own in _FIELDS.items()}
    columns = {field: own[0] for field, own in found.items() if own}
    # Beside a prediction, a column called `answer` holds the reference.
    if columns.get("answer") == "answer" and columns.get("text") in _FIELDS["text"][:4]:
        del columns["answer"]
    if names >= set(_VCR_SCORES):
        columns = {"choice": _VCR_SCORES[0]}
    if id_column is None or not columns:
        raise InputError(
            f"{file}: needs an id (question_id or id) and a prediction (answer, multiple_choice, "
            f"explanation or caption); it has {', '.join(sorted(names))[:200]}"
        )
    return id_column, columns


def _entries(
    file: File,
    records: Sequence[tuple[str, dict[str, Any]]],
    id_column: str,
    columns: dict[str, str],
) -> Entries:
    entries: Entries = {}
    problems, repeats = [], Counter[str]()
    for place, values in records:
        try:
            id = as_text(values.get(id_column), id_column)
            if not id:
                raise ValueError(f"no {id_column}")
            id = (
                id.removesuffix(".0") if id[:-2].isdecimal() else id
            )  # as pandas saves whole numbers
            if id in entries:
                repeats[id] += 1
            given = (
                (field, name) for field, name in columns.items() if values.get(name) is not None
            )
            entries[id] = {field: _value(values, name) for field, name in given}
        except ValueError as error:
            problems.append(f"{file}, {place}: {error}")
    if repeats:
        problems.append(f"{file}: {len(repeats):,} ids are repeated: {named(list(repeats))}")
    InputError.raise_for(problems)
    return entries


def _value(values: dict[str, Any], column: str) -> str:
    if column == _VCR_SCORES[0]:
        scores = [float(as_text(values.get(name), name)) for name in _VCR_SCORES]
        return str(scores.index(max(scores)))
    text = as_text(values[column], column)
    if len(text) > MAX_TEXT_LENGTH:
        raise ValueError(f"'{column}' is longer than {MAX_TEXT_LENGTH:,} characters")
    # A-OKVQA's evaluator counts even a space, so text is kept as it was written.
    return values[column] if isinstance(values[column], str) else text


def _kind_of(
    file: File, texts: Sequence[str], column: str, questions: pa.Table, format: str
) -> str:
    """Answers, explanations or "answer because explanation"; refuse where it is not plain."""
    if not texts or not pc.max(pc.list_value_length(questions["explanations"])).as_py():
        return "answer"
    parts = [_BECAUSE.split(text, maxsplit=1) for text in texts]
    joined = [len(own[0].split()) for own in parts if len(own) == 2]
    if (
        format != "vcr"
        and len(joined) >= 0.9 * len(texts)
        and 0 < median(joined) <= _LONGEST_ANSWER
    ):
        return "both"
    if len(joined) < 0.5 * len(texts):
        length = median(len(text.split()) for text in texts)
        if length <= 2 or (length <= _LONGEST_ANSWER and column != "caption"):
            return "answer"
        if format != "vcr":
            return "explanation"
        right_or_wrong = set(pc.list_flatten(questions["choices"]).to_pylist())
        if right_or_wrong.issuperset(texts):
            return "answer"
    raise InputError(
        f"{file}: cannot tell what texts such as {texts[0][:60]!r} are; say with --text, one of "
        f"{', '.join(TEXT_KINDS)}"
    )


def _interpreted(text: str, kind: str) -> dict[str, str]:
    if kind != "both":
        return {kind: text}
    answer, *rest = _BECAUSE.split(text, maxsplit=1)
    return {"answer": answer.strip().rstrip(","), "explanation": "".join(rest).strip()}
