"""One worker's optimiser steps and validation passes, divided so that they fit into its GPU."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from vqalab.devices.graphs import GraphedFunction
from vqalab.devices.precision import autocast
from vqalab.errors import BatchTooLargeError
from vqalab.store.keys import derive_seed
from vqalab.store.work_item import StageRun
from vqalab.training.batching import batches, by_image
from vqalab.training.dropout import MaskPool, Noise
from vqalab.training.objective import Objective
from vqalab.training.optimizer import Optimizer
from vqalab.training.parallel import WorkerGroup, gradient_sync, parallelize
from vqalab.training.settings import TrainSettings
from vqalab.training.whole_batches import mixes_rows


class StepRunner:
    """Runs one worker's share of each batch.

    Gradient accumulation cuts a batch into micro-batches, and the workers divide each of those.
    Neither changes the gradients beyond rounding. The steps of a network whose `is_capturable` is
    true are replayed as CUDA graphs, if it trains on one GPU.
    """

    def __init__(
        self,
        run: StageRun,
        settings: TrainSettings,
        network: nn.Module,
        blocks: Sequence[nn.Module],
        train: Objective,
    ) -> None:
        assert settings.batch_size, "planning turns `auto` into a number"
        self._run, self._network, self._objective = run, network, train
        self._is_pretrained = bool(blocks)
        self._autocast = partial(autocast, run.device, settings.precision)
        self.batch_size = settings.batch_size
        self.per_epoch = math.ceil(len(train.training_rows) / self.batch_size)
        self.workers = WorkerGroup.current(run.device)
        accumulation = run.options.gradient_accumulation
        self.keeps_batches_whole = accumulation * self.workers.count > 1 and self._mixes_rows()
        if self.keeps_batches_whole:  # Every worker then trains the same model by itself.
            accumulation, self.workers = 1, WorkerGroup(run.device)
        self._micro_batch_size = math.ceil(self.batch_size / accumulation)
        self._sum = _BatchSum(network)
        self._parallel, self.is_sharded = parallelize(self._sum, blocks, self.workers, run.options)
        self.optimizer = Optimizer(network, settings, settings.epochs * self.per_epoch, run.device)
        self._masks = MaskPool(settings.dropout, run.seed, run.device)
        is_on_one_gpu = run.device != "cpu" and self.workers.count == 1
        uses_graphs = is_on_one_gpu and getattr(network, "is_capturable", False)
        self._graphs = GraphedFunction() if uses_graphs else None

    def train(self, rows: np.ndarray, step: int) -> Tensor:
        """Take one optimiser step, and return the summed loss of this worker's rows."""
        if not self._sum.training:
            self._sum.train()
        loss = self._within_memory(partial(self._accumulate, rows, step))
        self.optimizer.step(step)
        self._clear_gradients()
        return loss

    def validate(self, objective: Objective) -> float:
        """Return the mean score of the objective's validation rows, on a scale of 100."""
        self._sum.eval()
        rows = by_image(objective.validation_rows, objective.images)
        total = self._within_memory(partial(self._total_score, objective, rows))
        # Rounding keeps the order of summation from breaking a tie between epochs.
        return round(100 * self.workers.sum(total) / len(rows), 6)

    def read_ahead(self, objective: Objective, upcoming: Iterable[np.ndarray]) -> None:
        """Tell the objective which batches come next."""
        if expect := getattr(objective, "expect", None):
            size = self._micro_batch_size
            micro_batches = (micro for rows in upcoming for micro in batches(rows, size))
            expect(map(self._worker_rows, micro_batches), self._run.options.gpu_share)

    def _accumulate(self, rows: np.ndarray, step: int) -> Tensor:
        seed = derive_seed(self._run.seed, step)
        _seed_torch(seed + self.workers.rank, self._run.device)
        # Workers' gradients are averaged, so this weight gives those of the whole batch's mean.
        weight = self.workers.count / len(rows)
        micro_batches, losses = batches(rows, self._micro_batch_size), []
        for micro in micro_batches:
            batch = self._batch(self._objective, micro, Noise(self._masks, seed))
            arguments = batch, weight, len(self.workers.share(micro)) > 0
            with gradient_sync(self._parallel, is_last=micro is micro_batches[-1]):
                if self._graphs:
                    losses.append(self._graphs(self._forward_backward, *arguments).clone())
                else:
                    losses.append(self._forward_backward(*arguments))
        return sum(losses[1:], losses[0])

    def _forward_backward(self, batch: Any, weight: float, has_rows: bool) -> Tensor:
        with self._autocast():
            loss = self._parallel(partial(_measure, self._objective.loss, batch))
        loss = loss if has_rows else loss * 0
        self.optimizer.accumulate(loss * weight)
        return loss.detach()

    @torch.no_grad()
    def _total_score(self, objective: Objective, rows: np.ndarray) -> float:
        self.read_ahead(objective, [rows])
        sums = []
        for micro in batches(rows, self._micro_batch_size):
            batch = self._batch(objective, micro, Noise())
            with self._autocast():
                total = self._sum(partial(_measure, objective.score, batch))
            sums.append(total if len(self.workers.share(micro)) else total * 0)
        return sum(torch.stack(sums).tolist())

    def _batch(self, objective: Objective, rows: np.ndarray, noise: Noise) -> Any:
        with self._autocast():
            return objective.batch(self._network, self._worker_rows(rows), noise)

    def _worker_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return this worker's share, or else a stand-in row so that it can join the exchanges."""
        share = self.workers.share(rows)
        return share if len(share) else rows[:1]

    def _within_memory[Result](self, compute: Callable[[], Result]) -> Result:
        """Call `compute`, and halve the micro-batches for good until they fit into the GPU."""
        while True:
            try:
                return compute()
            except torch.OutOfMemoryError as error:
                # A stage that was put beside others is faster if it starts again alone.
                is_smallest = self._micro_batch_size <= self.workers.count
                if is_smallest or self._run.options.shares_gpu_by_default:
                    raise
                cause = str(error)
            # Only outside the handler are the failed pass's tensors freed.
            if self.workers.count > 1:  # The others are waiting in an exchange that cannot end.
                raise BatchTooLargeError(cause)
            self._graphs = None  # They hold on to their memory.
            self._clear_gradients()
            torch.cuda.empty_cache()
            if self._mixes_rows():
                raise torch.OutOfMemoryError(cause)
            self._micro_batch_size = math.ceil(self._micro_batch_size / 2)

    def _clear_gradients(self) -> None:
        # A graph adds to the very tensors that held the gradients when it was recorded.
        self.optimizer.inner.zero_grad(set_to_none=self._graphs is None)

    def _mixes_rows(self) -> bool:
        """Whether any worker finds that a row's loss depends on the other rows in its batch."""
        if self._is_pretrained:
            return False

        def losses(network: nn.Module, rows: np.ndarray) -> Tensor:
            return self._objective.loss(network, self._objective.batch(network, rows, Noise()))

        network = self._network.to(self._run.device)
        return bool(self.workers.sum(mixes_rows(network, losses, self._objective.training_rows)))


class _BatchSum(nn.Module):
    """Sums a batch's losses or scores inside one `forward`, since DDP and FSDP hook that call."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self.train()

    def forward(self, measure: Callable[[nn.Module], Tensor]) -> Tensor:
        values = measure(self.network)
        return (values.float() if self.training else values.double()).sum()


def _measure(measure: Callable[[Any, Any], Tensor], batch: Any, network: nn.Module) -> Tensor:
    # As an argument of `forward`, the batch would be taken apart and moved by DDP and FSDP.
    return measure(network, batch)


def _seed_torch(seed: int, device: str) -> None:
    # torch.manual_seed would also queue a call, with a stack trace, for every absent backend.
    torch.default_generator.manual_seed(seed)
    if device != "cpu":
        torch.cuda.manual_seed(seed)
