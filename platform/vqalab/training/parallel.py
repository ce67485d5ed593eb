"""Training on several workers and in little memory: DDP, FSDP and gradient checkpointing."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

from vqalab.store.work_item import ExecutionOptions


@dataclass(frozen=True)
class WorkerGroup:
    """The data-parallel workers, of which this process is number `rank`. It may be the only one."""

    device: str
    rank: int = 0
    count: int = 1

    @classmethod
    def current(cls, device: str) -> "WorkerGroup":
        """Return the group that Ray Train has set up, or else a group of one."""
        if dist.is_available() and dist.is_initialized():
            return cls(device, dist.get_rank(), dist.get_world_size())
        return cls(device)

    def share(self, rows: np.ndarray) -> np.ndarray:
        """Return this worker's share of a batch's rows, which may be empty."""
        return np.array_split(rows, self.count)[self.rank] if self.count > 1 else rows

    def sum(self, value: float) -> float:
        """Return the sum of `value` over all workers, each of which must call this."""
        if self.count == 1:
            return value
        tensor = torch.tensor(value, dtype=torch.float64, device=self.device)
        dist.all_reduce(tensor)
        return tensor.item()

    def wait_for_all(self) -> None:
        self.sum(0)


def parallelize(
    module: nn.Module, blocks: Sequence[nn.Module], workers: WorkerGroup, options: ExecutionOptions
) -> tuple[nn.Module, bool]:
    """Move `module` to the device, and have its gradients averaged over the workers.

    FSDP and gradient checkpointing work on `blocks`, so a network without any gets neither.

    Returns:
        The module to call in training, and whether FSDP has sharded its weights.
    """
    if options.gradient_checkpointing:
        for block in blocks:
            block.forward = partial(checkpoint, block.forward, use_reentrant=False)
    if options.fsdp and workers.count > 1 and blocks:
        from torch.distributed.fsdp import fully_shard

        mesh = dist.init_device_mesh(torch.device(workers.device).type, (workers.count,))
        # FSDP moves one block at a time to the device, since the whole may not fit.
        for unit in (*blocks, module):
            fully_shard(unit, mesh=mesh, reshard_after_forward=True)
        return module, True
    module.to(workers.device)
    if workers.count == 1:
        return module, False
    # Pretrained models carry heads that no loss reaches, and constant buffers.
    flags: Any = {"find_unused_parameters": True, "broadcast_buffers": False} if blocks else {}
    return DistributedDataParallel(module, **flags), False


def gradient_sync(module: nn.Module, *, is_last: bool) -> AbstractContextManager[None]:
    """Return a context in which DDP exchanges gradients only for a step's last micro-batch.

    FSDP exchanges them after every micro-batch, since whole gradients would not fit.
    """
    if isinstance(module, DistributedDataParallel) and not is_last:
        return module.no_sync()
    return nullcontext()
