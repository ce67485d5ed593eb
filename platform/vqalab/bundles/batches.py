"""Answers many questions with a bundle, a batch at a time."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from vqalab.bundles.model import Model
from vqalab.bundles.replies import Reply
from vqalab.bundles.request import AskFields, AskRequest, image_bytes
from vqalab.data.image_decoding import image_id
from vqalab.data.image_refs import ImageRef
from vqalab.data.schema import PROMPT_COLUMN
from vqalab.errors import InputError

BATCH_SIZE = 64


class TableQuestion(NamedTuple):
    """One row of a table, as a model is asked it. Its image has not been read yet."""

    id: str
    image: ImageRef
    fields: AskFields


def table_questions(
    table: pa.Table, images: Sequence[ImageRef], *, explain: bool
) -> list[TableQuestion]:
    """Return the questions of a table, which has one of `images` for each row."""
    named = [name for name in table.column_names if name.startswith(PROMPT_COLUMN)]
    rows = table.select(["id", "question", "choices", *named]).to_pylist()

    def fields(row: dict[str, Any]) -> AskFields:
        columns = {name.removeprefix(PROMPT_COLUMN): row[name] for name in named}
        # The table's reader has checked the row, within wider limits than a server's.
        return AskFields.model_construct(
            question=row["question"], choices=row["choices"], explain=explain, columns=columns
        )

    pairs = zip(rows, images, strict=True)
    return [TableQuestion(row["id"], image, fields(row)) for row, image in pairs]


def answer_in_batches(
    model: Model, questions: Sequence[TableQuestion], batch_size: int = BATCH_SIZE
) -> Iterator[list[tuple[TableQuestion, Reply]]]:
    """Yield each batch's questions with their replies.

    Questions about one image go together, so that it is encoded once however small the cache is.
    """
    from vqalab.devices.splitting import BatchSplitter

    ordered, splitter = sorted(questions, key=lambda q: q.image.digest), BatchSplitter()
    for start in range(0, len(ordered), batch_size):
        batch, replies = ordered[start : start + batch_size], []
        outcomes = splitter.map(model.answer, list(_requests(batch)))
        for question, outcome in zip(batch, outcomes, strict=True):
            if isinstance(outcome, InputError):
                raise InputError(f"{question.image.file}: {outcome}")
            replies.append((question, outcome))
        yield replies


def _requests(questions: Sequence[TableQuestion]) -> Iterator[AskRequest]:
    last, content, id = None, b"", ""
    for _, image, fields in questions:
        if image != last:
            content = image_bytes(image.load()) if image.entities else image.file.read_bytes()
            last, id = image, image_id(content, image.file)
            if not image.entities and id != image.digest:
                raise InputError(f"{image.file}: it changed while the command ran; run it again")
        yield AskRequest(fields, content, id)
