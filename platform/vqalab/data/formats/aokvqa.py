"""The reader of A-OKVQA (Schwenk et al., 2022)."""

from collections.abc import Iterator, Mapping
from typing import Annotated

import msgspec

from vqalab.data.formats.typed import decode_records, read_record_list, with_places
from vqalab.data.schema import Question
from vqalab.store.files import File


class _AokvqaRecord(msgspec.Struct, gc=False):
    question_id: str | int
    image_id: int
    question: str
    choices: list[str]
    correct_choice_idx: Annotated[int, msgspec.Meta(ge=0)] | None = None
    direct_answers: list[str] | None = None
    rationales: list[str] | None = None
    difficult_direct_answer: bool = False


def read(split: str, files: Mapping[str, File], problems: list[str]) -> Iterator[Question]:
    file = files["questions"]
    records = with_places(file, read_record_list(file))
    for place, record in decode_records(records, _AokvqaRecord, problems):
        if record.direct_answers and record.correct_choice_idx is None:
            problems.append(f"{place}: no correct_choice_idx")
            continue
        yield Question(
            record=place,
            id=str(record.question_id),
            image=str(record.image_id),
            question=record.question,
            answers=record.direct_answers or (),
            split=split,
            choices=record.choices,
            correct_choice=-1 if record.correct_choice_idx is None else record.correct_choice_idx,
            explanations=record.rationales or (),
            difficult=record.difficult_direct_answer,
        )
