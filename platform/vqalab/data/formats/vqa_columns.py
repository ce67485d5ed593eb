"""Reading VQA's files column by column, which is several times as fast as question by question.

This gives the table that `vqa.read` and `question_table` give, but only for files without a fault.
It leaves any others to those two, which can name each bad record.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import batched
from typing import Annotated, Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Meta

from vqalab.data.formats.typed import read_record_list
from vqalab.data.question_types import question_type_of
from vqalab.data.schema import MAX_ANSWERS, MAX_QUESTION_LENGTH, SCHEMA, Question, majority_answer
from vqalab.data.tables.cells import MAX_TEXT_LENGTH
from vqalab.data.tables.files import Files
from vqalab.data.text import clean_answer
from vqalab.store.files import File

_BATCH_RECORDS = 2000  # So few stay in the processor's cache while their columns are taken.
_Filled = Annotated[str, Meta(min_length=1)]


class _Question(msgspec.Struct, gc=False):
    question_id: int
    image_id: int
    question: Annotated[str, Meta(pattern=r"\w", max_length=MAX_QUESTION_LENGTH)]


class _Answer(msgspec.Struct, gc=False):
    answer: Annotated[str, Meta(max_length=MAX_TEXT_LENGTH)]
    raw_answer: None = None  # Only OK-VQA has these, and it is small.


class _Annotation(msgspec.Struct, gc=False):
    question_id: int
    answers: Annotated[list[_Answer], Meta(max_length=MAX_ANSWERS)]
    multiple_choice_answer: str
    question_type: _Filled
    answer_type: _Filled


class _IrregularError(Exception):
    """The files hold something that only the reader of single questions can judge."""


def read_table(files: Files) -> pa.Table | None:
    """Return the table of all questions in `files`, or None if any record is bad or unusual."""
    try:
        table = pa.concat_tables(_read_split(split, by_role) for split, by_role in files.items())
    except (_IrregularError, msgspec.DecodeError, RecursionError, OverflowError):
        return None
    return table if pc.count_distinct(table["id"]).as_py() == table.num_rows else None


def _read_split(split: str, files: Mapping[str, File]) -> pa.Table:
    questions = _read_columns(files["questions"], "questions", _Question, _question_columns)
    numbers = pa.array(np.arange(1, questions.num_rows + 1)).cast(pa.string())
    places = pc.binary_join_element_wise(f"{files['questions'].name}, record ", numbers, "")
    questions = questions.append_column("record", places)
    if "annotations" in files:
        labels = _read_columns(files["annotations"], "annotations", _Annotation, _label_columns)
        rows = pc.index_in(labels["id"], questions["id"])
        if rows.null_count or labels.num_rows != questions.num_rows:
            raise _IrregularError
        questions = questions.take(rows)
    else:
        types = list(map(question_type_of, questions["question"].to_pylist()))
        labels = pa.table({"question_type": types})
    columns = {name: table[name] for table in (questions, labels) for name in table.column_names}
    constants = Question._field_defaults | {"split": split, "answers": ()}
    for field in SCHEMA:
        if field.name not in columns:
            columns[field.name] = pa.repeat(
                pa.scalar(constants[field.name], field.type), len(places)
            )
    return pa.table(columns).select(SCHEMA.names).cast(SCHEMA)


def _read_columns[Record](
    file: File,
    field: str,
    schema: type[Record],
    columns_of: Callable[[Sequence[Record]], dict[str, Any]],
) -> pa.Table:
    """Decode the records under `field` in batches, and join each batch's `columns_of`."""
    if not (records := read_record_list(file, field)):
        raise _IrregularError
    decode = msgspec.json.Decoder(schema).decode
    batches = (list(map(decode, raw)) for raw in batched(records, _BATCH_RECORDS))
    return pa.Table.from_batches(pa.record_batch(columns_of(batch)) for batch in batches)


def _question_columns(questions: Sequence[_Question]) -> dict[str, Any]:
    return {
        "id": pa.array([question.question_id for question in questions], pa.int64()),
        "image": pa.array([question.image_id for question in questions], pa.int64()),
        "question": pa.array([question.question for question in questions], pa.string()),
    }


def _label_columns(labels: Sequence[_Annotation]) -> dict[str, Any]:
    answers = [[human.answer for human in label.answers] for label in labels]
    if not all(any(map(str.strip, given)) for given in answers):
        raise _IrregularError
    majority = [
        clean_answer(label.multiple_choice_answer) or majority_answer(given)
        for label, given in zip(labels, answers, strict=True)
    ]
    return {
        "id": pa.array([label.question_id for label in labels], pa.int64()),
        "answers": pa.array(answers, pa.list_(pa.string())),
        "answer": pa.array(majority, pa.string()),
        "question_type": pa.array([label.question_type for label in labels], pa.string()),
        "answer_type": pa.array([label.answer_type for label in labels], pa.string()),
    }
