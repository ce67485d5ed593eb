"""A training run's state, and saving it so that the run can continue exactly.

A checkpoint is one safetensors file of whole tensors, so any number of workers can resume it.
`torch.distributed.checkpoint` is not used, because it keeps its metadata in a pickle, and nothing
in a workspace is ever unpickled.
"""

import json
import zlib
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from vqalab.store.paths import StoragePath
from vqalab.training.optimizer import Optimizer
from vqalab.training.weights import assign, gathered, shard_like


@dataclass
class TrainingState:
    """All that changes during training, and so all that a checkpoint holds."""

    weights: dict[str, Tensor]
    """The network's live tensors that training changes, by name."""
    optimizer: Optimizer
    step: int = 0
    epoch_loss: float = 0.0
    """The loss summed over the rows that the current epoch has seen."""
    curve: list[dict[str, Any]] = field(default_factory=list)
    """The number, the mean loss and the validation score of each finished epoch."""
    best_epoch: int = 0
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    def save(self, file: StoragePath, *, write: bool) -> None:
        """Save a checkpoint. Under FSDP every worker must call this, and one of them writes.

        A tensor's name is `section/name`. The section is `network`, `best`, or the index of the
        parameter whose optimiser state it is.
        """
        sections = {"network": gathered(self.weights), "best": self.best_weights}
        for index, moments in self.optimizer.inner.state_dict()["state"].items():
            sections[str(index)] = gathered(moments)
        if not write:
            return
        tensors = {
            f"{section}/{name}": tensor
            for section, contents in sections.items()
            for name, tensor in contents.items()
        }
        progress = [self.step, self.epoch_loss, self.curve, self.best_epoch]
        state = json.dumps({"progress": progress, "scaler": self.optimizer.scaler.state_dict()})
        with file.atomic_write() as temporary:
            save_file(tensors, temporary, {"state": state, "checksum": _checksum(state, tensors)})

    def restore(self, file: StoragePath, last_step: int) -> None:
        """Continue from `file`, unless it is missing, damaged or already past `last_step`."""
        try:
            with file.local_copy() as copy, safe_open(copy, "pt") as saved:
                header = saved.metadata()
                metadata = json.loads(header["state"])
                if metadata["progress"][0] > last_step:
                    return
                tensors = {key: saved.get_tensor(key).clone() for key in saved.keys()}  # noqa: SIM118 (not a dictionary)
        except (FileNotFoundError, SafetensorError):
            return
        # Up to vqalab 0.3, a checkpoint had no checksum.
        if header.get("checksum") not in (None, _checksum(header["state"], tensors)):
            return
        sections: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in tensors.items():
            section, _, name = key.partition("/")
            sections[section][name] = tensor
        self.step, self.epoch_loss, self.curve, self.best_epoch = metadata["progress"]
        assign(self.weights, sections.pop("network"))
        self.best_weights = sections.pop("best", {})
        moments: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for index, parameter in enumerate(self.optimizer.parameters):
            for name, moment in sections[str(index)].items():
                moments[index][name] = shard_like(moment, parameter)
        self.optimizer.inner.load_state_dict(self.optimizer.inner.state_dict() | {"state": moments})
        self.optimizer.scaler.load_state_dict(metadata["scaler"])


def _checksum(state: str, tensors: dict[str, Tensor]) -> str:
    value = zlib.crc32(state.encode())
    for name in sorted(tensors):
        value = zlib.crc32(tensors[name].flatten().view(torch.uint8).numpy().data, value)
    return str(value)
