"""What is sent for one question: its text, its image and the way to decode the reply."""

import base64
import io
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from PIL import ExifTags, Image

from vqalab.data.image_refs import ImageRef
from vqalab.decoding.settings import Decoding
from vqalab.store.keys import key_of

STRATEGIES = ("greedy", "temperature", "nucleus", "top-k")
"""The API has no way to ask for any other."""
_JPEG_QUALITY = 95


@dataclass(frozen=True)
class Request:
    """One chat completion request, whose image is read only when it is sent."""

    question_id: str
    """Errors name the request by this. It is neither sent nor part of the key."""
    system: str | None
    text: str
    image: ImageRef | None
    image_id: str | None
    image_size: int | None
    fields: Mapping[str, Any]
    """The body's fields besides `model` and `messages`."""

    @property
    def key(self) -> str:
        """A hash that is equal for requests that would be sent alike."""
        return key_of([self.system, self.text, self.image_id, self.image_size, self.fields])

    def body(self, model: str) -> bytes:
        content: list[dict[str, Any]] = [{"type": "text", "text": self.text}]
        if self.image:
            url = data_url(self.image, self.image_size)
            content.insert(0, {"type": "image_url", "image_url": {"url": url}})
        messages: list[dict[str, Any]] = [{"role": "user", "content": content}]
        if self.system:
            messages.insert(0, {"role": "system", "content": self.system})
        return json.dumps({"model": model, "messages": messages, **self.fields}).encode()


def request_fields(decoding: Decoding, seed: int, extra: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields that ask for this decoding, changed by the user's `extra` ones."""
    fields: dict[str, Any] = {"max_completion_tokens": decoding.max_tokens, "temperature": 0}
    if decoding.is_random:
        # Left out, `top_p` may be the model's own default. Some servers take only 31 bits of seed.
        top_p = decoding.p if decoding.strategy == "nucleus" else 1
        fields |= {"temperature": decoding.temperature, "top_p": top_p, "seed": seed % 2**31}
    if decoding.strategy == "top-k":
        fields["top_k"] = decoding.k
    return {name: value for name, value in (fields | dict(extra)).items() if value is not None}


def data_url(image: ImageRef, longest_side: int | None) -> str:
    """Return the image with the pixels that local models get. A plain file is sent as it is."""
    pixels, content = image.load(), image.file.read_bytes()
    is_too_large = longest_side is not None and max(pixels.size) > longest_side
    kind = "jpeg" if content.startswith(b"\xff\xd8") else "png"
    if is_too_large or image.entities or not _is_plain(content):
        if longest_side:
            pixels.thumbnail((longest_side, longest_side), Image.Resampling.LANCZOS)
        pixels.info.clear()
        pixels.save(file := io.BytesIO(), kind, quality=_JPEG_QUALITY)
        content = file.getvalue()
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _is_plain(content: bytes) -> bool:
    """Whether every server reads the file alike: as an upright, opaque, 8-bit JPEG or PNG."""
    try:
        with Image.open(io.BytesIO(content)) as image:
            return (
                image.format in ("JPEG", "PNG")
                and image.mode in ("RGB", "L")
                and not image.has_transparency_data
                and image.getexif().get(ExifTags.Base.Orientation, 1) == 1
            )
    except Exception:  # Damaged metadata raises many kinds, while the pixels are sound.
        return False
