"""Reads a question from an HTTP body. Nothing in a body is ever opened as an address or a path."""

import base64
import re
from typing import Any

import msgspec
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request

from vqalab.bundles.request import MAX_COLUMNS, AskRequest
from vqalab.data.schema import MAX_ANSWERS
from vqalab.errors import InputError

MAX_IMAGE_BYTES = 20 * 2**20
_DATA_URL_PREFIX = re.compile(r"data:[^,]{0,100};base64,")


async def read_json(request: Request) -> dict[str, Any]:
    try:
        return msgspec.json.decode(await request.body(), type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise HTTPException(400, f"expected a JSON object ({error})") from None


async def read_question(request: Request) -> AskRequest:
    """Return the question in a JSON body or a multipart form."""
    if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return await _read_form(request)
    fields = await read_json(request)
    return AskRequest.parse(decode_base64_image(fields.pop("image", None)), fields)


def decode_base64_image(text: Any) -> bytes:
    """Return the bytes of an image that was sent as bare base64 or as a data URL."""
    if not isinstance(text, str) or not text:
        raise InputError("image: expected the image's bytes in base64")
    if prefix := _DATA_URL_PREFIX.match(text):
        text = text[prefix.end() :]
    try:
        return _require_small(base64.b64decode("".join(text.split()), validate=True))
    except ValueError:
        raise InputError(
            "image: not base64 or a data URL. Send the image itself; no address or path is opened"
        ) from None


def _require_small(image: bytes) -> bytes:
    if len(image) > MAX_IMAGE_BYTES:
        raise HTTPException(413, f"image: more than {MAX_IMAGE_BYTES:,} bytes")
    return image


async def _read_form(request: Request) -> AskRequest:
    async with request.form(max_files=1, max_fields=2 * MAX_ANSWERS + MAX_COLUMNS + 10) as form:
        if not isinstance(image := form.get("image"), UploadFile):
            raise InputError("image: expected a file, as in curl -F image=@photo.jpg")
        fields: dict[str, Any] = {name: form[name] for name in form if name != "image"}
        for name in fields.keys() & {"choices", "objects"}:
            fields[name] = _parse_list(name, form.getlist(name))
        if names := [name for name in fields if name.startswith("columns.")]:
            fields["columns"] = {name.removeprefix("columns."): fields.pop(name) for name in names}
        return AskRequest.parse(_require_small(await image.read()), fields)


def _parse_list(name: str, values: list[Any]) -> list[Any]:
    """Return the items of a form's field, which is either repeated or holds one JSON list."""
    if len(values) > 1 or not str(values[0]).startswith("["):
        return [value for value in values if value]
    try:
        return msgspec.json.decode(values[0], type=list)
    except (msgspec.DecodeError, RecursionError):
        raise InputError(f"{name}: not a JSON list") from None
