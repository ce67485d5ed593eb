"""Pretrained models: from the hub by revision, or from a folder by content."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vqalab.errors import InputError
from vqalab.store.files import File, hashed
from vqalab.store.keys import Keyed, key_of
from vqalab.store.workspace import Workspace

# Weights come as safetensors only, because other formats are pickles.
_MODEL_FILES = ["*.json", "*.txt", "*.model", "model*.safetensors"]


@dataclass(frozen=True)
class Pretrained(Keyed):
    name: str
    """An absolute path, or `owner/name` on the hub."""
    revision: str
    """The hub's commit, or a hash of the folder's files."""

    @classmethod
    def resolve(cls, name: str, workspace: Workspace | None = None) -> "Pretrained":
        """Pin a folder, or `owner/name[@revision]`. A cached model needs no connection."""
        if not Path(name).is_absolute():
            repository, _, revision = name.partition("@")
            return cls(repository, _snapshot(repository, revision or "main").name)
        files = sorted(file for pattern in _MODEL_FILES for file in Path(name).glob(pattern))
        if not _has_weights(Path(name)):
            raise InputError(f"{name}: expected a folder with config.json and model.safetensors")
        return cls(name, key_of([hashed(File(str(file)), workspace) for file in files]))

    @property
    def key(self) -> str:
        return self.revision if self._is_folder else f"{self.name}@{self.revision}"

    def folder(self) -> Path:
        """Where this node has the model's files, downloading them if need be."""
        if self._is_folder:
            return Path(self.name)
        return _snapshot(self.name, self.revision)

    @property
    def _is_folder(self) -> bool:
        return Path(self.name).is_absolute()


def _snapshot(repository: str, revision: str) -> Path:
    """The hub's cache folder for a revision, named by its commit. Only a miss asks the hub."""
    import huggingface_hub

    def fetch(*, cached: bool) -> Path:
        options: dict[str, Any] = {"revision": revision, "allow_patterns": _MODEL_FILES}
        return Path(
            huggingface_hub.snapshot_download(repository, local_files_only=cached, **options)
        )

    try:
        with suppress(FileNotFoundError):
            if _has_weights(folder := fetch(cached=True)):
                return folder
        folder = fetch(cached=False)
    except Exception as error:  # the hub's client raises several unrelated kinds
        cause = str(error).strip().splitlines()[0]
        form = "" if "/" in repository else ", named like timm/resnet18.a1_in1k"
        raise InputError(
            f"'{repository}' is not a folder here, nor a model on the hub{form} ({cause})"
        ) from None
    if not _has_weights(folder):
        raise InputError(f"{repository} has no model.safetensors, and other formats are pickles")
    return folder


def _has_weights(folder: Path) -> bool:
    return (folder / "config.json").exists() and any(folder.glob("model*.safetensors"))
