"""Reads a question from an HTTP body. Nothing in a body is ever opened as an address or a path."""

import base64
import re
from typing import Any

import msgspec
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request

from vqalab.bundles.request import AskRequest
from vqalab.errors import InputError
from vqalab.serving.guard import MAX_IMAGE_BYTES

# This is far above what a valid form has, so that a list that is too long gets its own message.
_MAX_FORM_FIELDS = 1000
_FORM_HINT = "send one file as `image` and the other fields as text, as `curl -F` does"
_DATA_URL_PREFIX = re.compile(r"data:[^,]{0,100};base64,")


async def read_json(request: Request) -> dict[str, Any]:
    try:
        return msgspec.json.decode(await request.body(), type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise HTTPException(400, f"the request's body is not a JSON object ({error})") from None


async def read_question(request: Request) -> AskRequest:
    """Return the question in a JSON body or a multipart form."""
    if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return await _read_form(request)
    fields = await read_json(request)
    return AskRequest.parse(decode_base64_image(fields.pop("image", None)), fields)


def decode_base64_image(text: Any) -> bytes:
    """Return the bytes of an image that was sent as bare base64 or as a data URL."""
    if not isinstance(text, str) or not text:
        raise InputError("image: expected the image's bytes in base64, or a data URL")
    if prefix := _DATA_URL_PREFIX.match(text):
        text = text[prefix.end() :]
    try:
        return require_small(base64.b64decode("".join(text.split()), validate=True))
    except ValueError:
        raise InputError(
            "image: it is neither base64 nor a data URL; send the image itself, since no address "
            "or path is opened"
        ) from None


def require_small(image: bytes) -> bytes:
    if len(image) > MAX_IMAGE_BYTES:
        raise HTTPException(413, f"image: it may have at most {MAX_IMAGE_BYTES >> 20} MiB")
    return image


async def _read_form(request: Request) -> AskRequest:
    try:
        form = await request.form(max_files=1, max_fields=_MAX_FORM_FIELDS)
    except HTTPException as error:
        if error.status_code != 400:
            raise
        cause = error.detail.rstrip(".")
        raise HTTPException(400, f"the form cannot be read ({cause}); {_FORM_HINT}") from None
    try:
        if not isinstance(image := form.get("image"), UploadFile):
            raise InputError("image: expected a file, as in curl -F image=@photo.jpg")
        fields: dict[str, Any] = {name: form[name] for name in form if name != "image"}
        for name in fields.keys() & {"choices", "objects"}:
            fields[name] = _parse_list(name, form.getlist(name))
        if names := [name for name in fields if name.startswith("columns.")]:
            fields["columns"] = {name.removeprefix("columns."): fields.pop(name) for name in names}
        return AskRequest.parse(require_small(await image.read()), fields)
    finally:
        await form.close()


def _parse_list(name: str, values: list[Any]) -> list[Any]:
    """Return the items of a form's field, which is either repeated or holds one JSON list."""
    if len(values) > 1 or not str(values[0]).startswith("["):
        return [value for value in values if value]
    try:
        return msgspec.json.decode(values[0], type=list)
    except (msgspec.DecodeError, RecursionError):
        raise InputError(
            f"{name}: it starts with '[' but is not a JSON list; mend the list, or repeat the field"
        ) from None
