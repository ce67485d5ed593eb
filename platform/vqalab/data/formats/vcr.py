"""The reader of VCR (Zellers et al., 2019), whose text points at an image's objects by number."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated

import msgspec

from vqalab.data.entities import entity_name
from vqalab.data.formats.typed import decode_records, with_places
from vqalab.data.schema import Question
from vqalab.store.files import File

_Index = Annotated[int, msgspec.Meta(ge=0)]
_Text = list[str | list[_Index]]
"""A text is a list of tokens, each a word or the indices of some of the image's objects."""
_LOOSE_SPACE = re.compile(
    r" (?=[.,?!;:])| (?=' ?(?:s|t|d|m|ll|re|ve)\b)|(?<=') (?=(?:s|t|d|m|ll|re|ve)\b)"
)


class _VcrRecord(msgspec.Struct, gc=False):
    annot_id: str
    img_fn: str
    objects: list[str]
    question: _Text
    answer_choices: list[_Text]
    answer_label: _Index | None = None
    rationale_choices: list[_Text] | None = None
    rationale_label: _Index | None = None


def read(split: str, files: Mapping[str, File], problems: list[str]) -> Iterator[Question]:
    file = files["questions"]
    with file.open_text() as lines:
        records = ((place, row) for place, row in with_places(file, lines, "line") if row.strip())
        for place, record in decode_records(records, _VcrRecord, problems):
            try:
                yield _to_question(place, split, record)
            except IndexError:
                problems.append(
                    f"{place}: it refers to an object, answer or rationale that it lacks"
                )


def _to_question(place: str, split: str, record: _VcrRecord) -> Question:
    choices = [_spell_out(choice, record.objects) for choice in record.answer_choices]
    correct, rationale = record.answer_label, record.rationale_label
    rationales = [] if rationale is None else [(record.rationale_choices or [])[rationale]]
    # Highlights follow all four answers and no rationale, so that they give no answer away.
    tokens = (token for text in (record.question, *record.answer_choices) for token in text)
    entities = sorted({index for token in tokens if isinstance(token, list) for index in token})
    return Question(
        record=place,
        id=record.annot_id,
        image=record.img_fn,
        question=_spell_out(record.question, record.objects),
        answers=() if correct is None else [choices[correct]],
        split=split,
        choices=choices,
        correct_choice=-1 if correct is None else correct,
        explanations=[_spell_out(text, record.objects) for text in rationales],
        entities=entities,
        entity_names=[entity_name(index, record.objects) for index in entities],
    )


def _spell_out(text: _Text, objects: Sequence[str]) -> str:
    """Join the tokens into a sentence, with a name in place of each object's index."""
    words = (
        token if isinstance(token, str) else " and ".join(entity_name(i, objects) for i in token)
        for token in text
    )
    return _LOOSE_SPACE.sub("", " ".join(words))
