"""Read a prediction file from any tool, and line it up with a split's questions."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from vqalab.data.schema import SCHEMA, UNKNOWN_QUESTION, has_items
from vqalab.data.tables.cells import (
    TEXT_LIST_OPENINGS,
    SheetText,
    as_id,
    as_text,
    column_name,
    parse_literal,
)
from vqalab.data.tables.columns import candidate_columns
from vqalab.data.tables.records import Record, is_delimited, read_records
from vqalab.data.tables.rows import flatten_doc
from vqalab.data.text import clean_answer, words
from vqalab.errors import InputError, named, shortened
from vqalab.metrics.evaluation import Predictions
from vqalab.metrics.predictions.columns import (
    ID_NAMES,
    POSITION,
    VCR_SCORES,
    find_columns,
    find_id_column,
)
from vqalab.metrics.predictions.replies import choices_by_letter, choices_by_number
from vqalab.metrics.predictions.texts import guess_text_kind, split_into_fields
from vqalab.store.files import File

_DATASET_COLUMNS = {*ID_NAMES, *SCHEMA.names, "", "confidence", "fingerprint"}
_MIN_ROWS_TO_SUSPECT, _ROWS_COMPARED = 20, 2000
_SUSPICIOUS_ACCURACY = 0.9
_MOST_REWORDED = 0.1


class PredictionLayout(NamedTuple):
    """What is known of a file's layout beforehand. Whatever is None is guessed."""

    column: str | None = None
    """The column that holds the predictions."""
    text: str | None = None
    """Which of `TEXT_KINDS` its texts are."""
    id_column: str | None = None
    is_numbered: bool = False
    """Whether its records have no ids, and count from 1 as the questions do."""


@dataclass(frozen=True)
class PredictionFile:
    """The predictions in one file, and how they were read."""

    name: str
    entries: dict[str, dict[str, str]]
    """The texts by question id, and then by field: `answer`, `choice` or `explanation`."""
    protocol: dict[str, str]
    """Which columns were read, what bare texts were taken for, and what became of unmatched ids."""
    is_csv: bool
    counts: dict[str, int] = field(default_factory=dict)
    """How many ids are `missing` and `extra`, once the file has been matched to its references."""

    @classmethod
    def read(
        cls, file: File, questions: pa.Table, format: str, layout: PredictionLayout
    ) -> "PredictionFile":
        header_names = [
            *ID_NAMES,
            *(column_name(n) for n in (layout.id_column, layout.column) if n),
        ]
        if layout.is_numbered:
            header_names += candidate_columns(["answer"], {})
        records = read_file_records(file, header_names)
        rows = [values for _, values in records]
        columns = find_columns(file, rows, layout.text, layout.column)
        protocol = {"columns": ", ".join(columns.values())}
        ids, id_protocol = _read_ids(file, records, questions, layout)
        entries = _read_entries(file, records, ids, columns)
        _require_unshifted_ids(file, set(ids), set(questions["id"].to_pylist()))
        if not layout.id_column:
            _require_same_questions(file, dict(zip(ids, rows, strict=True)), questions)
        if not any(text.strip() for entry in entries.values() for text in entry.values()):
            raise InputError(f"{file}: no predictions in {protocol['columns']}")
        if columns.get("answer") in ("answer", "direct_answer") and not layout.column:
            _refuse_copied_references(file, dict(zip(ids, rows, strict=True)), columns, questions)
        if "text" in columns:
            with_text = [entry for entry in entries.values() if "text" in entry]
            texts = [entry["text"] for entry in with_text]
            protocol["text"] = layout.text or guess_text_kind(
                file, texts, columns, questions, format
            )
            for entry in with_text:
                entry |= split_into_fields(entry.pop("text"), protocol["text"])
        return cls(str(file), entries, protocol | id_protocol, is_delimited(file))

    def align(self, questions: pa.Table, format: str) -> Predictions:
        """Return the predictions in the questions' order, with letters and numbers as choices."""
        entries = [self.entries.get(id, {}) for id in questions["id"].to_pylist()]
        names = {name for entry in entries for name in entry}
        fields: dict[str, Any] = {name: [entry.get(name) for entry in entries] for name in names}
        predictions = Predictions(**fields)
        replies = predictions.choice or predictions.answer
        has_choices = has_items(questions["choices"])
        if not replies or not pc.any(has_choices).as_py():
            return predictions

        # Where people gave direct answers too, as in A-OKVQA, a letter or a digit may be an answer.
        answer_counts = pc.list_value_length(questions["answers"].filter(has_choices))
        is_direct = not predictions.choice and pc.max(answer_counts).as_py() > 1
        choices = questions["choices"].to_pylist()
        chosen, letter_count = choices_by_letter(replies, choices)
        if is_direct and 2 * letter_count <= len(answer_counts):
            return predictions
        if not letter_count:
            chosen = choices_by_number(self.name, replies, choices, from_zero=format == "vcr")
            if not chosen:
                return predictions
        if predictions.choice:
            return replace(predictions, choice=chosen)
        answers = None
        if not is_direct and format != "vcr":
            triples = zip(questions["correct_choice"].to_pylist(), chosen, replies, strict=True)
            answers = [choice if correct >= 0 else reply for correct, choice, reply in triples]
        return Predictions(answers, chosen, predictions.explanation, answers_by_choice=True)

    def missing_ids(self, questions: pa.Table) -> list[str]:
        """Return the ids of the questions that lack a field which other questions have."""
        fields = {name for entry in self.entries.values() for name in entry}
        columns = questions["id"], questions["difficult"], has_items(questions["choices"])
        missing = []
        for id, is_difficult, has_choices in zip(*(c.to_pylist() for c in columns), strict=True):
            lacking = fields.difference(self.entries.get(id, ()))
            if is_difficult:  # A-OKVQA does not score its direct answer.
                lacking.discard("answer")
            if not has_choices and "answer" in fields:
                lacking.discard("choice")
            if lacking:
                missing.append(id)
        return missing


def read_file_records(file: File, header_names: Sequence[str]) -> list[Record]:
    """Return a prediction file's records. Its header is the first row with any `header_names`."""
    problems: list[str] = []
    records = [(place, flatten_doc(v)) for place, v in read_records(file, [header_names], problems)]
    InputError.raise_for(problems)
    if not records:
        raise InputError(f"{file}: no predictions")
    return records


def _read_ids(
    file: File, records: Sequence[Record], questions: pa.Table, layout: PredictionLayout
) -> tuple[list[str], dict[str, str]]:
    """Return each record's id, and what the protocol should say of where the ids came from."""
    if layout.is_numbered:
        return [str(number) for number in range(1, len(records) + 1)], {}
    rows = [values for _, values in records]
    column = find_id_column(file, rows, set(questions["id"].to_pylist()), layout.id_column)
    ids, problems = [], []
    for place, values in records:
        try:
            ids.append(as_id(values.get(column), column))
            if not ids[-1]:
                raise ValueError(f"no {column}")
        except ValueError as error:
            problems.append(f"{file}, {place}: {error}")
    InputError.raise_for(problems)
    if column == POSITION and not layout.id_column:
        return _ids_by_position(file, ids, rows, questions), {
            "ids": f"by position, from {POSITION}"
        }
    return ids, {} if column in ("question_id", "id") else {"ids": column}


def _ids_by_position(
    file: File, positions: Sequence[str], rows: Sequence[dict[str, Any]], questions: pa.Table
) -> list[str]:
    """Return the ids at `positions`, if each of the log's prompts holds the question there."""
    ids, texts = questions["id"].to_pylist(), questions["question"].to_pylist()
    for position, row in zip(positions, rows, strict=True):
        prompt = " ".join(words(str(row.get("input"))))
        is_in_range = position.isdecimal() and int(position) < len(ids)
        if not is_in_range or " ".join(words(texts[int(position)])) not in prompt:
            raise InputError(
                f"{file}: it has only positions ({POSITION}), and its prompts are not the "
                "dataset's questions in their order. Leave out --format and --path to use its own "
                f"references, or say --id-column {POSITION} if those are the ids"
            )
    return [ids[int(position)] for position in positions]


def _require_unshifted_ids(file: File, ids: set[str], known: set[str]) -> None:
    """Refuse ids that are all off by one.

    Leaving out the one extra and the one missing id would pair every row with its neighbour.
    """
    if ids != known and len(ids) == len(known) > 2 and all(id.isdecimal() for id in ids | known):
        for shift, word in ((1, "minus"), (-1, "plus")):
            if {str(int(id) + shift) for id in ids} == known:
                raise InputError(
                    f"{file}: its ids are those of the questions {word} one; a table without ids "
                    "numbers its rows from 1"
                )


def _require_same_questions(
    file: File, rows: dict[str, dict[str, Any]], questions: pa.Table
) -> None:
    """Refuse a file that quotes its questions, if those are not the dataset's with the same ids.

    Ids that are mere row numbers also fit another split, or the same table after it was sorted.
    """
    quoting = {id: row for id, row in rows.items() if isinstance(row.get("question"), str)}
    if not quoting:
        return
    pairs = zip(questions["id"].to_pylist(), questions["question"].to_pylist(), strict=True)
    shared = [(id, asked) for id, asked in pairs if id in quoting and asked != UNKNOWN_QUESTION]
    sample = shared[:: len(shared) // _ROWS_COMPARED + 1]
    others = [(id, asked) for id, asked in sample if not _holds_question(quoting[id], asked)]
    if len(others) > _MOST_REWORDED * len(sample):
        id, asked = others[0]
        raise InputError(
            f"{file}: it seems to be for another split, or another order of the rows. Its id "
            f"{shortened(id)} is {shortened(quoting[id]['question'])!r}, and the dataset's is "
            f"{shortened(asked)!r}; {len(others) / len(sample):.0%} differ so. If the ids are "
            "right, name their column with --id-column"
        )


def _holds_question(row: dict[str, Any], question: str) -> bool:
    """Whether a record quotes the question, be it within a prompt or without a part of it."""
    asked, quoted = (" ".join(words(text)) for text in (question, row["question"]))
    texts = (" ".join(words(value)) for value in row.values() if isinstance(value, str))
    return quoted in asked or any(asked in text for text in texts)


def _refuse_copied_references(
    file: File, rows: dict[str, dict[str, Any]], columns: dict[str, str], questions: pa.Table
) -> None:
    """Refuse an `answer` that seems to be the dataset's, with the predictions in another column."""
    sample = questions.select(["id", "answers"]).slice(0, _ROWS_COMPARED).to_pylist()
    pairs = [(rows[q["id"]], {*map(clean_answer, q["answers"])}) for q in sample if q["id"] in rows]
    names = {name for row, _ in pairs for name in row}
    unread = sorted(names - _DATASET_COLUMNS - {*columns.values()})

    def accuracy_of(column: str) -> float:
        texts = ((row.get(column), answers) for row, answers in pairs)
        right = sum(isinstance(t, str) and clean_answer(t) in answers for t, answers in texts)
        return right / len(pairs)

    if not unread or (accuracy := accuracy_of(columns["answer"])) < _SUSPICIOUS_ACCURACY:
        return
    # A column that is always right is another copy, and one that never is holds something else.
    likely = [name for name in unread if 0 < accuracy_of(name) < accuracy]
    if likely or (accuracy == 1 and len(pairs) >= _MIN_ROWS_TO_SUSPECT):
        raise InputError(
            f"{file}: column '{columns['answer']}' is right {accuracy:.0%} of the time, so it "
            "looks like the reference; name the predictions with --column (it has "
            f"{named(likely or unread)})"
        )


def _read_entries(
    file: File, records: Sequence[Record], ids: Sequence[str], columns: dict[str, str]
) -> dict[str, dict[str, str]]:
    entries, problems = {}, []
    for id, (place, values) in zip(ids, records, strict=True):
        try:
            entries[id] = {
                name: _read_text(values, column)
                for name, column in columns.items()
                if values.get(column) is not None
            }
        except ValueError as error:
            problems.append(f"{file}, {place}: {error}")
    if repeats := [id for id, count in Counter(ids).items() if count > 1]:
        problems.append(f"{file}: {len(repeats):,} ids are repeated: {named(repeats)}")
    InputError.raise_for(problems)
    return entries


def _read_text(values: dict[str, Any], column: str) -> str:
    """Return one prediction as text. VCR's four scores become the number of the best choice."""
    if column == VCR_SCORES[0]:
        scores = [float(shortened(as_text(values.get(name), name))) for name in VCR_SCORES]
        return str(scores.index(max(scores)))
    value = values[column]
    if isinstance(value, SheetText) and value.startswith(TEXT_LIST_OPENINGS) and value[-1] == "]":
        with suppress(ValueError):  # pandas saves a list of one reply as that list's text.
            value = items if len(items := parse_literal(value, column)) == 1 else value
    while isinstance(value, list) and len(value) == 1:  # Harnesses wrap a reply in lists.
        (value,) = value
    text = as_text(value, column)
    # A-OKVQA's evaluator counts even a space, so text is kept as it was written.
    return str(value) if isinstance(value, str) else text
