"""VCR (Zellers et al., 2019). Its text points at an image's objects by number."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated

import msgspec

from vqalab.data.entities import entity_name
from vqalab.data.formats.typed import checked, numbered
from vqalab.data.schema import Question
from vqalab.store.files import File

_Index = Annotated[int, msgspec.Meta(ge=0)]
_Text = list[str | list[_Index]]
_LOOSE_SPACE = re.compile(
    r" (?=[.,?!;:])| (?=' ?(?:s|t|d|m|ll|re|ve)\b)|(?<=') (?=(?:s|t|d|m|ll|re|ve)\b)"
)


class _Record(msgspec.Struct, gc=False):
    annot_id: str
    img_fn: str
    objects: list[str]
    question: _Text
    answer_choices: list[_Text]
    answer_label: _Index | None = None
    rationale_choices: list[_Text] | None = None
    rationale_label: _Index | None = None


def questions(split: str, files: Mapping[str, File], problems: list[str]) -> Iterator[Question]:
    file = files["questions"]
    with file.open_text() as lines:
        filled = ((place, line) for place, line in numbered(file, lines, "line") if line.strip())
        for place, record in checked(filled, _Record, problems):
            try:
                yield _question(place, split, record)
            except IndexError:
                problems.append(f"{place}: a tag or label points past its list")


def _question(place: str, split: str, record: _Record) -> Question:
    choices = [_spelled(choice, record.objects) for choice in record.answer_choices]
    right, rationale = record.answer_label, record.rationale_label
    rationales = [] if rationale is None else [(record.rationale_choices or [])[rationale]]
    # All four answers count, and no rationale: a highlight must not give the right one away.
    shown = (token for text in (record.question, *record.answer_choices) for token in text)
    entities = sorted({index for token in shown if isinstance(token, list) for index in token})
    return Question(
        record=place,
        id=record.annot_id,
        image=record.img_fn,
        question=_spelled(record.question, record.objects),
        answers=() if right is None else [choices[right]],
        split=split,
        choices=choices,
        correct_choice=-1 if right is None else right,
        explanations=[_spelled(text, record.objects) for text in rationales],
        entities=entities,
        entity_names=[entity_name(index, record.objects) for index in entities],
    )


def _spelled(text: _Text, objects: Sequence[str]) -> str:
    words = (
        token if isinstance(token, str) else " and ".join(entity_name(i, objects) for i in token)
        for token in text
    )
    return _LOOSE_SPACE.sub("", " ".join(words))
