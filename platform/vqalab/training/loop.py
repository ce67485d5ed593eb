"""The training loop of every model, on one worker or several."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from vqalab.devices.allocator import keeping_freed_memory
from vqalab.devices.precision import autocast
from vqalab.errors import PermanentError
from vqalab.store.keys import derive_seed
from vqalab.store.progress import StoppedError
from vqalab.store.work_item import StageRun
from vqalab.training.batching import batches, by_image, shuffle_rows
from vqalab.training.checkpoint import TrainingState
from vqalab.training.dropout import MaskPool, Noise
from vqalab.training.optimizer import Optimizer
from vqalab.training.parallel import WorkerGroup, gradient_sync, parallelize
from vqalab.training.settings import TrainSettings
from vqalab.training.weights import are_finite, gathered, learned
from vqalab.training.whole_batches import mixes_rows

WEIGHTS = "weights.safetensors"
# Reporting progress makes workers wait for each other and for their GPUs, so it is done only every
# so many steps. A pretrained network is slow, so its interval is counted in forward passes.
_STEPS_PER_REPORT = 20
_PRETRAINED_PASSES_PER_REPORT = {"cpu": 1, "cuda": 5}
_WHOLE_BATCHES_NOTE = (
    "its network mixes the questions of a batch, as BatchNorm does, so batches stayed whole and "
    "resources.workers and gradient_accumulation gained nothing"
)


class Objective(Protocol):
    """What a network should learn from one part of the data: its batches, its loss and its score.

    A row is the number of one example. An objective may also define `expect(upcoming, gpu_share)`,
    which is given the rows of all batches before each pass, so that it can read them ahead.
    """

    @property
    def training_rows(self) -> np.ndarray:
        """The rows to train on, when this part is train."""

    @property
    def validation_rows(self) -> np.ndarray:
        """The rows to score, when this part chooses the epoch."""

    @property
    def images(self) -> np.ndarray | None:
        """Each row's image number, or None if the network takes no images."""

    def batch(self, rows: np.ndarray, noise: Noise) -> Any:
        """Return the inputs that `loss` and `score` need for these rows."""

    def loss(self, network: Any, batch: Any) -> Tensor:
        """Return each row's loss, with shape (rows,)."""

    def score(self, network: Any, batch: Any) -> Tensor:
        """Return each row's score, with shape (rows,). The epoch with the highest mean is kept."""


def fit(
    run: StageRun,
    settings: TrainSettings,
    build: Callable[[], nn.Module],
    train: Objective,
    validation: Sequence[Objective],
    blocks: Callable[[Any], Sequence[nn.Module]] | None = None,
) -> dict[str, Any]:
    """Train a network, and save its best epoch's weights to the stage's output.

    All randomness is a function of the seed and the step, so a resumed run continues exactly.

    Args:
        run: The stage's run, which gives the seed, the device and the checkpoint.
        settings: The study's `train` block.
        build: Makes the network. It is called once torch is seeded.
        train: The objective to train on.
        validation: The first of these that has any rows chooses the epoch. If none has, the last
            epoch is kept.
        blocks: Gives a pretrained network's transformer blocks, for FSDP and gradient
            checkpointing. Only the weights that such a network trains are saved.

    Returns:
        The stage's facts: the best epoch, the learning curve, the number of workers, and notes.
    """
    torch.manual_seed(run.seed)
    network = build()
    trainer = _Trainer(run, settings, network, blocks(network) if blocks else (), train)
    state, workers = trainer.state, trainer.workers
    held_out = next((objective for objective in validation if len(objective.validation_rows)), None)
    epochs = (run.budget or settings.epochs) if trainer.steps_per_epoch else 0
    state.restore(run.checkpoint, last_step=epochs * trainer.steps_per_epoch)
    if workers.sum(state.step) != state.step * workers.count:
        raise RuntimeError("the workers found different checkpoints")

    notes = [_WHOLE_BATCHES_NOTE] if trainer.keeps_batches_whole else []
    for epoch in range(len(state.curve) + 1, epochs + 1):
        with keeping_freed_memory(run.device):
            loss = trainer.train_epoch(epoch)
            score = trainer.validate(held_out) if held_out else 0.0
        if workers.sum(not (math.isfinite(loss + score) and are_finite(state.weights))):
            if not state.curve:
                raise PermanentError("the loss became NaN in the first epoch; try a lower train.lr")
            notes.append(f"the loss became NaN in epoch {epoch}, so an earlier epoch was kept")
            break
        if not state.curve or score >= state.curve[state.best_epoch - 1]["score"]:
            state.best_epoch, state.best_weights = epoch, gathered(state.weights)
        state.curve.append({"epoch": epoch, "loss": loss, "score": score})
        run.progress.report_epoch(state.curve[-1])
        trainer.report_and_save(force_checkpoint=epoch == run.budget)

    if not epochs:
        notes.append("train has no question for it, so it is untrained")
    save_file(state.best_weights or gathered(state.weights), run.output / WEIGHTS)
    return {
        "best_epoch": state.best_epoch,
        "curve": state.curve,
        "workers": workers.count,
        "notes": notes,
    }


class _BatchSum(nn.Module):
    """Sums a batch's losses or scores inside one `forward`, since DDP and FSDP hook that call."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, measure: Callable[[nn.Module], Tensor]) -> Tensor:
        values = measure(self.network)
        return (values.float() if self.network.training else values.double()).sum()


class _Trainer:
    """Runs one worker's share of the training and validation passes.

    Gradient accumulation cuts a batch into micro-batches, and the workers divide each of those.
    """

    def __init__(
        self,
        run: StageRun,
        settings: TrainSettings,
        network: nn.Module,
        blocks: Sequence[nn.Module],
        train: Objective,
    ) -> None:
        self.run, self.settings, self.network, self.objective = run, settings, network, train
        self.workers = WorkerGroup.current(run.device)
        assert settings.batch_size, "planning turns `auto` into a number"
        self.batch_size = settings.batch_size
        self.steps_per_epoch = math.ceil(len(train.training_rows) / self.batch_size)
        accumulation = run.options.gradient_accumulation
        divides_batches = accumulation * self.workers.count > 1
        self.keeps_batches_whole = divides_batches and not blocks and self._mixes_rows()
        if self.keeps_batches_whole:  # Every worker then trains the same model by itself.
            accumulation, self.workers = 1, WorkerGroup(run.device)
        self.micro_batch_size = math.ceil(self.batch_size / accumulation)
        self.module = _BatchSum(network)
        self.parallel, self.is_sharded = parallelize(self.module, blocks, self.workers, run.options)
        optimizer = Optimizer(network, settings, settings.epochs * self.steps_per_epoch, run.device)
        self.state = TrainingState(learned(network, pretrained=bool(blocks)), optimizer)
        self.masks = MaskPool(settings.dropout, run.seed)
        passes = _PRETRAINED_PASSES_PER_REPORT[torch.device(run.device).type]
        self.steps_per_report = math.ceil(passes / accumulation) if blocks else _STEPS_PER_REPORT
        self.saved_at = time.monotonic()

    def train_epoch(self, epoch: int) -> float:
        """Train on what is left of an epoch, counted from 1, and return the epoch's mean loss."""
        state, objective, rows = self.state, self.objective, self.objective.training_rows
        rng = np.random.default_rng([self.run.seed, epoch])
        order = shuffle_rows(rows, objective.images, self.settings.questions_per_image, rng)
        steps_done = state.step - (epoch - 1) * self.steps_per_epoch
        remaining = batches(order, self.batch_size)[steps_done:]
        # The loss is summed on the device, so that no step waits for the one before.
        recent_loss = torch.zeros((), dtype=torch.float64, device=self.run.device)
        self.network.train()
        upcoming = (micro for batch in remaining for micro in batches(batch, self.micro_batch_size))
        self._read_ahead(objective, upcoming)
        for batch in remaining:
            recent_loss += self._step(batch)
            ends_epoch = state.step % self.steps_per_epoch == 0
            if ends_epoch or state.step % self.steps_per_report == 0:
                state.epoch_loss += self.workers.sum(recent_loss.item())
                recent_loss.zero_()
                if not ends_epoch:
                    self.report_and_save()
        loss, state.epoch_loss = state.epoch_loss / len(rows), 0.0
        return loss

    def validate(self, objective: Objective) -> float:
        """Return the mean score of the objective's validation rows, on a scale of 100."""
        self.network.eval()
        rows = by_image(objective.validation_rows, objective.images)
        micro_batches = batches(rows, self.micro_batch_size)
        self._read_ahead(objective, micro_batches)
        with torch.no_grad():
            sums = [self._forward(objective, micro, noise=None) for micro in micro_batches]
        total = sum(torch.stack(sums).tolist())
        # Rounding keeps the order of summation from breaking a tie between epochs.
        return round(100 * self.workers.sum(total) / len(rows), 6)

    def report_and_save(self, *, force_checkpoint: bool = False) -> None:
        """Report progress, save a checkpoint if one is due, and stop if the command asks."""
        run, state, is_first = self.run, self.state, self.workers.rank == 0
        epochs = run.budget or self.settings.epochs
        status = f"epoch {state.step / self.steps_per_epoch:.2f}/{epochs}"
        must_stop = self.workers.sum(is_first and run.progress.report(status))
        is_overdue = time.monotonic() - self.saved_at >= run.options.checkpoint_seconds
        must_save = is_first and (must_stop or force_checkpoint or is_overdue)
        if self.is_sharded:  # The first worker needs the others' shards.
            must_save = self.workers.sum(must_save)
        if must_save:
            state.save(run.checkpoint, write=is_first)
            self.saved_at = time.monotonic()
        if must_stop:
            raise StoppedError

    def _step(self, batch: np.ndarray) -> Tensor:
        """Take one optimiser step, and return the summed loss of this worker's rows."""
        state, workers = self.state, self.workers
        seed = derive_seed(self.run.seed, state.step)
        _seed_torch(seed + workers.rank, self.run.device)
        micro_batches, losses = batches(batch, self.micro_batch_size), []
        for rows in micro_batches:
            with gradient_sync(self.parallel, is_last=rows is micro_batches[-1]):
                loss = self._forward(self.objective, rows, Noise(self.masks, seed))
                # Workers' gradients are averaged, so this gives those of the whole batch's mean.
                state.optimizer.accumulate(loss * (workers.count / len(batch)))
            losses.append(loss.detach())
        state.optimizer.step(state.step)
        state.step += 1
        return sum(losses[1:], losses[0])

    def _forward(self, objective: Objective, rows: np.ndarray, noise: Noise | None) -> Tensor:
        """Sum the loss over this worker's share of `rows`, or without `noise` the score."""
        with autocast(self.run.device, self.settings.precision):
            batch = objective.batch(self._worker_rows(rows), noise or Noise())
            if noise:
                total = self.parallel(lambda network: objective.loss(network, batch))
            else:
                total = self.module(lambda network: objective.score(network, batch))
        return total if len(self.workers.share(rows)) else total * 0

    def _worker_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return this worker's share, or else a stand-in row so that it can join the exchanges."""
        share = self.workers.share(rows)
        return share if len(share) else rows[:1]

    def _read_ahead(self, objective: Objective, micro_batches: Iterable[np.ndarray]) -> None:
        if expect := getattr(objective, "expect", None):
            expect(map(self._worker_rows, micro_batches), self.run.options.gpu_share)

    def _mixes_rows(self) -> bool:
        """Whether any worker finds that a row's loss depends on the other rows in its batch."""

        def losses(network: nn.Module, rows: np.ndarray) -> Tensor:
            return self.objective.loss(network, self.objective.batch(rows, Noise()))

        network = self.network.to(self.run.device)
        return bool(self.workers.sum(mixes_rows(network, losses, self.objective.training_rows)))


def _seed_torch(seed: int, device: str) -> None:
    # torch.manual_seed would also queue a call, with a stack trace, for every absent backend.
    torch.default_generator.manual_seed(seed)
    if device != "cpu":
        torch.cuda.manual_seed(seed)
