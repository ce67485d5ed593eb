"""A file or folder of a workspace, on a disk or in an object store."""

import json
import os
import re
import shutil
import tempfile
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import urlsplit
from urllib.request import url2pathname

from vqalab.errors import InputError
from vqalab.settings import absolute, cache_folder
from vqalab.store.keys import key_of

_CHUNK_BYTES = 2**24
_DEEPEST_BELOW_ROOT = 4


class Entry(NamedTuple):
    name: str
    """The file's path below the listed folder."""
    size: int
    modified: float
    """By the storage's clock, which may not be this machine's."""


class StoragePath(ABC):
    @staticmethod
    def at(location: str | Path) -> "StoragePath":
        """A path, or a URI of `pyarrow.fs`."""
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

    @property
    @abstractmethod
    def local(self) -> Path:
        """Its own path, or where this machine keeps what belongs to it."""

    @abstractmethod
    def exists(self) -> bool:
        """Of a file."""

    @abstractmethod
    def read_bytes(self) -> bytes: ...

    @abstractmethod
    def reading(self) -> AbstractContextManager[Path]:
        """A path at which the file can be read meanwhile."""

    @abstractmethod
    def replacing(self) -> AbstractContextManager[Path]:
        """A path to write, which then takes the file's place in one step."""

    @abstractmethod
    def touch(self) -> None:
        """Make an empty file, or renew its time. This works on a full disk."""

    @abstractmethod
    def entries(self) -> list[Entry]:
        """Every file below this folder, which need not exist."""

    @abstractmethod
    def remove(self) -> None:
        """A file or a whole folder, if it is there."""

    def refresh(self) -> None:  # noqa: B027 (only disks need it)
        """Before looking again for a file that another machine may have made."""

    def write_text(self, text: str) -> None:
        with self.replacing() as partial:
            partial.write_text(text, encoding="utf-8")

    def write_json(self, value: Any) -> None:
        self.write_text(json.dumps(value))

    def read_json(self, default: Any = None) -> Any:
        try:
            return json.loads(self.read_bytes())
        except FileNotFoundError:
            return default
        except ValueError:
            raise InputError(f"{self}: damaged; delete it") from None


@dataclass(frozen=True)
class LocalPath(StoragePath):
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def __truediv__(self, name: str) -> "LocalPath":
        return LocalPath(self.path / name)

    @property
    def local(self) -> Path:
        return self.path

    def exists(self) -> bool:
        return self.path.exists()

    def read_bytes(self) -> bytes:
        return self.path.read_bytes()

    def reading(self) -> AbstractContextManager[Path]:
        return nullcontext(self.path)

    def replacing(self) -> AbstractContextManager[Path]:
        return replacing(self.path)

    def refresh(self) -> None:
        # NFS remembers for up to a minute that a name is absent, unless its folder is opened.
        for folder in reversed(self.path.parents[:_DEEPEST_BELOW_ROOT]):
            with suppress(OSError):
                os.close(os.open(folder, os.O_RDONLY))

    def touch(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch()

    def entries(self) -> list[Entry]:
        return list(_files_below(str(self.path), ""))

    def remove(self) -> None:
        if self.path.is_dir():
            shutil.rmtree(self.path, ignore_errors=True)
        else:
            self.path.unlink(missing_ok=True)


@dataclass(frozen=True)
class RemotePath(StoragePath):
    """In a store where a file appears whole, and every reader sees it at once, as in S3."""

    uri: str
    below: str = ""

    def __str__(self) -> str:
        parts = urlsplit(self.uri)
        return parts._replace(path=parts.path + self.below).geturl()

    def __truediv__(self, name: str) -> "RemotePath":
        return replace(self, below=f"{self.below}/{name}")

    @property
    def local(self) -> Path:
        return cache_folder() / "workspaces" / f"{key_of(self.uri)}{self.below}"

    def exists(self) -> bool:
        return self._store.get_file_info(self._path).is_file

    def read_bytes(self) -> bytes:
        with self._store.open_input_stream(self._path, compression=None) as stream:
            return stream.read()

    @contextmanager
    def reading(self) -> Iterator[Path]:
        with self._temporary() as copy:
            self.download(copy)
            yield copy

    @contextmanager
    def replacing(self) -> Iterator[Path]:
        with self._temporary() as partial:
            yield partial
            self.upload(partial)

    def download(self, target: Path) -> None:
        with self._store.open_input_file(self._path) as stream, target.open("wb") as copy:
            shutil.copyfileobj(stream, copy, _CHUNK_BYTES)

    def upload(self, source: Path) -> None:
        from pyarrow import fs

        stores = {"source_filesystem": fs.LocalFileSystem(), "destination_filesystem": self._store}
        fs.copy_files(str(source), self._path, chunk_size=_CHUNK_BYTES, **stores)

    def touch(self) -> None:
        self._store.open_output_stream(self._path, compression=None).close()

    def entries(self) -> list[Entry]:
        from pyarrow.fs import FileSelector

        found = self._store.get_file_info(FileSelector(self._path, True, recursive=True))
        start = len(self._path) + 1
        return [
            Entry(own.path[start:], own.size, own.mtime_ns / 1e9) for own in found if own.is_file
        ]

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            (self._store.delete_file if self.exists() else self._store.delete_dir)(self._path)

    @property
    def _store(self) -> Any:
        return _connected(self.uri)[0]

    @property
    def _path(self) -> str:
        return _connected(self.uri)[1] + self.below

    @contextmanager
    def _temporary(self) -> Iterator[Path]:
        # In the cache, since a checkpoint may not fit in /tmp.
        (scratch := (RemotePath(self.uri) / "scratch").local).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            yield Path(folder) / "file"


@contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """Yield a path to write, which then takes the place of `file` in one step."""
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_name(f".{file.name}.{uuid.uuid4().hex}")
    try:
        yield partial
        make_durable(partial)
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


def make_durable(file: Path) -> None:
    with file.open("rb+") as written:
        os.fsync(written.fileno())


def write_with_copy(place: StoragePath, content: bytes) -> None:
    """For a file that people open, which they cannot do in an object store."""
    with replacing(place.local) as partial:
        partial.write_bytes(content)
    if isinstance(place, RemotePath):
        place.upload(place.local)


@cache
def _connected(uri: str) -> tuple[Any, str]:
    from pyarrow import ArrowException, fs

    try:
        return fs.FileSystem.from_uri(uri)
    except (ArrowException, OSError) as error:
        raise InputError(f"{uri}: {error}") from None


def _files_below(folder: str, prefix: str) -> Iterator[Entry]:
    """Another run may remove any of them meanwhile."""
    with suppress(FileNotFoundError), os.scandir(folder) as scan:
        for entry in scan:
            if entry.is_dir(follow_symlinks=False):
                yield from _files_below(entry.path, f"{prefix}{entry.name}/")
            else:
                with suppress(FileNotFoundError):
                    status = entry.stat()
                    yield Entry(prefix + entry.name, status.st_size, status.st_mtime)
