"""A file or folder of a workspace, on a disk or in an object store such as S3."""

import json
import os
import re
import shutil
import tempfile
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, Self
from urllib.parse import urlsplit
from urllib.request import url2pathname

from vqalab.errors import InputError
from vqalab.settings import absolute, cache_folder
from vqalab.store.keys import key_of

_CHUNK_BYTES = 2**24
_DEEPEST_BELOW_ROOT = 4
_REQUESTS_AT_ONCE = 16


class FileEntry(NamedTuple):
    """One file in the listing of a folder."""

    name: str
    """The file's path below the listed folder."""
    size: int
    modified: float
    """When it was last written, by the storage's clock, which may differ from this machine's."""


class StoragePath(ABC):
    """The operations that a workspace needs from its storage, in the manner of `pathlib`."""

    @staticmethod
    def at(location: str | Path) -> "StoragePath":
        """Return the right kind of path for a local path, or for a URI that `pyarrow.fs` knows."""
        if "://" not in str(location):
            return LocalPath(absolute(location))
        parts = urlsplit(str(location))
        if parts.scheme == "file":
            return LocalPath(absolute(url2pathname(parts.path)))
        if re.search(r"://[^/@]*:[^@]*@", str(location)):
            raise InputError(
                "a workspace's URI is shown in logs and reports, so it cannot hold a secret; give "
                "that as the storage's own tools take it, such as in AWS_SECRET_ACCESS_KEY"
            )
        return RemotePath(parts._replace(path=parts.path.rstrip("/")).geturl())

    @abstractmethod
    def __truediv__(self, name: str) -> Self: ...

    @abstractmethod
    def with_suffix(self, suffix: str) -> Self: ...

    @property
    @abstractmethod
    def local(self) -> Path:
        """The path itself on a disk, and for a remote one its counterpart in this user's cache."""

    @abstractmethod
    def exists(self) -> bool:
        """Whether this file exists. An object store has no folders to ask about."""

    @abstractmethod
    def read_bytes(self) -> bytes: ...

    @abstractmethod
    def local_copy(self) -> AbstractContextManager[Path]:
        """Yield a local path at which the file can be read during the block."""

    @abstractmethod
    def atomic_write(self) -> AbstractContextManager[Path]:
        """Yield a local path to write, which replaces the file in one step after the block."""

    @abstractmethod
    def touch(self) -> None:
        """Make an empty file, or renew its time. This works on a full disk."""

    @abstractmethod
    def entries(self) -> list[FileEntry]:
        """Return every file at any depth below this folder, which need not exist."""

    @abstractmethod
    def remove(self) -> None:
        """Remove a file or a whole folder, if it is there."""

    def refresh(self) -> None:  # noqa: B027 (only disks need it)
        """Make a file that another machine has just written visible on this one."""

    def write_text(self, text: str) -> None:
        with self.atomic_write() as temporary:
            temporary.write_text(text, encoding="utf-8")

    def write_json(self, value: Any) -> None:
        self.write_text(json.dumps(value))

    def read_json(self, default: Any = None) -> Any:
        """Return the file's JSON value, or `default` if there is no such file."""
        try:
            return json.loads(self.read_bytes())
        except FileNotFoundError:
            return default
        except ValueError:
            raise InputError(f"{self}: damaged; delete it") from None


@dataclass(frozen=True)
class LocalPath(StoragePath):
    """A path on a disk, which several machines may share over NFS.

    It does not use `pyarrow.fs`, whose listing follows symbolic links, so that `gc` could delete
    files outside the workspace. That also has no fsync, and rewords the system's error messages.
    """

    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def __truediv__(self, name: str) -> "LocalPath":
        return LocalPath(self.path / name)

    def with_suffix(self, suffix: str) -> "LocalPath":
        return LocalPath(self.path.with_suffix(suffix))

    @property
    def local(self) -> Path:
        return self.path

    def exists(self) -> bool:
        # Since Python 3.14, `Path.exists` takes a failing disk or a refusal for an absent file.
        with suppress(FileNotFoundError, NotADirectoryError):
            self.path.stat()
            return True
        return False

    def read_bytes(self) -> bytes:
        return self.path.read_bytes()

    def local_copy(self) -> AbstractContextManager[Path]:
        return nullcontext(self.path)

    def atomic_write(self) -> AbstractContextManager[Path]:
        return replacing(self.path)

    def refresh(self) -> None:
        # NFS remembers for up to a minute that a name is absent, unless its folder is opened.
        for folder in reversed(self.path.parents[:_DEEPEST_BELOW_ROOT]):
            with suppress(OSError):
                os.close(os.open(folder, os.O_RDONLY))

    def touch(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch()

    def entries(self) -> list[FileEntry]:
        return list(_files_below(str(self.path), ""))

    def remove(self) -> None:
        if self.path.is_dir():
            shutil.rmtree(self.path, ignore_errors=True)
        else:
            self.path.unlink(missing_ok=True)


@dataclass(frozen=True)
class RemotePath(StoragePath):
    """A path in an object store, reached through `pyarrow.fs`.

    As in S3, a file must appear whole, and to every reader at once.
    """

    uri: str
    """The workspace's URI, which may have options in its query."""
    subpath: str = ""
    """The path below the workspace's root, with a leading slash."""

    def __str__(self) -> str:
        parts = urlsplit(self.uri)
        return parts._replace(path=parts.path + self.subpath).geturl()

    def __truediv__(self, name: str) -> "RemotePath":
        return replace(self, subpath=f"{self.subpath}/{name}")

    def with_suffix(self, suffix: str) -> "RemotePath":
        return replace(self, subpath=str(PurePosixPath(self.subpath).with_suffix(suffix)))

    @property
    def local(self) -> Path:
        return cache_folder() / "workspaces" / f"{key_of(self.uri)}{self.subpath}"

    def exists(self) -> bool:
        return self._store.get_file_info(self._path).is_file

    def read_bytes(self) -> bytes:
        with self._store.open_input_stream(self._path, compression=None) as stream:
            return stream.read()

    @contextmanager
    def local_copy(self) -> Iterator[Path]:
        with self._temporary_file() as copy:
            self.download(copy)
            yield copy

    @contextmanager
    def atomic_write(self) -> Iterator[Path]:
        with self._temporary_file() as temporary:
            yield temporary
            self.upload(temporary)

    def download(self, target: Path) -> None:
        with self._store.open_input_file(self._path) as stream, target.open("wb") as copy:
            shutil.copyfileobj(stream, copy, _CHUNK_BYTES)

    def upload(self, source: Path) -> None:
        from pyarrow import fs

        disk = fs.LocalFileSystem()
        fs.copy_files(str(source), self._path, disk, self._store, chunk_size=_CHUNK_BYTES)

    def touch(self) -> None:
        self._store.open_output_stream(self._path, compression=None).close()

    def entries(self) -> list[FileEntry]:
        from pyarrow.fs import FileSelector

        selector = FileSelector(self._path, allow_not_found=True, recursive=True)
        files = (info for info in self._store.get_file_info(selector) if info.is_file)
        start = len(self._path) + 1
        return [FileEntry(file.path[start:], file.size, file.mtime_ns / 1e9) for file in files]

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            (self._store.delete_file if self.exists() else self._store.delete_dir)(self._path)

    @property
    def _store(self) -> Any:
        return _connect(self.uri)[0]

    @property
    def _path(self) -> str:
        return _connect(self.uri)[1] + self.subpath

    @contextmanager
    def _temporary_file(self) -> Iterator[Path]:
        # It lies in the cache, since a checkpoint may not fit in /tmp.
        (scratch := (RemotePath(self.uri) / "scratch").local).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            yield Path(folder) / "file"


@contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """Yield a path to write, which replaces `file` in one step if the block ends without error."""
    file.parent.mkdir(parents=True, exist_ok=True)
    temporary = file.with_name(f".{file.name}.{uuid.uuid4().hex}")
    try:
        yield temporary
        flush_to_disk(temporary)
        temporary.replace(file)
    finally:
        temporary.unlink(missing_ok=True)


def flush_to_disk(file: Path) -> None:
    with file.open("rb+") as stream:
        os.fsync(stream.fileno())


def write_with_copy(path: StoragePath, content: bytes) -> None:
    """Write a file that people will open. If it is remote, leave a copy at `path.local` too."""
    with replacing(path.local) as temporary:
        temporary.write_bytes(content)
    if isinstance(path, RemotePath):
        path.upload(path.local)


def map_in_threads[Result](function: Callable[[Any], Result], items: Iterable[Any]) -> list[Result]:
    """Apply a function that mostly waits for the storage to many items at once."""
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(function, items))


@cache
def _connect(uri: str) -> tuple[Any, str]:
    """Return a URI's file system, and its path there."""
    from pyarrow import ArrowException, fs  # This is slow, and a plain download does not need it.

    try:
        return fs.FileSystem.from_uri(uri)
    except (ArrowException, OSError) as error:
        raise InputError(f"{uri}: {error}") from None


def _files_below(folder: str, prefix: str) -> Iterator[FileEntry]:
    """List files without entering linked folders, skipping any that another run removes."""
    with suppress(FileNotFoundError), os.scandir(folder) as scan:
        for entry in scan:
            if entry.is_dir(follow_symlinks=False):
                yield from _files_below(entry.path, f"{prefix}{entry.name}/")
            else:
                with suppress(FileNotFoundError):
                    status = entry.stat()
                    yield FileEntry(prefix + entry.name, status.st_size, status.st_mtime)
