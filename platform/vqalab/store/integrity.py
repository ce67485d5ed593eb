"""Checking that a file still holds the bytes that were written."""

import os
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from vqalab.errors import InputError
from vqalab.settings import cache_folder
from vqalab.store.keys import key_of

_SETTLED_AFTER_NS = 2 * 10**9
_CHUNK_BYTES = 2**22
_LARGE_BYTES = 2**24
_TRUSTED_SECONDS = 3600


class DamagedError(InputError):
    """These files of a workspace are not as they were written."""

    def __init__(self, *files: str) -> None:
        super().__init__(*files)
        self.files = files

    def __str__(self) -> str:
        return f"{', '.join(self.files)}: damaged; `vqalab run` computes it again"


def file_stamp(path: str | Path) -> tuple[int, int, int]:
    """Return a file's size and times, which show without reading it that it has not changed."""
    # The change time, unlike the modification time, cannot be set back by a copying tool.
    status = os.stat(path)  # noqa: PTH116 (Path is slow in bulk)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def is_settled(stamp: tuple[int, int, int]) -> bool:
    """Whether a stamp is old enough to trust. An edit in the same clock tick would keep it."""
    return time.time_ns() - stamp[-1] >= _SETTLED_AFTER_NS


def checksum(file: Path) -> int:
    """Return the CRC-32 of a file."""
    value = 0
    with file.open("rb") as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            value = zlib.crc32(chunk, value)
    return value


def is_intact(file: Path, expected: object, digest: Callable[[Path], object] = checksum) -> bool:
    """Whether `digest(file)` is `expected`. An unchanged file is not read again at each call."""
    stamp = file_stamp(file)
    if is_settled(stamp):
        return _is_intact(file, stamp, expected, digest)
    return digest(file) == expected


@lru_cache(maxsize=2**16)
def _is_intact(
    file: Path, stamp: tuple[int, int, int], expected: object, digest: Callable[[Path], object]
) -> bool:
    if stamp[0] < _LARGE_BYTES:
        return digest(file) == expected
    # Every stage on a GPU is a new process, and each would read all the features once more. So a
    # large file that passes leaves a marker, which other processes trust for a while.
    marker = cache_folder() / "checked" / key_of([str(file), stamp, expected])
    with suppress(OSError):
        if time.time() - marker.stat().st_mtime < _TRUSTED_SECONDS:
            return True
    if digest(file) != expected:
        return False
    with suppress(OSError):
        marker.parent.mkdir(parents=True, exist_ok=True)
        for other in marker.parent.iterdir():
            if time.time() - other.stat().st_mtime > _TRUSTED_SECONDS:
                other.unlink()
        marker.touch()
    return True
