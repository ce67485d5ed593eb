"""VQA-X (Park et al., 2018), as one object per split from question ids to records."""

from collections.abc import Iterator, Mapping

import msgspec

from vqalab.data.formats.typed import Answer, checked, decoded
from vqalab.data.schema import Question
from vqalab.store.files import File


class _Record(msgspec.Struct, gc=False):
    image_id: int
    question: str
    answers: list[Answer]
    explanation: list[str]


def questions(split: str, files: Mapping[str, File], problems: list[str]) -> Iterator[Question]:
    file = files["questions"]
    for id, raw in decoded(file, dict[str, msgspec.Raw]).items():
        for place, record in checked([(f"{file.name}, id {id}", raw)], _Record, problems):
            yield Question(
                record=place,
                id=id,
                image=str(record.image_id),
                question=record.question,
                answers=[str(given.answer) for given in record.answers],
                split=split,
                explanations=record.explanation,
            )
