"""The one table that every reader produces."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pyarrow as pa

from vqalab.data.question_types import answer_type_of, question_type_of
from vqalab.data.text import clean_answer
from vqalab.errors import InputError

MAX_QUESTION_LENGTH = 2000
MAX_ANSWERS = 100
_TEXTS = pa.list_(pa.string())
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
    explanations: Sequence[str] = ()


SCHEMA = pa.schema(
    (name, _TEXTS if name in ("answers", "choices", "explanations") else pa.string())
    for name in Question._fields
)


def question_table(questions: Iterable[Question], problems: Sequence[str] = ()) -> pa.Table:
    """Check and complete `questions`. `problems` are the reader's own, reported with ours."""
    rows, found = [], []
    first_record: dict[str, str] = {}
    for question in questions:
        if problem := _problem(question, first_record.get(question.id)):
            found.append(f"{question.record}: {problem}")
        else:
            rows.append(_completed(question))
        first_record.setdefault(question.id, question.record)
    InputError.raise_for([*problems, *found])
    if not rows:
        return SCHEMA.empty_table()
    return pa.table([list(column) for column in zip(*rows, strict=True)], schema=SCHEMA)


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
    if not any(question.answers):
        return "no answer"
    if len(question.answers) > MAX_ANSWERS:
        return f"more than {MAX_ANSWERS} answers"
    return None


def _completed(question: Question) -> Question:
    answer = clean_answer(question.answer)
    if not answer:
        answer = Counter(map(clean_answer, question.answers)).most_common(1)[0][0]
    return question._replace(
        answer=answer,
        question_type=question.question_type or question_type_of(question.question),
        answer_type=question.answer_type or answer_type_of(answer),
    )
