"""What a stage leaves behind: a folder of files that counts once its manifest is there."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Artefact:
    folder: Path

    def __truediv__(self, name: str) -> Path:
        return self.folder / name

    def is_whole(self) -> bool:
        """Whether the manifest is there, and every file it lists at its full size."""
        try:
            sizes = self._read_manifest()["files"]
            return all((self / name).stat().st_size == size for name, size in sizes.items())
        except (FileNotFoundError, ValueError):
            return False

    @cached_property
    def manifest(self) -> dict[str, Any]:
        return self._read_manifest()

    @property
    def facts(self) -> dict[str, Any]:
        """The small results that the stage's function returned."""
        return self.manifest["facts"]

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

    def _read_manifest(self) -> dict[str, Any]:
        return json.loads((self / MANIFEST).read_bytes())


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

    def publish(self, artefact: Artefact, manifest: dict[str, Any]) -> None:
        files = {
            file.relative_to(self.folder).as_posix(): file.stat().st_size
            for file in sorted(self.folder.rglob("*"))
            if file.is_file()
        }
        self.save_json(Path(MANIFEST).stem, {**manifest, "files": files})
        if artefact.is_whole():  # another run got there first
            return
        shutil.rmtree(artefact.folder, ignore_errors=True)
        artefact.folder.parent.mkdir(parents=True, exist_ok=True)
        try:
            self.folder.rename(artefact.folder)
        except OSError:
            if not artefact.is_whole():
                raise


@contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """Yield a path to write, which then takes the place of `file` in one step."""
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_name(f".{file.name}.{uuid.uuid4().hex}")
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)
