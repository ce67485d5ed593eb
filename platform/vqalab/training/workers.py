"""This process's place in a data-parallel group, which may be a group of one."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.distributed as dist


@dataclass(frozen=True)
class Workers:
    rank: int
    count: int
    device: str

    @classmethod
    def current(cls, device: str) -> "Workers":
        if dist.is_available() and dist.is_initialized():
            return cls(dist.get_rank(), dist.get_world_size(), device)
        return cls(0, 1, device)

    def share(self, rows: np.ndarray) -> np.ndarray:
        return np.array_split(rows, self.count)[self.rank] if self.count > 1 else rows

    def total(self, value: float) -> float:
        """The sum over all workers, each of which must call this."""
        if self.count == 1:
            return value
        tensor = torch.tensor(value, dtype=torch.float64, device=self.device)
        dist.all_reduce(tensor)
        return tensor.item()
