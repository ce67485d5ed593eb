"""Pretrained models: from the hub by revision, or from a folder by content."""

import hashlib
import json
import pickle
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from vqalab.errors import InputError, first_line
from vqalab.store.files import File, hashed
from vqalab.store.integrity import is_intact
from vqalab.store.keys import Keyed, key_of
from vqalab.store.workspace import Workspace

# Weights come as safetensors, because other formats are pickles.
_DOWNLOADED = ["*.json", "*.txt", "*.model", "*.jinja", "model*.safetensors"]
# These are the files that timm and transformers read. A folder's notes, logs and spare weights are
# no part of a model.
_MODEL_FILES = [
    "config.json", "generation_config.json", "adapter_config.json", "adapter_model.safetensors",
    "model.safetensors", "model.safetensors.index.json", "model*-of-*.safetensors",
    # Processors read these.
    "preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json",
    "chat_template.json", "chat_template.jinja",
    # Tokenizers read these.
    "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
    "tekken.json", "vocab.json", "vocab.txt", "merges.txt", "dict.txt", "emoji.json",
    "entity_vocab.json", "normalizer.json", "byte_maps.json", "target_vocab.json",
    "vocab-src.json", "vocab-tgt.json", "word_shape.json", "word_pronunciation.json", "*.model",
]  # fmt: skip
_SHA_256 = re.compile("[0-9a-f]{64}")
OFA_WEIGHTS = "pytorch_model.bin"
"""This is the only pickle allowed, since OFA was published in no other form."""


@dataclass(frozen=True)
class Pretrained(Keyed):
    """A pretrained model, pinned to one version of its files."""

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
        folder = Path(name)
        if not _has_weights(folder):
            raise InputError(f"{name}: expected a folder with config.json and model.safetensors")
        files = [hashed(File(str(file)), workspace) for file in _model_files(folder)]
        return cls(name, key_of(files))

    @property
    def key(self) -> str:
        return self.revision if self._is_folder else f"{self.name}@{self.revision}"

    @property
    def public_name(self) -> str:
        """Its name on the hub, or its folder's name without the path that leads there."""
        return Path(self.name).name if self._is_folder else self.name

    @property
    def hub_revision(self) -> str | None:
        return None if self._is_folder else self.revision

    def folder(self) -> Path:
        """Return the folder that holds the model's files on this node, downloading if need be."""
        if not self._is_folder:
            return _verify_weights(_snapshot(self.name, self.revision))
        if not (folder := Path(self.name)).is_dir():
            raise InputError(f"{folder}: the study's model is not on this machine")
        return folder

    def copy_to(self, target: Path) -> None:
        """Copy the model's files to a folder, and turn any pickled weights into safetensors."""
        for file in _model_files(self.folder()):
            if file.name == OFA_WEIGHTS:
                from safetensors.torch import save_file

                tensors = {name: t.clone().contiguous() for name, t in read_tensors(file).items()}
                save_file(tensors, target / "model.safetensors")
            else:
                shutil.copyfile(file, target / file.name)

    def config_files(self) -> list[Path]:
        """Return the model's files other than its weights. Planning reads only these."""
        return [f for f in _model_files(self.folder()) if f.suffix not in (".safetensors", ".bin")]

    @property
    def _is_folder(self) -> bool:
        return Path(self.name).is_absolute()


@dataclass(frozen=True)
class PackedModel(Pretrained):
    """A pretrained model as a pack has it: enough to plan with, and nothing to download."""

    configs: Path

    def folder(self) -> Path:
        return self.configs


def read_tensors(file: Path) -> dict[str, Any]:
    """Read OFA's pickled weights, in torch's mode that builds tensors and runs no other code."""
    import torch

    try:
        stored = torch.load(file, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError):
        stored = None
    if not (isinstance(stored, dict) and all(map(torch.is_tensor, stored.values()))):
        raise InputError(f"{file}: damaged, or holds more than tensors by name")
    return stored


def hub_client() -> Any:
    """Return `huggingface_hub` without telemetry, which calls the hub even for a cached file."""
    import huggingface_hub.constants
    import huggingface_hub.errors
    import huggingface_hub.utils

    constants = huggingface_hub.constants
    constants.HF_HUB_DISABLE_TELEMETRY = True
    # Some hosts set this to years to mean "never", which overflows in the hub's HTTP client.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 3600)
    if constants.HF_HUB_DISABLE_PROGRESS_BARS is None and _writes_to_log():
        huggingface_hub.utils.disable_progress_bars()
    return huggingface_hub


def _writes_to_log() -> bool:
    """Whether standard error is a file or a pipe, in which each redraw of a bar would stay."""
    from rich.console import Console

    console = Console(stderr=True)
    return not (console.is_terminal or console.is_jupyter)


def _snapshot(repository: str, revision: str) -> Path:
    """Return a revision's folder in the hub's cache, named by its commit. Only a miss downloads."""
    huggingface_hub = hub_client()

    def fetch(*, cached: bool) -> Path:
        options: dict[str, Any] = {"revision": revision, "local_files_only": cached}
        download = partial(huggingface_hub.snapshot_download, repository, **options)
        folder = Path(download(allow_patterns=_DOWNLOADED))
        return Path(download(allow_patterns=[OFA_WEIGHTS])) if _is_pickled_ofa(folder) else folder

    try:
        with suppress(FileNotFoundError):
            if _has_weights(folder := fetch(cached=True)):
                return folder
        folder = fetch(cached=False)
    except huggingface_hub.errors.GatedRepoError:
        raise InputError(
            f"'{repository}' is a gated model. Ask for access on its page of the hub, and set "
            "HF_TOKEN to a token of that account"
        ) from None
    except huggingface_hub.errors.LocalEntryNotFoundError as error:
        raise InputError(
            f"'{repository}' is not a folder here nor in the hub's cache, and the hub cannot be "
            "reached. Run `vqalab plan` where it can, with the same HF_HOME, or name a folder "
            f"that holds the model ({first_line(error)})"
        ) from None
    except Exception as error:  # The hub's client raises several unrelated kinds.
        cause = first_line(error)
        form = "" if "/" in repository else ", named like timm/resnet18.a1_in1k"
        if not form and isinstance(error, huggingface_hub.errors.RepositoryNotFoundError):
            form = "; a private one needs HF_TOKEN"  # The hub does not say which is the case.
        raise InputError(
            f"'{repository}' is not a folder here, nor a model on the hub{form} ({cause})"
        ) from None
    if not _has_weights(folder):
        raise InputError(f"{repository} has no model.safetensors, and other formats are pickles")
    return folder


def _verify_weights(snapshot: Path) -> Path:
    """Return the folder if its weights are intact. The hub's cache names each by its SHA-256."""
    for link in snapshot.glob("*.safetensors"):
        blob = link.resolve()
        if _SHA_256.fullmatch(blob.name) and not is_intact(blob, blob.name, _sha_256):
            raise InputError(f"{blob} is damaged; delete it, and it is downloaded again")
    return snapshot


def _sha_256(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _has_weights(folder: Path) -> bool:
    weights = OFA_WEIGHTS if _is_pickled_ofa(folder) else "model*.safetensors"
    return (folder / "config.json").exists() and any(folder.glob(weights))


def _is_pickled_ofa(folder: Path) -> bool:
    with suppress(OSError, ValueError, KeyError, TypeError):
        is_ofa = json.loads((folder / "config.json").read_bytes())["model_type"] == "ofa"
        return is_ofa and not any(folder.glob("model*.safetensors"))
    return False


def _model_files(folder: Path) -> list[Path]:
    patterns = [*_MODEL_FILES, OFA_WEIGHTS] if _is_pickled_ofa(folder) else _MODEL_FILES
    return sorted(file for pattern in patterns for file in folder.glob(pattern))
