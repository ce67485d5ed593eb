"""From an image file's bytes to pixels, for checking, training and serving alike."""

import io
import struct
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import numpy as np
from PIL import ExifTags, Image

from vqalab.errors import InputError
from vqalab.store.keys import digest

MAX_PIXELS = 80_000_000
FORMAT_NAMES = "JPEG, PNG, WebP, AVIF, BMP, GIF or TIFF"
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF", "TIFF")
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_UPRIGHT_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Pillow warns of each odd tag, and none of them matters here.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")
# It also warns of images that are too large, which get an error of our own.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def decode_image(content: bytes, name: object) -> Image.Image:
    """Return an upright RGB image, with transparent areas in white. Errors call it `name`."""
    with _name_in_errors(name):
        image = _leniently(_load, content)
        transpose = _upright_transpose(image)
        image = _to_rgb(image)
        return image if transpose is None else image.transpose(transpose)


def image_id(content: bytes, name: object) -> str:
    """Return the image's digest, which files share only if they give the same pixels.

    Only the header is decoded and checked.
    """
    with _name_in_errors(name):
        return _id_of(_leniently(_open, content), content)


def checked_image_id(content: bytes, name: object) -> str:
    """Return `image_id`, or raise an `InputError` if `decode_image` would.

    A JPEG is read whole but decoded at an eighth of its size, which is faster.
    """
    with _name_in_errors(name):
        image = _leniently(partial(_load, as_thumbnail=True), content)
        if image.format != "JPEG":  # Any JPEG converts, and most datasets have nothing else.
            _to_rgb(image)
        return _id_of(image, content)


def _id_of(image: Image.Image, content: bytes) -> str:
    # Under the plain hash, older workspaces hold features of deep images that were not stretched.
    return digest(content + b"stretched" if _is_deep_grey(image) else content)


def _to_rgb(image: Image.Image) -> Image.Image:
    if _is_deep_grey(image):
        image = _stretch_contrast(image)
    elif image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def _leniently(read: Callable[[bytes], Image.Image], content: bytes) -> Image.Image:
    """Return `read(content)`, and if that fails try again without the file's metadata."""
    try:
        return read(content)
    except (OSError, ValueError, SyntaxError):
        return read(_without_metadata(content))


def _open(content: bytes) -> Image.Image:
    image = Image.open(io.BytesIO(content), formats=_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    return image


def _load(content: bytes, as_thumbnail: bool = False) -> Image.Image:
    image = _open(content)
    if as_thumbnail:
        image.draft("L", (1, 1))
    image.load()
    return image


def _without_metadata(content: bytes) -> bytes:
    """Strip a PNG down to its pixels, since Pillow rejects one for a bad comment or profile."""
    if not content.startswith(_PNG_SIGNATURE):
        return content
    kept, start = [_PNG_SIGNATURE], len(_PNG_SIGNATURE)
    while start + 8 <= len(content):
        length, kind = struct.unpack_from(">I4s", content, start)
        end = start + 12 + length
        if kind in _PNG_PIXEL_CHUNKS:
            kept.append(content[start:end])
        start = end
    return b"".join(kept)


def _upright_transpose(image: Image.Image) -> Image.Transpose | None:
    """Return the flip or rotation that the image's EXIF orientation calls for, if any.

    `ImageOps.exif_transpose` also writes the tags back, and fails where one is malformed.
    """
    with suppress(Exception):  # Damaged EXIF data raises many kinds, while the pixels are sound.
        return _UPRIGHT_BY_ORIENTATION.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def _is_deep_grey(image: Image.Image) -> bool:
    """Whether the image is greyscale with more than eight bits a pixel, as medical images are."""
    return image.mode.startswith(("I", "F"))


def _stretch_contrast(image: Image.Image) -> Image.Image:
    """Map the darkest value to 0 and the lightest to 255, as the type does not give the range."""
    values = np.asarray(image, np.float64)
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 0.0)
    scaled = (np.nan_to_num(values, nan=low, posinf=high, neginf=low) - low) / ((high - low) or 1)
    return Image.fromarray((255 * scaled).round().astype(np.uint8))


@contextmanager
def _name_in_errors(name: object) -> Iterator[None]:
    try:
        yield
    except Image.UnidentifiedImageError:
        raise InputError(f"{name}: not a readable {FORMAT_NAMES} image") from None
    except Image.DecompressionBombError:
        raise InputError(f"{name}: it has more than {MAX_PIXELS:,} pixels; scale it down") from None
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files.
        raise InputError(f"{name}: the image is damaged or cut short ({error})") from None
