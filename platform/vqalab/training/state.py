"""All that changes during training, and so all that a checkpoint holds."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from vqalab.training.optimizer import Optimizer
from vqalab.training.weights import assign, local_copies, placed_like


@dataclass
class TrainingState:
    """One worker's state. Under FSDP, each of its tensors is that worker's shard."""

    weights: dict[str, Tensor]
    """The network's live tensors that training changes, by name."""
    optimizer: Optimizer
    step: int = 0
    epoch_loss: float = 0.0
    """The loss summed over the rows that the current epoch has seen."""
    epoch_overflows: int = 0
    """How many of those rows were in a batch whose loss overflowed float16."""
    curve: list[dict[str, Any]] = field(default_factory=list)
    """The number, the mean loss and the validation score of each finished epoch."""
    best_epoch: int = 0
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    def numbers(self) -> dict[str, Any]:
        """Return all but the tensors, in a form that JSON can hold."""
        return {
            "progress": [self.step, self.epoch_loss, self.curve, self.best_epoch],
            "overflows": self.epoch_overflows,
            "scaler": self.optimizer.scaler.state_dict(),
        }

    def tensors(self) -> dict[str, Tensor]:
        """Return the tensors on the CPU, where further steps do not change them.

        A tensor's name is `section/name`. The section is `network`, `best`, or the index of the
        parameter whose optimiser state it is.
        """
        sections = {"network": local_copies(self.weights), "best": self.best_weights}
        for index, moments in self.optimizer.inner.state_dict()["state"].items():
            sections[str(index)] = local_copies(moments)
        return {
            f"{section}/{name}": tensor
            for section, contents in sections.items()
            for name, tensor in contents.items()
        }

    def load(self, numbers: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        """Go back to the state in which `numbers` and `tensors` were called."""
        sections: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in tensors.items():
            section, _, name = key.partition("/")
            sections[section][name] = tensor
        self.step, self.epoch_loss, self.curve, self.best_epoch = numbers["progress"]
        self.epoch_overflows = numbers.get("overflows", 0)
        assign(self.weights, sections["network"])
        self.best_weights = sections["best"]
        moments: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for index, parameter in enumerate(self.optimizer.parameters):
            for name, moment in sections[str(index)].items():
                moments[index][name] = placed_like(moment, parameter)
        self.optimizer.inner.load_state_dict(self.optimizer.inner.state_dict() | {"state": moments})
        self.optimizer.scaler.load_state_dict(numbers["scaler"])
