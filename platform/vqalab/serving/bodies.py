"""Reading a question out of a request. Nothing in one is ever taken for an address or a path."""

import base64
import binascii
import re
from typing import Any

import msgspec
from starlette.datastructures import UploadFile
from starlette.requests import Request

from vqalab.bundles.request import AskRequest
from vqalab.data.schema import MAX_ANSWERS
from vqalab.errors import InputError
from vqalab.serving.errors import RefusalError

MAX_IMAGE_BYTES = 20 * 2**20
_DATA_URL = re.compile(r"data:[^,]{0,100};base64,")
_LISTS = ("choices", "objects")


async def json_body(request: Request) -> dict[str, Any]:
    try:
        return msgspec.json.decode(await request.body(), type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise RefusalError(400, f"expected a JSON object ({error})") from None


async def question_of(request: Request) -> AskRequest:
    if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return await _from_form(request)
    fields = await json_body(request)
    return AskRequest.of(image_bytes(fields.pop("image", None)), fields)


def image_bytes(text: Any) -> bytes:
    """From base64, bare or as a data URL."""
    if not isinstance(text, str) or not text:
        raise InputError("image: expected the image's bytes in base64")
    start = match.end() if (match := _DATA_URL.match(text)) else 0
    try:
        return _within_limit(base64.b64decode("".join(text[start:].split()), validate=True))
    except (binascii.Error, ValueError):
        raise InputError(
            "image: not base64 or a data URL. Send the image itself; no address or path is opened"
        ) from None


def _within_limit(image: bytes) -> bytes:
    if len(image) > MAX_IMAGE_BYTES:
        raise RefusalError(413, f"image: more than {MAX_IMAGE_BYTES:,} bytes")
    return image


async def _from_form(request: Request) -> AskRequest:
    async with request.form(max_files=1, max_fields=2 * MAX_ANSWERS + 10) as form:
        if not isinstance(image := form.get("image"), UploadFile):
            raise InputError("image: expected a file, as in curl -F image=@photo.jpg")
        fields: dict[str, Any] = {name: form[name] for name in form if name != "image"}
        for name in fields.keys() & _LISTS:
            fields[name] = _listed(name, form.getlist(name))
        return AskRequest.of(_within_limit(await image.read()), fields)


def _listed(name: str, values: list[Any]) -> list[Any]:
    """A field that is repeated, or holds a JSON list."""
    if len(values) > 1 or not str(values[0]).startswith("["):
        return [value for value in values if value]
    try:
        return msgspec.json.decode(values[0], type=list)
    except (msgspec.DecodeError, RecursionError):
        raise InputError(f"{name}: not a JSON list") from None
