"""Checks a question for a bundle before any model sees it."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from vqalab.data.image_decoding import image_id
from vqalab.data.schema import MAX_ANSWERS
from vqalab.data.text import words
from vqalab.errors import InputError

MAX_QUESTION_LENGTH = 2000
MAX_LIST_CHARACTERS = 10_000
MAX_COLUMNS = 20


def _require_words(text: str) -> str:
    if not words(text):
        raise ValueError("has no words")
    return text.strip()


def _limit_characters(texts: list[str]) -> list[str]:
    if sum(map(len, texts)) > MAX_LIST_CHARACTERS:
        raise ValueError(f"more than {MAX_LIST_CHARACTERS:,} characters in all")
    return texts


_Text = Annotated[str, Field(max_length=MAX_QUESTION_LENGTH)]
_Texts = Annotated[list[_Text], Field(max_length=MAX_ANSWERS), AfterValidator(_limit_characters)]
_Columns = Annotated[
    dict[_Text, Annotated[str, Field(max_length=MAX_LIST_CHARACTERS)]],
    Field(max_length=MAX_COLUMNS),
]


class AskFields(BaseModel):
    """Everything that a request holds besides its image."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    question: Annotated[_Text, AfterValidator(_require_words)]
    choices: _Texts | None = Field(None, description="The reply then also has a `choice`.")
    explain: bool = Field(True, description="False leaves out all but the answers, and is faster.")
    objects: _Texts | None = Field(None, description="For UMAE, in place of its detector's.")
    columns: _Columns | None = Field(
        None, description="The text for each column that a prompt names."
    )


@dataclass(frozen=True)
class AskRequest:
    """A checked question, with the bytes of its image's file."""

    fields: AskFields
    image: bytes
    image_id: str
    """A digest of the image, by which its features are cached."""

    @classmethod
    def parse(cls, image: bytes, fields: dict[str, Any]) -> "AskRequest":
        """Return the request, or raise `InputError` if a field or the image is wrong."""
        return cls(validate_fields(AskFields, fields), image, image_id(image, "image"))


def validate_fields[Schema: BaseModel](schema: type[Schema], fields: dict[str, Any]) -> Schema:
    """Return `fields` as a `schema`, or raise an `InputError` that names the first wrong field."""
    try:
        return schema.model_validate(fields)
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        place = ".".join(map(str, problem["loc"]))[:100] or "the request"
        raise InputError(f"{place}: {problem['msg'].removeprefix('Value error, ')}") from None
