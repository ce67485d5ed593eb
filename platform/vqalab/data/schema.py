"""The one table that every reader produces."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from vqalab.data.question_types import answer_type_of, question_type_of
from vqalab.data.text import clean_answer

MAX_QUESTION_LENGTH = 2000
MAX_ANSWERS = 100
_BATCH_ROWS = 50_000
_WORD = re.compile(r"\w")


class Question(NamedTuple):
    record: str
    """Where it stands in its file, for error messages."""
    id: str
    image: str
    question: str
    answers: Sequence[str]
    answer: str = ""
    """The majority answer; derived when empty, as are the two types."""
    question_type: str = ""
    answer_type: str = ""
    split: str = ""
    """`train`, `val`, `test`, or empty where the dataset has no splits."""
    choices: Sequence[str] = ()
    correct_choice: int = -1
    """Derived when negative; it stays so if the answer is not among the choices."""
    explanations: Sequence[str] = ()
    raw_answers: Sequence[str] = ()
    """OK-VQA's answers before stemming."""
    difficult: bool = False
    """A-OKVQA leaves these out of direct-answer accuracy."""
    entities: Sequence[int] = ()
    """Which of a VCR image's objects to highlight."""
    entity_names: Sequence[str] = ()
    """What the text calls them, which decides their colours."""


_LISTS = dict.fromkeys(
    ("answers", "choices", "explanations", "raw_answers", "entity_names"), pa.list_(pa.string())
)
_TYPES = _LISTS | {
    "correct_choice": pa.int16(),
    "difficult": pa.bool_(),
    "entities": pa.list_(pa.int16()),
}
SCHEMA = pa.schema((name, _TYPES.get(name, pa.string())) for name in Question._fields)


def question_table(questions: Iterable[Question], problems: list[str]) -> pa.Table:
    """The good `questions`, completed. Each bad one is added to `problems` instead.

    A test split may be unlabelled as a whole; its rows then have an empty `answer`.
    """
    batches, rows, unlabelled = [], [], []
    labelled_splits = set()
    first_record: dict[str, str] = {}
    for question in questions:
        if problem := _problem(question, first_record.get(question.id)):
            problems.append(f"{question.record}: {problem}")
        elif any(map(str.strip, question.answers)):
            rows.append(_completed(question))
            labelled_splits.add(question.split)
        else:
            unlabelled.append(question)
        first_record.setdefault(question.id, question.record)
        if len(rows) == _BATCH_ROWS:  # Arrow holds text in a fraction of Python's memory
            batches.append(_batch(rows))
            rows = []
    for question in unlabelled:
        if question.split == "test" and "test" not in labelled_splits:
            rows.append(_completed(question._replace(answers=())))
        else:
            problems.append(f"{question.record}: no answer")
    return pa.Table.from_batches([*batches, *([_batch(rows)] if rows else [])], SCHEMA)


def is_labelled(questions: pa.Table) -> pa.ChunkedArray:
    return pc.greater(pc.list_value_length(questions["answers"]), 0)


def with_column(table: pa.Table, name: str, values: pa.Array) -> pa.Table:
    return table.set_column(table.schema.get_field_index(name), name, values)


def with_clean_answers(questions: pa.Table) -> pa.Table:
    """A table has no official evaluator to match, and "Yes" in it means "yes"."""
    answers = questions["answers"].combine_chunks()
    encoded = answers.values.dictionary_encode()
    cleaned = pa.array(map(clean_answer, encoded.dictionary.to_pylist()), pa.string())
    lists = pa.ListArray.from_arrays(answers.offsets, cleaned.take(encoded.indices))
    return with_column(questions, "answers", lists)


def _batch(rows: Sequence[Question]) -> pa.RecordBatch:
    return pa.record_batch([list(column) for column in zip(*rows, strict=True)], schema=SCHEMA)


def _problem(question: Question, earlier_record: str | None) -> str | None:
    if not question.id:
        return "no id"
    if earlier_record is not None:
        return f"duplicate id '{question.id}', first used at {earlier_record}"
    if not question.image:
        return "no image"
    if not _WORD.search(question.question):
        return "no question"
    if len(question.question) > MAX_QUESTION_LENGTH:
        return f"the question is longer than {MAX_QUESTION_LENGTH:,} characters"
    if max(len(question.answers), len(question.choices)) > MAX_ANSWERS:
        return f"more than {MAX_ANSWERS} answers or choices"
    if question.correct_choice >= len(question.choices):
        return f"the right choice is number {question.correct_choice} of {len(question.choices)}"
    return None


def _completed(question: Question) -> Question:
    answer = clean_answer(question.answer)
    if not answer and question.answers:
        given = Counter(map(clean_answer, filter(str.strip, question.answers)))
        answer = given.most_common(1)[0][0]
    correct = question.correct_choice
    if correct < 0 and answer and question.choices:
        choices = [clean_answer(choice) for choice in question.choices]
        correct = choices.index(answer) if answer in choices else -1
    return question._replace(
        answer=answer,
        correct_choice=correct,
        question_type=question.question_type or question_type_of(question.question),
        answer_type=question.answer_type or (answer and answer_type_of(answer)),
        explanations=[text for text in question.explanations if text.strip()],
    )
