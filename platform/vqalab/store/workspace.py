"""The workspace: the folder or bucket that holds every artefact, by key."""

import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from vqalab.errors import InputError
from vqalab.settings import cache_folder
from vqalab.store.artefact import MANIFEST, Artefact, Draft
from vqalab.store.keys import key_of
from vqalab.store.paths import LocalPath, RemotePath, StoragePath
from vqalab.store.remote_artefact import RemoteArtefact

FORMAT_VERSION = 1
_MARKER = "workspace.json"


@dataclass(frozen=True)
class Workspace:
    """The layout of a workspace's files.

    `stages/<name>/<key>/` holds each artefact, `checkpoints/` the unfinished trainings, `failures/`
    the logs of failed stages, `studies/<name>/` the reports, `replies/` what hosted models have
    said, and `scratch/` temporary files. `leases.py` explains `runs/` and `claims/`.
    """

    root: StoragePath
    owner: str = ""
    """The id of the running command that uses it, if that holds a lease."""
    is_read_only: bool = False
    """If so, what a command would add to the workspace goes to this user's cache instead."""
    is_packed: bool = False
    """Whether it came in a pack, and so has results but not the weights or features behind them."""

    @classmethod
    def open(cls, location: str | Path, *, create: bool = True) -> "Workspace":
        """Open the workspace at a path or URI, and check that this release reads its format."""
        workspace = cls(StoragePath.at(location))
        marker = workspace.root / _MARKER
        try:
            if not marker.exists():
                if not create:
                    raise InputError(f"{location}: no such workspace; `vqalab run` makes one")
                marker.write_json({"format": FORMAT_VERSION})
            recorded = json.loads(marker.read_bytes())
            version = recorded["format"]
        except OSError as error:
            cause = error.strerror or error
            raise InputError(f"{location}: cannot be a workspace: {cause}") from None
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{marker}: not a vqalab workspace's file") from None
        if version != FORMAT_VERSION:
            raise InputError(
                f"{location}: this workspace has format {version} and this vqalab reads format "
                f"{FORMAT_VERSION}; upgrade vqalab"
            )
        workspace = replace(workspace, is_packed="packed" in recorded)
        if create:  # Only the commands that go on to compute ask for that.
            workspace.require_models()
        return workspace

    @classmethod
    def for_pack(cls, folder: Path) -> "Workspace":
        """Make the empty workspace that a pack's results are copied into."""
        LocalPath(folder / _MARKER).write_json({"format": FORMAT_VERSION, "packed": True})
        return cls.open(folder, create=False)

    def require_models(self) -> None:
        if self.is_packed:
            raise InputError(
                f"{self.root} holds a pack's results without their models, so it can only be "
                "reported; run the study in another workspace"
            )

    def model_configs(self, key: str) -> Path:
        """Return the folder in which a pack keeps a pretrained model's files, less its weights."""
        return self.root.local / f"models/{key_of(key)}"

    @property
    def is_remote(self) -> bool:
        return isinstance(self.root, RemotePath)

    @property
    def writable(self) -> StoragePath:
        """The root for new files, which is in this user's cache if the workspace is read-only."""
        if not self.is_read_only:
            return self.root
        return LocalPath(cache_folder() / "read-only" / key_of(str(self.root)))

    def artefact(self, name: str, key: str) -> Artefact:
        """Return the artefact of the stage with this name and key, which need not exist yet."""
        path = self.root / (subpath := f"stages/{name}/{key}")
        stored = RemoteArtefact(path) if isinstance(path, RemotePath) else Artefact(path)
        if self.is_read_only and not stored.is_whole():
            return Artefact(self.writable / subpath)
        return stored

    def artefacts(self, name: str) -> Iterator[Artefact]:
        """Yield every complete artefact of the stages called `name`, in a fixed order."""
        for entry in sorted((self.root / f"stages/{name}").entries()):
            key, _, file = entry.name.partition("/")
            if file == MANIFEST and (artefact := self.artefact(name, key)).is_whole():
                yield artefact

    def checkpoint(self, key: str) -> StoragePath:
        return self.root / f"checkpoints/{key}.safetensors"

    def remove_checkpoint(self, key: str) -> None:
        self.checkpoint(key).remove()
        shards_of(self.checkpoint(key)).remove()

    def checkpoint_times(self) -> dict[str, float]:
        """Return when each checkpoint was saved, by its key."""
        entries = (self.root / "checkpoints").entries()
        return {entry.name.removesuffix(".safetensors"): entry.modified for entry in entries}

    def failure_log(self, name: str, key: str) -> StoragePath:
        return self.writable / f"failures/{name.replace('/', '-')}-{key}.log"

    def study_folder(self, study: str) -> StoragePath:
        return self.root / f"studies/{study}"

    @property
    def replies(self) -> StoragePath:
        """The folder for hosted models' replies. They may have cost money, so `gc` frees none."""
        return self.root / "replies"

    @property
    def scratch(self) -> StoragePath:
        """The folder for the owner's temporary files."""
        return self.writable / (f"scratch/{self.owner}" if self.owner else "scratch")

    @contextmanager
    def temporary_output(self) -> Iterator[Draft]:
        """Yield an empty folder for a stage's output, which is removed unless it is published."""
        folder = self.scratch.local / uuid.uuid4().hex
        folder.mkdir(parents=True)
        try:
            yield Draft(folder)
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def shards_of(checkpoint: StoragePath) -> StoragePath:
    """Return the folder in which each of FSDP's workers saves its part of a checkpoint."""
    return checkpoint.with_suffix(".shards")
