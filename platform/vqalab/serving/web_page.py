"""Builds the page on which people try the models, and the previews that it shows."""

import base64
import hashlib
import html
import io
import json
from importlib.resources import files

from vqalab.bundles.request import MAX_QUESTION_LENGTH
from vqalab.data.image_decoding import FORMAT_NAMES, MAX_PIXELS, decode_image
from vqalab.data.schema import MAX_ANSWERS
from vqalab.serving.guard import MAX_IMAGE_BYTES

_PREVIEW_SIDE = 960
# The page checks these before it uploads anything.
_LIMITS = {
    "bytes": MAX_IMAGE_BYTES,
    "pixels": MAX_PIXELS,
    "formats": FORMAT_NAMES,
    "question": MAX_QUESTION_LENGTH,
    "choices": MAX_ANSWERS,
}


def build_page() -> tuple[str, str]:
    """Return the page with its script and style inlined, and a policy that lets only those run."""
    folder = files("vqalab.serving") / "page"
    page = (folder / "index.html").read_text("utf-8")
    page = page.replace("{limits}", html.escape(json.dumps(_LIMITS)))
    policy = ["default-src 'none'", "img-src blob: data:", "connect-src 'self'"]
    for tag, name in (("script", "page.js"), ("style", "page.css")):
        text = (folder / name).read_text("utf-8")
        page = page.replace(f"<{tag}></{tag}>", f"<{tag}>{text}</{tag}>")
        digest = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
        policy.append(f"{tag}-src 'sha256-{digest}'")
    return page, "; ".join([*policy, "frame-ancestors 'none'"])


def preview_jpeg(content: bytes) -> bytes:
    """Return a small copy of an image as the models read it.

    A browser would show some files otherwise: not at all, not upright, or without a white ground.
    """
    image = decode_image(content, "image")
    image.thumbnail((_PREVIEW_SIDE, _PREVIEW_SIDE))
    image.save(stream := io.BytesIO(), "JPEG", quality=92, subsampling=0)
    return stream.getvalue()
