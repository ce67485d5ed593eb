"""The workspace: the folder that holds every artefact, by key."""

import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vqalab.errors import InputError
from vqalab.settings import absolute
from vqalab.store.artefact import MANIFEST, Artefact, Draft, replacing

FORMAT_VERSION = 1
_MARKER = "workspace.json"


@dataclass(frozen=True)
class Workspace:
    root: Path

    @classmethod
    def open(cls, location: str | Path) -> "Workspace":
        """Open the workspace at `location`, creating it if need be."""
        if "://" in str(location):
            raise InputError(f"{location}: a workspace is a folder on a local or shared disk")
        workspace = cls(absolute(location))
        marker = workspace.root / _MARKER
        try:
            if not marker.exists():
                workspace.write_json(marker, {"format": FORMAT_VERSION})
            version = json.loads(marker.read_bytes())["format"]
        except OSError as error:
            raise InputError(f"{location}: cannot be a workspace: {error.strerror}") from None
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{marker}: not a vqalab workspace's file") from None
        if version != FORMAT_VERSION:
            raise InputError(
                f"{location}: this workspace has format {version} and this vqalab reads format "
                f"{FORMAT_VERSION}; upgrade vqalab"
            )
        return workspace

    def artefact(self, name: str, key: str) -> Artefact:
        return Artefact(self.root / "stages" / name / key)

    def artefacts(self, name: str) -> Iterator[Artefact]:
        """Every whole artefact of the stages called `name`, in a fixed order."""
        for manifest in sorted((self.root / "stages" / name).glob(f"*/{MANIFEST}")):
            if (artefact := Artefact(manifest.parent)).is_whole():
                yield artefact

    def checkpoint(self, key: str) -> Path:
        return self.root / "checkpoints" / f"{key}.safetensors"

    def status(self, key: str) -> Path:
        return self.root / "scratch" / f"{key}.status"

    def statuses(self) -> Iterator[tuple[str, Path]]:
        """The key and status file of each stage that is running, or was killed."""
        return ((file.stem, file) for file in sorted((self.root / "scratch").glob("*.status")))

    def failure_log(self, name: str, key: str) -> Path:
        return self.root / "failures" / f"{name.replace('/', '-')}-{key}.log"

    def study_folder(self, study: str) -> Path:
        return self.root / "studies" / study

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder that every node can see, removed afterwards."""
        folder = self.root / "scratch" / uuid.uuid4().hex
        folder.mkdir(parents=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    @contextmanager
    def draft(self) -> Iterator[Draft]:
        with self.scratch() as folder:
            yield Draft(folder)

    @staticmethod
    def write_json(file: Path, value: Any) -> None:
        with replacing(file) as partial:
            partial.write_text(json.dumps(value), encoding="utf-8")
