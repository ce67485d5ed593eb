"""Images that a table holds in itself, as bytes or base64."""

import base64
import binascii
import re
import zipfile
from collections.abc import Callable
from functools import partial
from operator import truediv
from pathlib import Path, PurePosixPath
from typing import Any

from vqalab.data.tables.cells import TEXT_LIST_OPENINGS, as_id, is_blank, parsed
from vqalab.store.artefact import Artefact
from vqalab.store.files import File
from vqalab.store.keys import digest

Store = Callable[[bytes, str], str]
"""Takes an image's bytes and its file name, which may be empty, and gives what to call it."""

_PREFIX = "embedded:"
_PACK_BYTES = 2**29
_DATA_URI = re.compile(r"data:[\w/.+-]*;base64,")
# How JPEG, PNG, GIF, WebP, BMP, TIFF and AVIF begin, and then more than any path would hold.
_BASE64 = re.compile(r"(/9j/|iVBOR|R0lG|UklG|Qk|SUkq|TU0A|AAAA)[\w+/=\s]{40,}\Z", re.ASCII)


def image_names(value: Any, column: str, store: Store) -> list[str]:
    """The images in one cell: each a path, bytes, base64, or the hub's pair of bytes and path."""
    if isinstance(value, str) and value.startswith(TEXT_LIST_OPENINGS):
        value = parsed(value, column)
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
    if is_blank(value) or not (path := as_id(value, column).replace("\\", "/")):
        return []
    return [path]


def is_embedded(name: str) -> bool:
    return name.startswith(_PREFIX)


def name_by_content(content: bytes, file_name: str) -> str:
    """Names an image without keeping it. The file's name stays, since it may tell a COCO id."""
    return f"{_PREFIX}0/{digest(content)}/{file_name or 'image'}"


class Packer:
    """The store that writes each distinct image once, into a few uncompressed zips."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._packs, self._bytes = folder, list[zipfile.ZipFile](), _PACK_BYTES
        self._names: dict[str, str] = {}

    def store(self, content: bytes, file_name: str) -> str:
        if (key := name_by_content(content, file_name)) not in self._names:
            if self._bytes >= _PACK_BYTES:
                self._packs.append(
                    zipfile.ZipFile(self._folder / _pack_file(len(self._packs)), "w")
                )
                self._bytes = 0
            member = key.partition("/")[2]
            self._packs[-1].writestr(zipfile.ZipInfo(member), content)
            self._bytes += len(content)
            self._names[key] = f"{_PREFIX}{len(self._packs) - 1}/{member}"
        return self._names[key]

    def close(self) -> None:
        for pack in self._packs:
            pack.close()


def packed_file(name: str, artefact: Artefact) -> File:
    """Of an image that a `Packer` wrote into `artefact`."""
    number, _, member = name.removeprefix(_PREFIX).partition("/")
    pack = _pack_file(int(number))
    return File(str(artefact.place.local / pack), member, partial(truediv, artefact, pack))


def _pack_file(number: int) -> str:
    return f"images-{number:03}.zip"
