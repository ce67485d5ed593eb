"""Handle the images that are embedded in a table, as bytes or base64."""

import base64
import binascii
import re
import zipfile
from collections.abc import Callable
from functools import partial
from operator import truediv
from pathlib import Path, PurePosixPath
from typing import Any

from vqalab.data.tables.cells import TEXT_LIST_OPENINGS, as_id, parse_literal
from vqalab.store.artefact import Artefact
from vqalab.store.files import File
from vqalab.store.keys import digest

StoreImage = Callable[[bytes, str], str]
"""Such a function takes an image's bytes and file name, which may be empty, and names it."""

_PREFIX = "embedded:"
_PACK_BYTES = 2**29
_DATA_URI = re.compile(r"data:[\w/.+-]*;base64,")
# This matches the start of a JPEG, PNG, GIF, WebP, BMP, TIFF or AVIF, with more than a path holds.
_BASE64 = re.compile(r"(/9j/|iVBOR|R0lG|UklG|Qk|SUkq|TU0A|AAAA)[\w+/=\s]{40,}\Z", re.ASCII)


def image_names(value: Any, column: str, store: StoreImage) -> list[str]:
    """Return the names of the images in one value, and `store` those that are embedded.

    An image is a path, bytes, base64, or the hub's pair of bytes and path.
    """
    if isinstance(value, str) and value.startswith(TEXT_LIST_OPENINGS):
        value = parse_literal(value, column)
    if isinstance(value, list):
        return [name for item in value for name in image_names(item, column, store)]
    if isinstance(value, dict) and value.keys() & {"bytes", "path"}:
        if isinstance(content := value.get("bytes"), bytes):
            return [store(content, PurePosixPath(str(value.get("path") or "")).name)]
        return image_names(content or value.get("path"), column, store)
    if isinstance(value, bytes):
        return [store(value, "")]
    if isinstance(value, str) and ((uri := _DATA_URI.match(value)) or _BASE64.match(value[:400])):
        try:
            return [store(base64.b64decode(value[uri.end() if uri else 0 :]), "")]
        except binascii.Error:
            raise ValueError(f"'{column}' holds base64 that is cut short or damaged") from None
    path = as_id(value, column).replace("\\", "/")
    return [path] if path else []


def is_embedded(name: str) -> bool:
    return name.startswith(_PREFIX)


def name_by_content(content: bytes, file_name: str) -> str:
    """Name an image without storing it. The file's name stays, since it may tell a COCO id."""
    return f"{_PREFIX}0/{digest(content)}/{file_name or 'image'}"


class ImagePacker:
    """Writes each distinct embedded image once, into a few uncompressed zips."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._last_pack_bytes = folder, 0
        self._packs: list[zipfile.ZipFile] = []
        self._names: dict[str, str] = {}

    def store(self, content: bytes, file_name: str) -> str:
        """Write an image unless it is there already. Return a name that tells its zip and entry."""
        if (key := name_by_content(content, file_name)) not in self._names:
            if not self._packs or self._last_pack_bytes >= _PACK_BYTES:
                path = self._folder / _pack_name(len(self._packs))
                self._packs.append(zipfile.ZipFile(path, "w"))
                self._last_pack_bytes = 0
            entry = key.partition("/")[2]
            self._packs[-1].writestr(zipfile.ZipInfo(entry), content)
            self._last_pack_bytes += len(content)
            self._names[key] = f"{_PREFIX}{len(self._packs) - 1}/{entry}"
        return self._names[key]

    def close(self) -> None:
        for pack in self._packs:
            pack.close()


def packed_file(name: str, artefact: Artefact) -> File:
    """Return the file of an image that an `ImagePacker` wrote into `artefact`."""
    number, _, entry = name.removeprefix(_PREFIX).partition("/")
    pack = _pack_name(int(number))
    return File(str(artefact.place.local / pack), entry, partial(truediv, artefact, pack))


def _pack_name(number: int) -> str:
    return f"images-{number:03}.zip"
