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
from vqalab.store.paths import LocalPath, StoragePath, flush_to_disk

MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Artefact:
    """The stored result of a stage: the files that it saved, and the facts that it returned.

    A stage's function gets one for each `Stage` among its arguments. Every file is compared with
    its checksum before it is read, and a damaged one raises an `InputError`.

    Example:
        >>> def answer_all(run, model, rows):  # `model` was given as a Stage
        ...     answer = model.facts["answer"]
        ...     counts = model.table("counts")  # from run.output.save_table("counts", ...)
        ...     weights = load_file(model / "weights.safetensors")
    """

    place: StoragePath
    """Its folder, in a workspace or a bundle."""

    @classmethod
    def in_folder(cls, folder: Path) -> "Artefact":
        return cls(LocalPath(folder))

    def __truediv__(self, name: str) -> Path:
        """Return a path at which this machine can read one of the files.

        Args:
            name: The file's name with its suffix, as it was given to `run.output / name`.

        Raises:
            InputError: The file no longer holds the bytes that were written.
        """
        file = self.place.local / name
        if not self._matches_checksum(name, file):
            raise self._invalidate(name)
        return file

    @property
    def facts(self) -> dict[str, Any]:
        """The dictionary of small results that the stage's function returned."""
        return self.manifest["facts"]

    def table(self, name: str, columns: list[str] | None = None) -> pa.Table:
        """Read a table that `save_table` saved.

        Args:
            name: The table's name, without a suffix.
            columns: The columns to read. By default, all are read.
        """
        # ParquetFile, unlike read_table, does not import the dataset layer and pandas.
        with pq.ParquetFile(self / f"{name}.parquet") as file:
            return file.read(columns)

    def columns(self, name: str) -> list[str]:
        """Return the column names of the table that `save_table` saved as `name`."""
        return pq.read_schema(self / f"{name}.parquet").names

    def array(self, name: str) -> np.ndarray:
        """Read the array that `save_array` saved as `name`."""
        return np.load(self / f"{name}.npy")

    def json(self, name: str) -> Any:
        """Read the value that `save_json` saved as `name`."""
        return json.loads((self / f"{name}.json").read_bytes())

    @property
    def folder(self) -> Path:
        """A folder in which this machine can read all of the files, without checking them."""
        return self.place.local

    @cached_property
    def manifest(self) -> dict[str, Any]:
        """The record of how it was made, with its facts and its files' sizes and checksums."""
        return self._read_manifest()

    @property
    def permanent_failure(self) -> str | None:
        """Why the stage failed, if its settings decide that and so the failure is stored."""
        return self.manifest.get("dead_end")

    @cached_property
    def weights_digest(self) -> str:
        """A hash of its files, which tells two trainings with the same key apart."""
        return key_of(self.manifest.get("checksums"))

    def check(self) -> None:
        """Raise a `DamagedError` now, if reading one of its files would."""
        for name in self.manifest["files"]:
            self / name

    def is_whole(self) -> bool:
        """Whether the manifest is there now, and every file that it lists at its full size."""
        try:
            # This also renews the cached manifest, since the stage may have been computed again.
            manifest = self.__dict__["manifest"] = self._read_manifest()
            return self._has_sizes(manifest["files"])
        except (FileNotFoundError, ValueError, KeyError):
            self.__dict__.pop("manifest", None)
            return False

    def is_made_by(self, models: Mapping[str, "Artefact"]) -> bool:
        """Whether these trained stages, by key, still hold the weights that it came from.

        On a GPU, a model that was lost and trained again has the same key and other weights.
        """
        used = self.manifest.get("models", {})
        return all(used[key] == models[key].weights_digest for key in models if key in used)

    def publish(self, output: "Draft", manifest: dict[str, Any], *, is_model: bool) -> None:
        """Move a stage's output here in one step, unless another run got there first."""
        files = output.save_manifest(manifest)["files"]
        if is_model:  # Its checkpoint is about to be removed, so it must survive a power cut.
            for name in (*files, MANIFEST):
                flush_to_disk(output / name)
        folder = self.place.local
        folder.parent.mkdir(parents=True, exist_ok=True)
        with suppress(OSError):
            output.folder.rename(folder)
            return
        if not self.is_whole():
            self.place.remove()
            try:
                output.folder.rename(folder)
            except OSError:
                if not self.is_whole():
                    raise

    def remove(self) -> None:
        """Remove the manifest first, so that a half-removed artefact never counts."""
        (self.place / MANIFEST).remove()
        self.place.remove()

    def _has_sizes(self, sizes: Mapping[str, int]) -> bool:
        return all((self.place.local / name).stat().st_size == size for name, size in sizes.items())

    def _matches_checksum(self, name: str, file: Path) -> bool:
        # Up to vqalab 0.3, only weights had checksums on a disk.
        expected = self.manifest.get("checksums", {}).get(name)
        return expected is None or is_intact(file, expected)

    def _invalidate(self, name: str) -> DamagedError:
        """Remove the manifest, so that the next run computes it again, and return the error."""
        with suppress(OSError, ValueError):
            if self._read_manifest() == self.manifest:  # If not, it has been computed again since.
                (self.place / MANIFEST).remove()
        return DamagedError(str(self.place / name))

    def _read_manifest(self) -> dict[str, Any]:
        return json.loads((self.place / MANIFEST).read_bytes())


@dataclass(frozen=True)
class Draft:
    """The private folder that a stage's function writes to, as `run.output`.

    Its files become the stage's `Artefact` when the function returns. If the function raises, they
    are thrown away.

    Example:
        >>> def train(run, rows):
        ...     run.output.save_table("counts", pa.table({"answer": ["yes"], "count": [12]}))
        ...     run.output.save_json("answers", ["yes", "no"])
        ...     (run.output / "notes.txt").write_text("Any other file is kept too.")
    """

    folder: Path

    def __truediv__(self, name: str) -> Path:
        """Return the path at which to write a file called `name`."""
        return self.folder / name

    def save_table(self, name: str, table: pa.Table) -> None:
        """Save a table as Parquet, for `Artefact.table` to read.

        Args:
            name: The table's name, without a suffix. Predictions are saved as `predictions`.
            table: The table to save.
        """
        pq.write_table(table, self / f"{name}.parquet")

    def save_array(self, name: str, array: np.ndarray) -> None:
        """Save an array as `<name>.npy`, for `Artefact.array` to read."""
        np.save(self / f"{name}.npy", array)

    def save_json(self, name: str, value: Any) -> None:
        """Save a value as `<name>.json`, for `Artefact.json` to read."""
        (self / f"{name}.json").write_text(json.dumps(value), encoding="utf-8")

    def save_manifest(self, manifest: dict[str, Any]) -> dict[str, Any]:
        """Add the files' sizes and checksums to `manifest`, save it among them, and return it."""
        files = {entry.name: entry.size for entry in sorted(LocalPath(self.folder).entries())}
        checksums = {name: checksum(self / name) for name in files}
        manifest = manifest | {"files": files, "checksums": checksums}
        self.save_json(Path(MANIFEST).stem, manifest)
        return manifest
