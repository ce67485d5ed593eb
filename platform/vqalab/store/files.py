"""Users' files, plain or inside a zip, known by their content."""

import hashlib
import io
import os
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO, NamedTuple

from vqalab.errors import InputError
from vqalab.store.integrity import SETTLED_AFTER_NS
from vqalab.store.keys import Keyed, key_of
from vqalab.store.paths import LocalPath
from vqalab.store.workspace import Workspace

MAX_EXPANSION = 100
_ALWAYS_UNPACKED_BYTES = 50 * 10**6
_ZIP_ERRORS = (zipfile.BadZipFile, KeyError, zlib.error, RuntimeError, EOFError)


class File(NamedTuple):
    path: str
    member: str | None = None
    """Its name inside the zip at `path`."""
    fetch: Callable[[], Path] | None = None
    """For a file of an artefact, whose path may differ on each node."""

    def __str__(self) -> str:
        return self.path if self.member is None else f"{self.path}/{self.member}"

    @property
    def name(self) -> str:
        return os.path.basename(self.member or self.path)  # noqa: PTH119 (Path is slow in bulk)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        try:
            path = str(self.fetch()) if self.fetch else self.path
            if self.member is None:
                with open(path, "rb") as stream:  # noqa: PTH123
                    yield stream
            else:
                archive = _archive(path, *_stamp(path))
                require_bounded(archive.getinfo(self.member), self)
                with archive.open(self.member) as member:
                    yield member
        except (OSError, *_ZIP_ERRORS) as error:
            raise InputError(f"{self}: {getattr(error, 'strerror', None) or error}") from None

    def read_bytes(self) -> bytes:
        with self.open() as stream:
            return stream.read()

    @contextmanager
    def open_text(self) -> Iterator[IO[str]]:
        try:
            with self.open() as stream:
                yield io.TextIOWrapper(stream, encoding="utf-8-sig", newline="")
        except UnicodeDecodeError:
            raise InputError(f"{self}: not UTF-8 text; save it as UTF-8") from None

    def read_text(self) -> str:
        with self.open_text() as stream:
            return stream.read()


@dataclass(frozen=True)
class HashedFile(Keyed):
    """A file that enters keys by its content, so that moving it recomputes nothing."""

    file: File
    digest: str

    @property
    def key(self) -> str:
        return self.digest


def require_bounded(entry: zipfile.ZipInfo, name: object) -> None:
    """`zipfile` never unpacks more than the size that an entry declares."""
    if entry.file_size > max(_ALWAYS_UNPACKED_BYTES, MAX_EXPANSION * entry.compress_size):
        raise InputError(
            f"{name}: expands to {entry.file_size // 10**6:,} MB, which is over {MAX_EXPANSION} "
            "times its packed size; unpack it first, if that is meant"
        )


def members(archive: Path) -> list[File]:
    try:
        names = _archive(str(archive), *_stamp(str(archive))).namelist()
    except (OSError, *_ZIP_ERRORS) as error:
        raise InputError(f"{archive}: not a readable zip ({error})") from None
    return [
        File(str(archive), name)
        for name in names
        if not name.endswith("/") and not name.startswith("__MACOSX/")
    ]


def file_digest(file: File) -> str:
    with file.open() as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:32]  # type: ignore[call-overload]


def hashed(file: File, workspace: Workspace | None) -> HashedFile:
    (result,) = digests([file], workspace, str(file))
    if isinstance(result, InputError):
        raise result
    return HashedFile(file, result)


def digests(
    files: Sequence[File],
    workspace: Workspace | None,
    group: str,
    read: Callable[[File], str] = file_digest,
) -> list[str | InputError]:
    """Each file's digest or why it has none. Only new and changed files of `group` are read."""
    memo_file = workspace and LocalPath(
        workspace.writable.local / "digests" / f"{key_of(group)}.json"
    )
    memo = memo_file.read_json({}) if memo_file else {}
    fresh = {}

    def recalled(file: File) -> str | None:
        stamp, result = memo.get(str(file), (None, None))
        try:
            return result if stamp == _stamp(file.path) else None
        except (OSError, ValueError):
            return None

    def computed(file: File) -> str | InputError:
        try:
            stamp = _stamp(file.path)
            result = read(file)
        except (OSError, ValueError) as error:
            return InputError(f"{file}: {getattr(error, 'strerror', None) or error}")
        except InputError as error:
            return error
        if time.time_ns() - stamp[-1] > SETTLED_AFTER_NS:
            fresh[str(file)] = (stamp, result)
        return result

    known = [recalled(file) for file in files]
    unknown = [file for file, result in zip(files, known, strict=True) if result is None]
    with ThreadPoolExecutor() as pool:
        new = pool.map(computed, unknown)
        results = [result or next(new) for result in known]
    if fresh and memo_file:
        memo_file.write_json(memo | fresh)
    return results


def _stamp(path: str) -> list[int]:
    # The change time, unlike the modification time, cannot be set back by a copying tool.
    status = os.stat(path)  # noqa: PTH116
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


@lru_cache(maxsize=128)
def _archive(path: str, *_stamp: int) -> zipfile.ZipFile:
    return zipfile.ZipFile(path)
