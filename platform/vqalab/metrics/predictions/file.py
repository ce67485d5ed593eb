"""Reading anyone's prediction file, and lining it up with a split's questions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from vqalab.data.formats.records import as_id, as_text, read_records
from vqalab.data.schema import SCHEMA
from vqalab.errors import InputError, named
from vqalab.metrics.evaluation import Predictions
from vqalab.metrics.predictions.columns import IDS, VCR_SCORES, find_columns
from vqalab.metrics.predictions.texts import by_position, interpreted, kind_of
from vqalab.store.files import File

MAX_TEXT_LENGTH = 50_000
_OF_THE_DATASET = {*IDS, *SCHEMA.names, ""}
_FEWEST_TO_SUSPECT = 20

Entries = dict[str, dict[str, str]]
"""By id, then by field."""


@dataclass(frozen=True)
class PredictionFile:
    name: str
    entries: Entries
    protocol: dict[str, str]
    """Which columns were read, and what its bare texts were taken for."""

    @classmethod
    def read(
        cls, file: File, questions: pa.Table, format: str, text: str | None, column: str | None
    ) -> "PredictionFile":
        problems: list[str] = []
        records = list(read_records(file, [IDS], problems))
        InputError.raise_for(problems)
        if not records:
            raise InputError(f"{file}: no predictions")
        names = {name for _, values in records for name in values}
        id_column, columns = find_columns(file, names, text, column)
        entries = _entries(file, records, id_column, columns)
        if not any(value.strip() for own in entries.values() for value in own.values()):
            raise InputError(f"{file}: no predictions in {', '.join(columns.values())}")
        unread = sorted(names - _OF_THE_DATASET - {*columns.values()})
        if unread and not column and _are_references(entries, questions):
            raise InputError(
                f"{file}: column '{columns['answer']}' always holds a right answer, so it looks "
                f"like the reference; name the predictions with --column (it has {named(unread)})"
            )
        protocol = {"columns": ", ".join(columns.values())}
        if "text" in columns:
            texts = [own["text"] for own in entries.values() if "text" in own]
            protocol["text"] = text or kind_of(file, texts, columns, questions, format)
            for own in entries.values():
                if "text" in own:
                    own |= interpreted(own.pop("text"), protocol["text"])
        return cls(str(file), entries, protocol)

    def aligned(self, questions: pa.Table, format: str) -> Predictions:
        rows = [self.entries.get(id, {}) for id in questions["id"].to_pylist()]
        columns = {
            name: [own.get(name) for own in rows] for name in {n for own in rows for n in own}
        }
        field = "choice" if "choice" in columns else "answer"
        if field in columns and pc.max(pc.list_value_length(questions["choices"])).as_py():
            # A direct answer may well be a digit; VCR's, which are sentences, may not.
            digits = field == "choice" or format == "vcr"
            choices = questions["choices"].to_pylist()
            if picked := by_position(self.name, columns[field], choices, format, digits=digits):
                del columns[field]
                columns["choice"] = picked
        return Predictions(**columns)

    def missing(self, questions: pa.Table) -> list[str]:
        """The ids that lack a field which others have."""
        fields = {name for own in self.entries.values() for name in own}
        # A-OKVQA does not score difficult questions' direct answers.
        needed = {False: fields, True: fields - {"answer"}}
        pairs = zip(*questions.select(["id", "difficult"]).to_pydict().values(), strict=True)
        return [id for id, hard in pairs if not needed[hard].issubset(self.entries.get(id, ()))]


def _are_references(entries: Entries, questions: pa.Table) -> bool:
    answers = {id: own["answer"] for id, own in entries.items() if "answer" in own}
    if len(answers) < _FEWEST_TO_SUSPECT:
        return False
    rows = (
        row
        for batch in questions.select(["id", "answers"]).to_batches(1000)
        for row in batch.to_pylist()
    )
    return all(answers[row["id"]] in row["answers"] for row in rows if row["id"] in answers)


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
            id = as_id(values.get(id_column), id_column)
            if not id:
                raise ValueError(f"no {id_column}")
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
    if column == VCR_SCORES[0]:
        scores = [float(as_text(values.get(name), name)) for name in VCR_SCORES]
        return str(scores.index(max(scores)))
    text = as_text(values[column], column)
    if len(text) > MAX_TEXT_LENGTH:
        raise ValueError(f"'{column}' is longer than {MAX_TEXT_LENGTH:,} characters")
    # A-OKVQA's evaluator counts even a space, so text is kept as it was written.
    return values[column] if isinstance(values[column], str) else text
