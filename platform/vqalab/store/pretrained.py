"""Pretrained models: from the hub by revision, or from a folder by content."""

from dataclasses import dataclass
from pathlib import Path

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
    def resolve(cls, name: str, workspace: Workspace) -> "Pretrained":
        """Pin a folder, or `owner/name[@revision]`. A cached model needs no connection."""
        if not Path(name).is_absolute():
            repository, _, revision = name.partition("@")
            return cls(repository, _hub_commit(repository, revision or "main"))
        files = sorted(file for pattern in _MODEL_FILES for file in Path(name).glob(pattern))
        if not any(file.suffix == ".safetensors" for file in files):
            raise InputError(f"{name}: no such folder, or it has no model.safetensors")
        return cls(name, key_of([hashed(File(str(file)), workspace) for file in files]))

    @property
    def key(self) -> str:
        return self.revision if self._is_folder else f"{self.name}@{self.revision}"

    def folder(self) -> Path:
        """Where this node has the model's files, downloading them if need be."""
        if self._is_folder:
            return Path(self.name)
        from huggingface_hub import snapshot_download

        return Path(
            snapshot_download(self.name, revision=self.revision, allow_patterns=_MODEL_FILES)
        )

    @property
    def _is_folder(self) -> bool:
        return Path(self.name).is_absolute()


def _hub_commit(repository: str, revision: str) -> str:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        config = try_to_load_from_cache(repository, "config.json", revision=revision)
        if not isinstance(config, str):
            config = hf_hub_download(repository, "config.json", revision=revision)
    except Exception as error:  # the hub's client raises several unrelated kinds
        cause = str(error).strip().splitlines()[0]
        raise InputError(
            f"'{repository}' is not a folder here, nor a model that the hub could give ({cause})"
        ) from None
    return Path(config).parent.name
