"""An artefact in an object store. Each node downloads a file once, when it first reads it."""

import os
import shutil
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock

from vqalab.store.artefact import MANIFEST, Artefact, Draft
from vqalab.store.integrity import checksum
from vqalab.store.keys import key_of
from vqalab.store.paths import RemotePath, replacing

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_REQUESTS_AT_ONCE = 16
_FREE_BYTES_KEPT = 10 * 2**30
_IDLE_SECONDS = 3600


@dataclass(frozen=True)
class RemoteArtefact(Artefact):
    place: RemotePath

    def __truediv__(self, name: str) -> Path:
        copy = self._copies / name
        size = self.manifest["files"].get(name)

        def is_here() -> bool:
            return _has_size(copy, size) and self._holds(name, copy)

        if size is not None and not is_here():
            copy.parent.mkdir(parents=True, exist_ok=True)
            # A node's workers all want the same features at the same moment.
            with FileLock(self._copies / f".{key_of(name)[:2]}.lock"):
                if not is_here():
                    self._download(name, copy, size)
        with suppress(FileNotFoundError):
            os.utime(self._copies)
        return copy

    @property
    def folder(self) -> Path:
        map_in_threads(self.__truediv__, self.manifest["files"])
        return self._copies

    def check(self) -> None:
        """Left to the node that reads it, since checking would download it all."""

    def publish(self, draft: Draft, manifest: dict[str, Any], *, is_model: bool) -> None:
        manifest = draft.seal(manifest)
        if self.is_whole():
            return
        map_in_threads(lambda name: (self.place / name).upload(draft / name), manifest["files"])
        (self.place / MANIFEST).upload(draft / MANIFEST)
        copies = copies_of(self.place) / _version(manifest)
        _make_room(copies.parent, 0)
        with suppress(OSError):  # it only saves a download
            draft.folder.rename(copies)

    def remove(self) -> None:
        with suppress(FileNotFoundError, ValueError):
            shutil.rmtree(copies_of(self.place) / _version(self._read_manifest()))
        super().remove()

    @property
    def _copies(self) -> Path:
        return copies_of(self.place) / self._version

    @cached_property
    def _version(self) -> str:
        return _version(self.manifest)

    def _has(self, sizes: Mapping[str, int]) -> bool:
        self.__dict__.pop("_version", None)
        return sizes.items() <= {entry.name: entry.size for entry in self.place.entries()}.items()

    def _download(self, name: str, copy: Path, size: int) -> None:
        _make_room(copies_of(self.place), size)
        with replacing(copy) as partial:
            (self.place / name).download(partial)
            expected = self.manifest.get("checksums", {}).get(name)
            if not _has_size(partial, size) or expected not in (None, checksum(partial)):
                raise self._damaged(name)


def copies_of(place: RemotePath) -> Path:
    """The folder of this node's copies of the workspace's artefacts."""
    return RemotePath(place.uri).local / "copies"


def map_in_threads(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    """For calls that mostly wait for the store."""
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(function, items))


def _version(manifest: Mapping[str, Any]) -> str:
    """So that a copy is never taken for a stage that has been computed again since."""
    return key_of(manifest)


def _has_size(file: Path, size: int) -> bool:
    return file.exists() and file.stat().st_size == size


def _make_room(copies: Path, size: int) -> None:
    """On a disk that is nearly full, drop the copies that have been idle longest."""

    def is_tight() -> bool:
        return shutil.disk_usage(copies).free < size + _FREE_BYTES_KEPT

    copies.mkdir(parents=True, exist_ok=True)
    with suppress(FileNotFoundError):  # another worker is doing the same
        used = sorted((own.stat().st_mtime, own) for own in copies.iterdir()) if is_tight() else ()
        for when, folder in used:
            if time.time() - when > _IDLE_SECONDS and is_tight():
                shutil.rmtree(folder)
