"""What a stage leaves behind: a folder of files that counts once its manifest is there."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from vqalab.store.integrity import DamagedError, checksum, is_intact
from vqalab.store.keys import key_of
from vqalab.store.paths import LocalPath, StoragePath, make_durable

MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Artefact:
    place: StoragePath

    @classmethod
    def in_folder(cls, folder: Path) -> "Artefact":
        return cls(LocalPath(folder))

    def __truediv__(self, name: str) -> Path:
        """Where this machine can read one of its files, whose bytes are checked first."""
        file = self.place.local / name
        if not self._holds(name, file):
            raise self._damaged(name)
        return file

    @property
    def folder(self) -> Path:
        """Where this machine can read all of them, unchecked."""
        return self.place.local

    def check(self) -> None:
        """Raise a `DamagedError` now, if reading one of its files would."""
        for name in self.manifest["files"]:
            self / name

    def is_whole(self) -> bool:
        """Whether the manifest is there, and every file it lists at its full size."""
        try:
            manifest = self.__dict__["manifest"] = self._read_manifest()
            return self._has(manifest["files"])
        except (FileNotFoundError, ValueError, KeyError):
            self.__dict__.pop("manifest", None)
            return False

    def is_made_by(self, models: Mapping[str, "Artefact"]) -> bool:
        """Whether these trained stages, by key, are still the ones that it came from.

        On a GPU, one that was lost and trained again has the same key and other weights.
        """
        used = self.manifest.get("models", {})
        return all(used[key] == own.weights_digest for key, own in models.items() if key in used)

    @cached_property
    def manifest(self) -> dict[str, Any]:
        return self._read_manifest()

    @property
    def facts(self) -> dict[str, Any]:
        """The small results that the stage's function returned."""
        return self.manifest["facts"]

    @property
    def permanent_failure(self) -> str | None:
        """Why the stage failed, if its settings decide that and so the failure is stored."""
        return self.manifest.get("dead_end")

    @cached_property
    def weights_digest(self) -> str:
        return key_of(self.manifest.get("checksums"))

    def table(self, name: str, columns: list[str] | None = None) -> pa.Table:
        # ParquetFile, unlike read_table, does not import the dataset layer and pandas.
        with pq.ParquetFile(self / f"{name}.parquet") as file:
            return file.read(columns)

    def columns(self, name: str) -> list[str]:
        return pq.read_schema(self / f"{name}.parquet").names

    def array(self, name: str) -> np.ndarray:
        return np.load(self / f"{name}.npy")

    def json(self, name: str) -> Any:
        return json.loads((self / f"{name}.json").read_bytes())

    def publish(self, draft: "Draft", manifest: dict[str, Any], *, is_model: bool) -> None:
        """Take over the draft's files, unless another run got there first."""
        files = draft.seal(manifest)["files"]
        for name in (*files, MANIFEST) if is_model else ():  # its checkpoint is about to go
            make_durable(draft / name)
        folder = self.place.local
        folder.parent.mkdir(parents=True, exist_ok=True)
        with suppress(OSError):
            draft.folder.rename(folder)
            return
        if not self.is_whole():
            self.place.remove()
            try:
                draft.folder.rename(folder)
            except OSError:
                if not self.is_whole():
                    raise

    def remove(self) -> None:
        (self.place / MANIFEST).remove()
        self.place.remove()

    def _has(self, sizes: Mapping[str, int]) -> bool:
        return all((self.place.local / name).stat().st_size == size for name, size in sizes.items())

    def _holds(self, name: str, file: Path) -> bool:
        # Up to vqalab 0.3, only weights had checksums on a disk.
        expected = self.manifest.get("checksums", {}).get(name)
        return expected is None or is_intact(file, expected)

    def _damaged(self, name: str) -> DamagedError:
        """Without its manifest it no longer counts, so the next run computes it again."""
        with suppress(OSError, ValueError):
            if self._read_manifest() == self.manifest:  # or it has been computed again since
                (self.place / MANIFEST).remove()
        return DamagedError(str(self.place / name))

    def _read_manifest(self) -> dict[str, Any]:
        return json.loads((self.place / MANIFEST).read_bytes())


@dataclass(frozen=True)
class Draft:
    """A private folder in which an artefact is written before anyone can see it."""

    folder: Path

    def __truediv__(self, name: str) -> Path:
        return self.folder / name

    def save_table(self, name: str, table: pa.Table) -> None:
        pq.write_table(table, self / f"{name}.parquet")

    def save_array(self, name: str, array: np.ndarray) -> None:
        np.save(self / f"{name}.npy", array)

    def save_json(self, name: str, value: Any) -> None:
        (self / f"{name}.json").write_text(json.dumps(value), encoding="utf-8")

    def seal(self, manifest: dict[str, Any]) -> dict[str, Any]:
        """Complete `manifest` with the list of files, and save it among them."""
        files = {entry.name: entry.size for entry in sorted(LocalPath(self.folder).entries())}
        checksums = {name: checksum(self / name) for name in files}
        manifest = manifest | {"files": files, "checksums": checksums}
        self.save_json(Path(MANIFEST).stem, manifest)
        return manifest
