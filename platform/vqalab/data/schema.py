"""The one table that every reader produces."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from vqalab.data.question_types import answer_type_of, question_type_of
from vqalab.data.tables.cells import MAX_TEXT_LENGTH
from vqalab.data.text import clean_answer
from vqalab.errors import named, shortened

MAX_QUESTION_LENGTH = 10_000
MAX_ANSWERS = 100
_BATCH_ROWS = 50_000
_MOST_STRAYS = 0.001  # as a share of all questions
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
    weights: Sequence[float] = ()
    """The credit for each of `answers`, where a table states it."""
    slices: Sequence[str] = ()
    """Its value in each of the columns that accuracy is sliced by."""


_LISTS = dict.fromkeys(
    ("answers", "choices", "explanations", "raw_answers", "entity_names", "slices"),
    pa.list_(pa.string()),
)
_TYPES = _LISTS | {
    "correct_choice": pa.int16(),
    "difficult": pa.bool_(),
    "entities": pa.list_(pa.int16()),
    "weights": pa.list_(pa.float64()),
}
SCHEMA = pa.schema((name, _TYPES.get(name, pa.string())) for name in Question._fields)
DERIVED_COLUMNS = ("question_type", "answer_type")
"""Any dataset can be sliced by these."""
WRITTEN_ANSWERS = "written_answers"
OPTIONAL_COLUMNS = ("weights", "slices", WRITTEN_ANSWERS)
"""A part has these only if they hold something, so that they are otherwise in no key."""


def question_table(
    groups: Iterable[Iterable[Question]], problems: list[str], notes: list[str]
) -> pa.Table:
    """The good questions, completed. Each bad one is added to `problems` instead.

    Ids must differ within each group. A test split may be unlabelled as a whole; its rows then
    have an empty `answer`. A stray training question without an answer goes to `notes`.
    """
    batches, rows, unlabelled = [], [], []
    labelled_splits = set()
    for questions in groups:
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
    strays = [question.record for question in unlabelled if question.split == "train"]
    if 0 < len(strays) <= _MOST_STRAYS * (len(rows) + _BATCH_ROWS * len(batches)):
        notes.append(f"Training questions without an answer are left out: {named(strays)}.")
        unlabelled = [question for question in unlabelled if question.split != "train"]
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
    """In a table, "Yes" means "yes". Evaluators with rules of their own need them as written."""
    answers = questions["answers"].combine_chunks()
    encoded = answers.values.dictionary_encode()
    cleaned = pa.array(map(clean_answer, encoded.dictionary.to_pylist()), pa.string())
    lists = pa.ListArray.from_arrays(answers.offsets, cleaned.take(encoded.indices))
    if lists.equals(answers):
        return questions
    return with_column(questions, "answers", lists).append_column(WRITTEN_ANSWERS, answers)


def count_unresolved_choices(questions: pa.Table) -> int:
    """The labelled questions that have choices, of which none is their answer."""
    has_choices = pc.greater(pc.list_value_length(questions["choices"]), 0)
    unresolved = pc.and_(has_choices, pc.less(questions["correct_choice"], 0))
    return pc.sum(pc.and_(unresolved, is_labelled(questions)), min_count=0).as_py()


def _batch(rows: Sequence[Question]) -> pa.RecordBatch:
    return pa.record_batch([list(column) for column in zip(*rows, strict=True)], schema=SCHEMA)


def _problem(question: Question, earlier_record: str | None) -> str | None:
    if not question.id:
        return "no id"
    if earlier_record is not None:
        return f"duplicate id '{shortened(question.id)}', first used at {earlier_record}"
    if not question.image:
        return "no image"
    if not _WORD.search(question.question):
        return "no question"
    if len(question.question) > MAX_QUESTION_LENGTH:
        return f"the question is longer than {MAX_QUESTION_LENGTH:,} characters"
    if max(len(question.answers), len(question.choices)) > MAX_ANSWERS:
        return f"more than {MAX_ANSWERS} answers or choices"
    texts = (
        question.id,
        question.image,
        *question.answers,
        *question.choices,
        *question.explanations,
    )
    if max(map(len, texts)) > MAX_TEXT_LENGTH:
        return f"a text is longer than {MAX_TEXT_LENGTH:,} characters"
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
