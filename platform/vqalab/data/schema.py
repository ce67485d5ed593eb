"""The table of questions that every reader produces, and small operations on it."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from types import MappingProxyType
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
_MAX_UNANSWERED_SHARE = 0.001  # A larger share of unanswered training questions is an error.
_WORD = re.compile(r"\w")


class Question(NamedTuple):
    """One row of the table of questions."""

    record: str
    """Where the question stands in its file, for error messages."""
    id: str
    image: str
    question: str
    answers: Sequence[str]
    answer: str = ""
    """The majority answer. It is derived when empty, as are the two types."""
    question_type: str = ""
    answer_type: str = ""
    split: str = ""
    """This is `train`, `val` or `test`, or empty where the dataset has no splits."""
    choices: Sequence[str] = ()
    correct_choice: int = -1
    """The right choice's index. It is derived when negative, if the answer is among the choices."""
    explanations: Sequence[str] = ()
    raw_answers: Sequence[str] = ()
    """OK-VQA's answers before stemming."""
    difficult: bool = False
    """Whether A-OKVQA leaves the question out of direct-answer accuracy."""
    entities: Sequence[int] = ()
    """The indices of the objects to highlight in a VCR image."""
    entity_names: Sequence[str] = ()
    """The names that the text gives those objects, which decide their colours."""
    weights: Sequence[float] = ()
    """The credit for each of `answers`, where a table states it."""
    slices: Sequence[str] = ()
    """The question's value in each of the columns that accuracy is sliced by."""
    for_prompts: Mapping[str, str] = MappingProxyType({})
    """Its value in each further column that a prompt names. Each becomes a column of its own."""


_ARROW_TYPES: dict[object, pa.DataType] = {
    str: pa.string(),
    int: pa.int16(),
    bool: pa.bool_(),
    Sequence[str]: pa.list_(pa.string()),
    Sequence[int]: pa.list_(pa.int16()),
    Sequence[float]: pa.list_(pa.float64()),
}
SCHEMA = pa.schema(
    (name, _ARROW_TYPES[Question.__annotations__[name]]) for name in Question._fields[:-1]
)
UNKNOWN_QUESTION = "unknown"
"""This stands for a question's text in a table of references that has none."""
PROMPT_COLUMN = "prompt:"
"""This opens the name of a column that is kept for prompts, so that it clashes with no other."""
DERIVED_COLUMNS = ("question_type", "answer_type")
"""Every dataset has these columns, so any can be sliced by them."""
WRITTEN_ANSWERS = "written_answers"
"""The column that keeps the answers as they were before `with_clean_answers`."""
OPTIONAL_COLUMNS = ("weights", "slices", WRITTEN_ANSWERS)
"""A part has these columns only if they hold something, so that empty ones are in no key."""


def question_table(
    groups: Iterable[Iterable[Question]],
    problems: list[str],
    notes: list[str],
    needs_answers: bool = True,
) -> pa.Table:
    """Return the table of the good questions, and add a message to `problems` for each bad one.

    Ids must differ within each group. A test split may be unlabelled as a whole; its rows then
    have an empty `answer`. A few training questions without an answer are left out, with a note.
    Without `needs_answers`, any question may be unlabelled.
    """
    batches, rows, unlabelled = [], [], []
    labelled_splits = set()
    for questions in groups:
        first_record: dict[str, str] = {}
        for question in questions:
            if problem := _find_problem(question, first_record.get(question.id)):
                problems.append(f"{question.record}: {problem}")
            elif any(map(str.strip, question.answers)):
                rows.append(_fill_derived_fields(question))
                labelled_splits.add(question.split)
            elif not needs_answers:
                rows.append(_fill_derived_fields(question._replace(answers=())))
            else:
                unlabelled.append(question)
            first_record.setdefault(question.id, question.record)
            if len(rows) == _BATCH_ROWS:  # Arrow holds text in a fraction of Python's memory.
                batches.append(_to_arrow(rows))
                rows = []
    unanswered = [question.record for question in unlabelled if question.split == "train"]
    if 0 < len(unanswered) <= _MAX_UNANSWERED_SHARE * (len(rows) + _BATCH_ROWS * len(batches)):
        notes.append(f"Training questions without an answer are left out: {named(unanswered)}.")
        unlabelled = [question for question in unlabelled if question.split != "train"]
    for question in unlabelled:
        if question.split == "test" and "test" not in labelled_splits:
            rows.append(_fill_derived_fields(question._replace(answers=())))
        else:
            problems.append(f"{question.record}: no answer")
    if rows:
        batches.append(_to_arrow(rows))
    return pa.Table.from_batches(batches) if batches else SCHEMA.empty_table()


def majority_answer(answers: Iterable[str]) -> str:
    """Return the commonest of the cleaned answers that are not blank. A tie goes to the first."""
    return Counter(map(clean_answer, filter(str.strip, answers))).most_common(1)[0][0]


def distinct(column: pa.ChunkedArray) -> list[str]:
    """Return a column's distinct values, in the order in which they first appear."""
    return column.unique().to_pylist()


def has_items(lists: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return a mask of the rows whose list is not empty."""
    return pc.greater(pc.list_value_length(lists), 0)


def is_labelled(questions: pa.Table) -> pa.ChunkedArray:
    """Return a mask of the questions that have reference answers."""
    return has_items(questions["answers"])


def select_split(questions: pa.Table, split: str) -> pa.Table:
    return questions.filter(pc.equal(questions["split"], split))


def drop_unanswered(questions: pa.Table) -> pa.Table:
    return questions.filter(pc.not_equal(questions["answer"], ""))


def drop_images(questions: pa.Table, images: Collection[str]) -> pa.Table:
    """Return the questions that are about none of `images`."""
    return questions.filter(pc.invert(pc.is_in(questions["image"], pa.array(images, pa.string()))))


def with_column(table: pa.Table, name: str, values: pa.Array) -> pa.Table:
    """Return `table` with new values in the existing column `name`."""
    return table.set_column(table.schema.get_field_index(name), name, values)


def with_clean_answers(questions: pa.Table) -> pa.Table:
    """Clean every answer, since in a user's table "Yes" means "yes".

    If that changes any, the originals are kept too, for evaluators with rules of their own.
    """
    answers = questions["answers"].combine_chunks()
    encoded = answers.values.dictionary_encode()
    cleaned = pa.array(map(clean_answer, encoded.dictionary.to_pylist()), pa.string())
    lists = pa.ListArray.from_arrays(answers.offsets, cleaned.take(encoded.indices))
    if lists.equals(answers):
        return questions
    return with_column(questions, "answers", lists).append_column(WRITTEN_ANSWERS, answers)


def count_unresolved_choices(questions: pa.Table) -> int:
    """Count the labelled questions that have choices, of which none is their answer."""
    unresolved = pc.and_(has_items(questions["choices"]), pc.less(questions["correct_choice"], 0))
    return pc.sum(pc.and_(unresolved, is_labelled(questions)), min_count=0).as_py()


def _to_arrow(rows: Sequence[Question]) -> pa.RecordBatch:
    *columns, for_prompts = zip(*rows, strict=True)
    batch = pa.record_batch(list(map(list, columns)), schema=SCHEMA)
    for name in for_prompts[0]:
        batch = batch.append_column(PROMPT_COLUMN + name, [values[name] for values in for_prompts])
    return batch


def _find_problem(question: Question, earlier_record: str | None) -> str | None:
    # The types in formats/vqa_columns.py must refuse whatever is refused here.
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
    texts = (*question.answers, *question.choices, *question.explanations)
    if max(map(len, (question.id, question.image, *texts))) > MAX_TEXT_LENGTH:
        return f"a text is longer than {MAX_TEXT_LENGTH:,} characters"
    if question.correct_choice >= len(question.choices):
        return (
            f"the right choice has the index {question.correct_choice}, counted from 0, but there "
            f"are {len(question.choices)} choices"
        )
    return None


def _fill_derived_fields(question: Question) -> Question:
    answer = clean_answer(question.answer)
    if not answer and question.answers:
        answer = majority_answer(question.answers)
    correct = question.correct_choice
    if correct < 0 and answer and question.choices:
        choices = [clean_answer(choice) for choice in question.choices]
        correct = choices.index(answer) if answer in choices else -1
    return question._replace(
        answer=answer,
        correct_choice=correct,
        question_type=question.question_type or question_type_of(question.question),
        answer_type=question.answer_type or (answer_type_of(answer) if answer else ""),
        explanations=[text for text in question.explanations if text.strip()],
    )
