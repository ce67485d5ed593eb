"""A training run's state, and saving it so that the run can continue exactly."""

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
from vqalab.training.weights import assign, gathered, spread_like


@dataclass
class State:
    weights: dict[str, Tensor]
    """The network's own tensors that training changes."""
    optimizer: Optimizer
    step: int = 0
    epoch_loss: float = 0.0
    """Summed over the rows that the current epoch has seen."""
    curve: list[dict[str, Any]] = field(default_factory=list)
    best_epoch: int = 0
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    def save(self, file: StoragePath, *, write: bool = True) -> None:
        """Under FSDP every worker gathers, and one writes."""
        sections = {"network": gathered(self.weights), "best": self.best_weights}
        for index, moments in self.optimizer.inner.state_dict()["state"].items():
            sections[str(index)] = gathered(moments)
        if not write:
            return
        tensors = {
            f"{section}/{name}": tensor
            for section, named in sections.items()
            for name, tensor in named.items()
        }
        progress = [self.step, self.epoch_loss, self.curve, self.best_epoch]
        state = json.dumps({"progress": progress, "scaler": self.optimizer.scaler.state_dict()})
        with file.replacing() as partial:
            save_file(tensors, partial, {"state": state, "checksum": _checksum(state, tensors)})

    def restore(self, file: StoragePath, last_step: int) -> None:
        """Continue from `file`, unless it is missing, damaged or already past `last_step`."""
        try:
            with file.reading() as copy, safe_open(copy, "pt") as saved:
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
        weights = self.optimizer.parameters
        moments = {
            int(index): {name: spread_like(own, weights[int(index)]) for name, own in named.items()}
            for index, named in sections.items()
        }
        self.optimizer.inner.load_state_dict(self.optimizer.inner.state_dict() | {"state": moments})
        self.optimizer.scaler.load_state_dict(metadata["scaler"])


def _checksum(state: str, tensors: dict[str, Tensor]) -> str:
    value = zlib.crc32(state.encode())
    for name in sorted(tensors):
        value = zlib.crc32(tensors[name].flatten().view(torch.uint8).numpy().data, value)
    return str(value)
