"""The reader of VQA-X (Park et al., 2018), whose files map question ids to records."""

from collections.abc import Iterator, Mapping

import msgspec

from vqalab.data.formats.typed import HumanAnswer, decode_records, decoded
from vqalab.data.schema import Question
from vqalab.store.files import File


class _VqaXRecord(msgspec.Struct, gc=False):
    image_id: int
    question: str
    answers: list[HumanAnswer]
    explanation: list[str]


def read(split: str, files: Mapping[str, File], problems: list[str]) -> Iterator[Question]:
    file = files["questions"]
    for id, raw in decoded(file, dict[str, msgspec.Raw]).items():
        place = f"{file.name}, id {id}"
        for _, record in decode_records([(place, raw)], _VqaXRecord, problems):
            yield Question(
                record=place,
                id=id,
                image=str(record.image_id),
                question=record.question,
                answers=[str(human.answer) for human in record.answers],
                split=split,
                explanations=record.explanation,
            )
