"""Checks a question for a bundle before any model sees it."""

import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from PIL import Image
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from vqalab.data.image_decoding import image_id
from vqalab.data.schema import MAX_ANSWERS
from vqalab.data.text import words
from vqalab.errors import InputError, nearest_hint, shortened
from vqalab.settings import absolute
from vqalab.store.files import File

MAX_QUESTION_LENGTH = 2000
MAX_LIST_CHARACTERS = 10_000
MAX_COLUMNS = 20
# Pydantic's own words for these are about Python's types. The fields are from an error's context.
_CAUSES = {
    "missing": "it is missing",
    "string_type": "expected text",
    "string_unicode": "it is not valid Unicode",
    "list_type": "expected a list",
    "dict_type": "expected names with a text for each",
    "model_type": "expected a JSON object",
    "bool_type": "expected true or false",
    "bool_parsing": "expected true or false",
    "literal_error": "expected {expected}",
    "string_too_long": "it may have at most {max_length:,} characters",
    "too_long": "there may be at most {max_length:,}",
    "value_error": "{error}",
}


def _require_words(text: str) -> str:
    if not words(text):
        raise ValueError("it has no words")
    return text.strip()


def _limit_characters(texts: list[str]) -> list[str]:
    if sum(map(len, texts)) > MAX_LIST_CHARACTERS:
        raise ValueError(f"together they may have at most {MAX_LIST_CHARACTERS:,} characters")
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


def image_bytes(image: str | Path | bytes | Image.Image) -> bytes:
    """Return the bytes of an image's file. A Pillow image is encoded as one first."""
    if isinstance(image, Image.Image):
        # TIFF is lossless, and keeps the orientation and transparency that decide how it is read.
        exif = image.getexif()
        image = image.convert("RGBA") if image.has_transparency_data else image
        image.save(stream := io.BytesIO(), "TIFF", exif=exif)
        return stream.getvalue()
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if not isinstance(image, str | os.PathLike):
        hint = ""
        if isinstance(image, list | tuple):
            hint = ". `ask` takes one image, and `vqalab.predict` answers about many"
        elif hasattr(image, "__array__"):
            hint = ". `PIL.Image.fromarray` converts an array"
        raise InputError(
            "image: expected a file's path, its bytes or a Pillow image, but got "
            f"{type(image).__name__}{hint}"
        )
    if str(image).startswith(("http:/", "https:/")):
        raise InputError("image: vqalab opens no web address; download the image and name its file")
    return File(str(absolute(image))).read_bytes()


def validate_fields[Schema: BaseModel](schema: type[Schema], fields: dict[str, Any]) -> Schema:
    """Return `fields` as a `schema`, or raise an `InputError` that names a wrong field."""
    try:
        return schema.model_validate(fields)
    except ValidationError as error:
        problems = error.errors(include_input=False)
    # A misspelt field is also missing. Of a union's types, the one that got furthest was meant.
    problem = max(problems, key=lambda p: (p["type"] == "extra_forbidden", len(p["loc"])))
    steps = [str(step) for step in problem["loc"] if step != "str" and "[" not in str(step)]
    place, cause = shortened(".".join(steps)) or "the request", problem["msg"]
    if problem["type"] == "extra_forbidden":
        cause = f"there is no such field; {nearest_hint(place, schema.model_fields)}"
    elif problem["type"] in _CAUSES:
        cause = _CAUSES[problem["type"]].format(**problem.get("ctx", {}))
    raise InputError(f"{place}: {cause}")
