"""Fitting a step into the workers' memory: data parallelism, FSDP and gradient checkpointing."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

from vqalab.store.work_item import ExecutionOptions
from vqalab.training.workers import Workers


class Parallel:
    """Calls `module` on this worker's rows, and has the workers' gradients averaged."""

    def __init__(
        self,
        module: nn.Module,
        blocks: Sequence[nn.Module],
        workers: Workers,
        options: ExecutionOptions,
    ) -> None:
        """FSDP and checkpointing work on `blocks`, so a network without any gets neither."""
        self.module: Any = module
        self.is_sharded = options.fsdp and workers.count > 1 and bool(blocks)
        for block in blocks if options.gradient_checkpointing else ():
            block.forward = partial(checkpoint, block.forward, use_reentrant=False)
        if not self.is_sharded:  # FSDP moves one block at a time, since the whole may not fit
            module.to(workers.device)
        if self.is_sharded:
            from torch.distributed.device_mesh import init_device_mesh
            from torch.distributed.fsdp import fully_shard

            mesh = init_device_mesh(torch.device(workers.device).type, (workers.count,))
            for part in (*blocks, module):
                fully_shard(part, mesh=mesh, reshard_after_forward=True)
        elif workers.count > 1:
            # Pretrained models carry heads that no loss reaches, and constant buffers.
            ddp_options = (
                {"find_unused_parameters": True, "broadcast_buffers": False} if blocks else {}
            )
            self.module = DistributedDataParallel(module, **ddp_options)  # type: ignore[arg-type]

    @contextmanager
    def accumulating(self, *, is_last: bool) -> Iterator[None]:
        """Gradients are exchanged once a step. FSDP's are each time, or they would not fit."""
        postpones = isinstance(self.module, DistributedDataParallel) and not is_last
        with self.module.no_sync() if postpones else nullcontext():
            yield
