"""Reading anyone's prediction file, and lining it up with a split's questions."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from vqalab.data.schema import SCHEMA
from vqalab.data.tables.cells import TEXT_LIST_OPENINGS, Cell, as_id, as_text, column_name, parsed
from vqalab.data.tables.columns import names_for
from vqalab.data.tables.records import Record, is_delimited, read_records
from vqalab.data.tables.rows import with_document
from vqalab.data.text import clean_answer, words
from vqalab.errors import InputError, named, shortened
from vqalab.metrics.evaluation import Predictions
from vqalab.metrics.predictions.columns import (
    IDS,
    POSITION,
    VCR_SCORES,
    find_columns,
    find_id_column,
)
from vqalab.metrics.predictions.replies import chosen_by_letter, chosen_by_number
from vqalab.metrics.predictions.texts import interpreted, kind_of
from vqalab.store.files import File

_OF_THE_DATASET = {*IDS, *SCHEMA.names, ""}
_FEWEST_TO_SUSPECT, _ROWS_COMPARED = 20, 2000
_NEARLY_ALL = 0.9

Entries = dict[str, dict[str, str]]
"""By id, then by field."""


class Layout(NamedTuple):
    """What the user says of a file, where that is not plain."""

    column: str | None = None
    text: str | None = None
    id_column: str | None = None
    is_numbered: bool = False
    """Its records have no ids, and count from 1 as the questions do."""


@dataclass(frozen=True)
class PredictionFile:
    name: str
    entries: Entries
    protocol: dict[str, str]
    """Which columns were read, and what its bare texts were taken for."""
    is_csv: bool

    @classmethod
    def read(cls, file: File, questions: pa.Table, format: str, layout: Layout) -> "PredictionFile":
        header = [column_name(name) for name in (layout.id_column, layout.column) if name]
        records = prediction_records(
            file, [*IDS, *header, *(names_for("answer", given={}) if layout.is_numbered else ())]
        )
        values = [record for _, record in records]
        columns = find_columns(file, values, layout.text, layout.column)
        protocol = {"columns": ", ".join(columns.values())}
        ids, how = _ids(file, records, questions, layout)
        entries = _entries(file, records, ids, columns)
        _require_same_start(file, set(ids), set(questions["id"].to_pylist()))
        if not any(value.strip() for own in entries.values() for value in own.values()):
            raise InputError(f"{file}: no predictions in {', '.join(columns.values())}")
        if columns.get("answer") in ("answer", "direct_answer") and not layout.column:
            _require_no_copy(file, dict(zip(ids, values, strict=True)), columns, questions)
        if "text" in columns:
            texts = [own["text"] for own in entries.values() if "text" in own]
            protocol["text"] = layout.text or kind_of(file, texts, columns, questions, format)
            for own in entries.values():
                if "text" in own:
                    own |= interpreted(own.pop("text"), protocol["text"])
        return cls(str(file), entries, protocol | how, is_delimited(file))

    def aligned(self, questions: pa.Table, format: str) -> Predictions:
        rows = [self.entries.get(id, {}) for id in questions["id"].to_pylist()]
        columns = {
            name: [own.get(name) for own in rows] for name in {n for own in rows for n in own}
        }
        field = "choice" if "choice" in columns else "answer"
        lengths = pc.list_value_length(questions["choices"])
        if field not in columns or not pc.max(lengths).as_py():
            return Predictions(
                columns.get("answer"), columns.get("choice"), columns.get("explanation")
            )
        with_choices = questions["answers"].filter(pc.greater(lengths, 0))
        # Where people gave direct answers too, as in A-OKVQA, a letter or a digit may be one.
        is_direct = field == "answer" and pc.max(pc.list_value_length(with_choices)).as_py() > 1
        replies, choices = columns[field], questions["choices"].to_pylist()
        chosen, lettered = chosen_by_letter(replies, choices)
        if lettered > (len(with_choices) / 2 if is_direct else 0):
            columns["choice"] = chosen
        elif not is_direct and (
            numbered := chosen_by_number(self.name, replies, choices, from_zero=format == "vcr")
        ):
            columns["choice"] = numbered
        by_choice = field == "answer" and "choice" in columns
        answers = columns.get("answer")
        if by_choice:
            rights = questions["correct_choice"].to_pylist()
            triples = zip(rights, columns["choice"], replies, strict=True)
            worded = [choice if right >= 0 else reply for right, choice, reply in triples]
            answers = None if is_direct or format == "vcr" else worded
        return Predictions(answers, columns.get("choice"), columns.get("explanation"), by_choice)

    def missing(self, questions: pa.Table) -> list[str]:
        """The ids that lack a field which others have."""
        fields = {name for own in self.entries.values() for name in own}
        # A-OKVQA does not score difficult questions' direct answers.
        needed = {False: fields, True: fields - {"answer"}}
        pairs = zip(*questions.select(["id", "difficult"]).to_pydict().values(), strict=True)
        return [id for id, hard in pairs if not needed[hard].issubset(self.entries.get(id, ()))]


def prediction_records(file: File, header: Sequence[str]) -> list[Record]:
    """`header` are columns, of which one marks the header row."""
    problems: list[str] = []
    records = [
        (place, with_document(values)) for place, values in read_records(file, [header], problems)
    ]
    InputError.raise_for(problems)
    if not records:
        raise InputError(f"{file}: no predictions")
    return records


def _ids(
    file: File, records: Sequence[Record], questions: pa.Table, layout: Layout
) -> tuple[list[str], dict[str, str]]:
    """Each record's id, and what the protocol says of them."""
    if layout.is_numbered:
        return [str(number) for number in range(1, len(records) + 1)], {}
    values = [record for _, record in records]
    column = find_id_column(file, values, set(questions["id"].to_pylist()), layout.id_column)
    ids, problems = [], []
    for place, record in records:
        try:
            ids.append(as_id(record.get(column), column))
            if not ids[-1]:
                raise ValueError(f"no {column}")
        except ValueError as error:
            problems.append(f"{file}, {place}: {error}")
    InputError.raise_for(problems)
    if column == POSITION and not layout.id_column:
        return _ids_at(file, ids, values, questions), {"ids": f"by position, from {POSITION}"}
    return ids, {} if column in IDS[:2] else {"ids": column}


def _ids_at(
    file: File, positions: Sequence[str], records: Sequence[dict[str, Any]], questions: pa.Table
) -> list[str]:
    """The log's prompts must show that its questions stood in the order of ours."""
    rows = questions.select(["id", "question"]).to_pylist()
    asked = [rows[int(n)] if n.isdecimal() and int(n) < len(rows) else None for n in positions]
    agreeing = sum(
        row is not None
        and " ".join(words(row["question"])) in " ".join(words(str(record.get("input"))))
        for row, record in zip(asked, records, strict=True)
    )
    if None in asked or agreeing < len(records):
        raise InputError(
            f"{file}: it has only positions ({POSITION}), and its prompts are not the dataset's "
            "questions in their order. Leave out --format and --path to use its own references, "
            f"or say --id-column {POSITION} if those are the ids"
        )
    return [row["id"] for row in asked if row]


def _require_same_start(file: File, ids: set[str], known: set[str]) -> None:
    """Leaving out the one extra and the one missing id would pair every row with its neighbour."""
    if ids != known and len(ids) == len(known) > 2 and all(id.isdecimal() for id in ids | known):
        for shift in (1, -1):
            if {str(int(id) + shift) for id in ids} == known:
                raise InputError(
                    f"{file}: its ids are those of the questions "
                    f"{'minus' if shift > 0 else 'plus'} "
                    "one; a table without ids numbers its rows from 1"
                )


def _require_no_copy(
    file: File, records: dict[str, dict[str, Any]], columns: dict[str, str], questions: pa.Table
) -> None:
    """`answer` may be the dataset's own, with the predictions under a name that we do not know."""
    rows = questions.select(["id", "answers"]).slice(0, _ROWS_COMPARED).to_pylist()
    pairs = [
        (records[r["id"]], {*map(clean_answer, r["answers"])}) for r in rows if r["id"] in records
    ]
    unread = sorted(
        {n for record, _ in pairs for n in record} - _OF_THE_DATASET - {*columns.values()}
    )

    def share_right(column: str) -> float:
        texts = ((record.get(column), references) for record, references in pairs)
        return sum(isinstance(t, str) and clean_answer(t) in own for t, own in texts) / len(pairs)

    if not unread or (share := share_right(columns["answer"])) < _NEARLY_ALL:
        return
    # A column that is always right is another copy, and one that never is holds something else.
    rivals = [name for name in unread if 0 < share_right(name) < share]
    if rivals or (share == 1 and len(pairs) >= _FEWEST_TO_SUSPECT):
        raise InputError(
            f"{file}: column '{columns['answer']}' is right {share:.0%} of the time, so it looks "
            "like the reference; name the predictions with --column (it has "
            f"{named(rivals or unread)})"
        )


def _entries(
    file: File, records: Sequence[Record], ids: Sequence[str], columns: dict[str, str]
) -> Entries:
    entries: Entries = {}
    problems = []
    for id, (place, values) in zip(ids, records, strict=True):
        try:
            given = (
                (field, name) for field, name in columns.items() if values.get(name) is not None
            )
            entries[id] = {field: _value(values, name) for field, name in given}
        except ValueError as error:
            problems.append(f"{file}, {place}: {error}")
    if repeats := [id for id, count in Counter(ids).items() if count > 1]:
        problems.append(f"{file}: {len(repeats):,} ids are repeated: {named(repeats)}")
    InputError.raise_for(problems)
    return entries


def _value(values: dict[str, Any], column: str) -> str:
    if column == VCR_SCORES[0]:
        scores = [float(shortened(as_text(values.get(name), name))) for name in VCR_SCORES]
        return str(scores.index(max(scores)))
    value = values[column]
    if isinstance(value, Cell) and value.startswith(TEXT_LIST_OPENINGS) and value.endswith("]"):
        with suppress(ValueError):  # pandas saves a list of one reply as its text
            value = listed if len(listed := parsed(value, column)) == 1 else value
    while isinstance(value, list) and len(value) == 1:  # as harnesses wrap a reply
        (value,) = value
    text = as_text(value, column)
    # A-OKVQA's evaluator counts even a space, so text is kept as it was written.
    return str(value) if isinstance(value, str) else text
