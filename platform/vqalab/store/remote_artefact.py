"""An artefact in an object store. Each node downloads a file once, when it first reads it."""

import os
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock

from vqalab.store.artefact import MANIFEST, Artefact, Draft
from vqalab.store.keys import key_of
from vqalab.store.paths import RemotePath, map_in_threads, replacing

_FREE_BYTES_KEPT = 10 * 2**30
_IDLE_SECONDS = 3600


@dataclass(frozen=True)
class RemoteArtefact(Artefact):
    """An artefact whose files are read from copies in this node's cache.

    The folder of its copies is named by a hash of its manifest, so that a copy is never taken for
    a stage that has been computed again since.
    """

    place: RemotePath

    def __truediv__(self, name: str) -> Path:
        copy = self._copies / name
        if name in self.manifest["files"] and not self._is_faithful(name, copy):
            copy.parent.mkdir(parents=True, exist_ok=True)
            # A node's workers all want the same features at the same moment.
            with FileLock(self._copies / f".{key_of(name)[:2]}.lock"):
                if not self._is_faithful(name, copy):
                    self._download(name, copy)
        with suppress(FileNotFoundError):
            os.utime(self._copies)  # This marks the copies as recently used.
        return copy

    @property
    def folder(self) -> Path:
        map_in_threads(self.__truediv__, self.manifest["files"])
        return self._copies

    def check(self) -> None:
        """Leave the check to the node that reads the files, since it would download them all."""

    def publish(self, output: Draft, manifest: dict[str, Any], *, is_model: bool) -> None:
        """Upload the files and then the manifest, unless another run got there first."""
        manifest = output.save_manifest(manifest)
        if self.is_whole():
            return
        map_in_threads(lambda name: (self.place / name).upload(output / name), manifest["files"])
        (self.place / MANIFEST).upload(output / MANIFEST)
        copies = copies_folder(self.place) / key_of(manifest)
        _make_room(copies.parent, 0)
        with suppress(OSError):  # Keeping the files only saves a download.
            output.folder.rename(copies)

    def remove(self) -> None:
        with suppress(FileNotFoundError, ValueError):
            shutil.rmtree(copies_folder(self.place) / key_of(self._read_manifest()))
        super().remove()

    @property
    def _copies(self) -> Path:
        return copies_folder(self.place) / self._manifest_key

    @cached_property
    def _manifest_key(self) -> str:
        return key_of(self.manifest)

    def _has_sizes(self, sizes: Mapping[str, int]) -> bool:
        self.__dict__.pop("_manifest_key", None)  # The manifest has just been read again.
        return sizes.items() <= {entry.name: entry.size for entry in self.place.entries()}.items()

    def _is_faithful(self, name: str, copy: Path) -> bool:
        """Whether `copy` is there, and has the size and checksum of the file called `name`."""
        has_size = copy.exists() and copy.stat().st_size == self.manifest["files"][name]
        return has_size and self._matches_checksum(name, copy)

    def _download(self, name: str, copy: Path) -> None:
        _make_room(copies_folder(self.place), self.manifest["files"][name])
        with replacing(copy) as temporary:
            (self.place / name).download(temporary)
            if not self._is_faithful(name, temporary):
                raise self._invalidate(name)


def copies_folder(path: RemotePath) -> Path:
    """Return the folder of this node's copies of the artefacts in a path's workspace."""
    return RemotePath(path.uri).local / "copies"


def _make_room(copies: Path, size: int) -> None:
    """On a disk that is nearly full, drop the copies that have been idle longest."""

    def is_tight() -> bool:
        return shutil.disk_usage(copies).free < size + _FREE_BYTES_KEPT

    copies.mkdir(parents=True, exist_ok=True)
    if not is_tight():
        return
    with suppress(FileNotFoundError):  # Another worker is doing the same.
        for used_at, folder in sorted((f.stat().st_mtime, f) for f in copies.iterdir()):
            if time.time() - used_at > _IDLE_SECONDS and is_tight():
                shutil.rmtree(folder)
