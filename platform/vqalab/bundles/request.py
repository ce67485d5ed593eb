"""One question to a bundle, checked before any model sees it."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from vqalab.data.image_decoding import image_id
from vqalab.data.schema import MAX_ANSWERS
from vqalab.data.text import words
from vqalab.errors import InputError

MAX_QUESTION_LENGTH = 2000
MAX_LIST_CHARACTERS = 10_000


def _worded(text: str) -> str:
    if not words(text):
        raise ValueError("has no words")
    return text.strip()


def _short_in_all(texts: list[str]) -> list[str]:
    if sum(map(len, texts)) > MAX_LIST_CHARACTERS:
        raise ValueError(f"more than {MAX_LIST_CHARACTERS:,} characters in all")
    return texts


_Text = Annotated[str, Field(max_length=MAX_QUESTION_LENGTH)]
_Texts = Annotated[list[_Text], Field(max_length=MAX_ANSWERS), AfterValidator(_short_in_all)]


class Wording(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    question: Annotated[_Text, AfterValidator(_worded)]
    choices: _Texts | None = Field(None, description="The reply then also has a `choice`.")
    explain: bool = Field(True, description="False leaves out all but the answers, and is faster.")
    objects: _Texts | None = Field(None, description="For UMAE, in place of its detector's.")


@dataclass(frozen=True)
class AskRequest:
    image: bytes
    photo: str
    """The image's digest."""
    wording: Wording

    @classmethod
    def of(cls, image: bytes, fields: Any) -> "AskRequest":
        try:
            wording = Wording.model_validate(fields)
        except ValidationError as error:
            raise InputError(first_problem(error)) from None
        return cls(image, image_id(image, "image"), wording)


def first_problem(error: ValidationError) -> str:
    problem = error.errors(include_input=False)[0]
    place = ".".join(map(str, problem["loc"]))[:100] or "the request"
    return f"{place}: {problem['msg'].removeprefix('Value error, ')}"
