"""Users' files, plain or inside a zip, known by their content."""

import hashlib
import io
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import batched, chain
from pathlib import Path
from typing import IO, NamedTuple

from vqalab.errors import InputError
from vqalab.store.integrity import file_stamp, is_settled
from vqalab.store.keys import Keyed, key_of
from vqalab.store.paths import LocalPath
from vqalab.store.workspace import Workspace

_MAX_EXPANSION = 100
_ALWAYS_UNPACKED_BYTES = 50 * 10**6
_MOST_FILES_PER_BATCH = 64
_READ_ERRORS = (OSError, zipfile.BadZipFile, KeyError, zlib.error, RuntimeError, EOFError)


class File(NamedTuple):
    """A file to read, on a disk or inside a zip.

    A stage that is given `setup.file(path)` finds one in that argument's `file`. Reading it raises
    an `InputError` that names the file if it is missing, unreadable or damaged.

    Example:
        >>> def answer_all(run, source, rows):  # `source` was given as setup.file(path)
        ...     answer = source.file.read_text().strip()
    """

    path: str
    """The path of the file, or of the zip that holds it."""
    member: str | None = None
    """Its name inside the zip at `path`."""
    fetch: Callable[[], Path] | None = None
    """For a file of an artefact, this returns its path, which may differ on each node."""

    def __str__(self) -> str:
        return self.path if self.member is None else f"{self.path}/{self.member}"

    @property
    def name(self) -> str:
        """The file's name without its folders."""
        return os.path.basename(self.member or self.path)  # noqa: PTH119 (Path is slow in bulk)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open the file as a binary stream, in a `with` block."""
        try:
            path = str(self.fetch()) if self.fetch else self.path
            if self.member is None:
                with open(path, "rb") as stream:  # noqa: PTH123
                    yield stream
            else:
                archive = _open_zip(path, file_stamp(path))
                require_bounded(archive.getinfo(self.member), self)
                with archive.open(self.member) as stream:
                    yield stream
        except _READ_ERRORS as error:
            raise _unreadable(self, error) from None

    def read_bytes(self) -> bytes:
        """Return the file's content."""
        with self.open() as stream:
            return stream.read()

    @contextmanager
    def open_text(self) -> Iterator[IO[str]]:
        """Open the file as UTF-8 text, in a `with` block. Line endings are left as they are."""
        try:
            with self.open() as stream:
                yield io.TextIOWrapper(stream, encoding="utf-8-sig", newline="")
        except UnicodeDecodeError:
            raise InputError(f"{self}: not UTF-8 text; save it as UTF-8") from None

    def read_text(self) -> str:
        """Return the file's content as UTF-8 text, without any byte order mark."""
        with self.open_text() as stream:
            return stream.read()


@dataclass(frozen=True)
class HashedFile(Keyed):
    """What `setup.file` returns: a file that enters keys by its content, not by its path."""

    file: File
    """The file to read."""
    digest: str
    """A hash of its content."""

    @property
    def key(self) -> str:
        return self.digest


def require_bounded(entry: zipfile.ZipInfo, name: object) -> None:
    """Refuse a zip bomb by its declared size, which is the most that `zipfile` will unpack."""
    if entry.file_size > max(_ALWAYS_UNPACKED_BYTES, _MAX_EXPANSION * entry.compress_size):
        raise InputError(
            f"{name}: expands to {entry.file_size // 10**6:,} MB, which is over {_MAX_EXPANSION} "
            "times its packed size; unpack it first, if that is meant"
        )


def members(archive: Path) -> list[File]:
    """Return the files in a zip, without its folders and the metadata that macOS adds."""
    try:
        names = _open_zip(str(archive), file_stamp(archive)).namelist()
    except _READ_ERRORS as error:
        raise InputError(f"{archive}: not a readable zip ({error})") from None
    files = (name for name in names if not name.endswith("/") and not name.startswith("__MACOSX/"))
    return [File(str(archive), name) for name in files]


def file_digest(file: File) -> str:
    """Return a hash of the file's content."""
    with file.open() as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:32]  # type: ignore[call-overload]


def hashed(file: File, workspace: Workspace | None) -> HashedFile:
    """Return the file with its digest, which the workspace remembers until the file changes."""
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
    """Return each file's digest, which is `read(file)`, or the error that says why it has none.

    The workspace remembers the digests under the name `group`, so that later calls read only the
    files that are new or have changed.
    """
    name = f"digests/{key_of(group)}.json"
    memo_file = LocalPath(workspace.writable.local / name) if workspace else None
    memo = memo_file.read_json({}) if memo_file else {}
    new_entries = {}

    def recall(file: File) -> str | None:
        stamp, result = memo.get(str(file), ((), None))
        try:
            return result if tuple(stamp) == file_stamp(file.path) else None
        except (OSError, ValueError):
            return None

    def compute(file: File) -> str | InputError:
        try:
            stamp, result = file_stamp(file.path), read(file)
        except (OSError, ValueError) as error:
            return _unreadable(file, error)
        except InputError as error:
            return error
        if is_settled(stamp):
            new_entries[str(file)] = (stamp, result)
        return result

    known = [recall(file) for file in files]
    unknown = [file for file, result in zip(files, known, strict=True) if result is None]
    # Handing a thread one small file at a time would cost as much as reading it.
    batches = batched(unknown, min(len(unknown) // 100 + 1, _MOST_FILES_PER_BATCH))
    with ThreadPoolExecutor() as pool:
        computed = chain.from_iterable(pool.map(lambda batch: [*map(compute, batch)], batches))
        results = [result or next(computed) for result in known]
    if new_entries and memo_file:
        memo_file.write_json(memo | new_entries)
    return results


def _unreadable(file: File, error: Exception) -> InputError:
    return InputError(f"{file}: {getattr(error, 'strerror', None) or error}")


@lru_cache(maxsize=128)
def _open_zip(path: str, stamp: object) -> zipfile.ZipFile:
    """Keep a zip open. `stamp` is part of the cache's key, so a changed zip is opened again."""
    return zipfile.ZipFile(path)
