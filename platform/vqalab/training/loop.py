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
from vqalab.training.batching import batches, by_image, shuffled
from vqalab.training.checkpoint import State
from vqalab.training.dropout import MaskPool, Noise
from vqalab.training.optimizer import Optimizer
from vqalab.training.parallel import Parallel
from vqalab.training.settings import TrainSettings
from vqalab.training.weights import are_finite, gathered, learned
from vqalab.training.whole_batches import mixes_rows
from vqalab.training.workers import Workers

WEIGHTS = "weights.safetensors"
# Steps between looks at the clock, for which workers wait for each other and for their GPUs.
_CLOCK_STEPS = 20
_PRETRAINED_CLOCK_PASSES = {"cpu": 1, "cuda": 5}
_WHOLE_BATCHES = (
    "its network mixes the questions of a batch, as BatchNorm does, so batches stayed whole and "
    "resources.workers and gradient_accumulation gained nothing"
)


class Objective(Protocol):
    """What a network should do on one part of the data.

    It may also have `expect(upcoming, gpu_share)`, which is told the rows of each pass's batches.
    """

    @property
    def training_rows(self) -> np.ndarray: ...

    @property
    def validation_rows(self) -> np.ndarray: ...

    @property
    def images(self) -> np.ndarray | None:
        """Each row's image number, if the network looks at images."""

    def batch(self, rows: np.ndarray, noise: Noise) -> Any: ...

    def loss(self, network: Any, batch: Any) -> Tensor:
        """One value for each row."""

    def score(self, network: Any, batch: Any) -> Tensor:
        """One value for each row, such as its credit; the epoch with the highest mean is kept."""


def fit(
    run: StageRun,
    settings: TrainSettings,
    build: Callable[[], nn.Module],
    train: Objective,
    validation: Sequence[Objective],
    blocks: Callable[[Any], Sequence[nn.Module]] | None = None,
) -> dict[str, Any]:
    """Train `build()` and save its best epoch's weights.

    The first of `validation` that has any rows chooses the epoch; with none, the last is kept.
    All randomness is a function of the seed and the step, so a resumed run continues exactly.
    A pretrained network names its `blocks`, and only the weights that it trains are saved.
    """
    torch.manual_seed(run.seed)
    network = build()
    trainer = _Trainer(run, settings, network, blocks(network) if blocks else (), train)
    state = trainer.state
    judge = next((objective for objective in validation if len(objective.validation_rows)), None)
    epochs = (run.budget or settings.epochs) if trainer.steps_per_epoch else 0
    state.restore(run.checkpoint, last_step=epochs * trainer.steps_per_epoch)
    if trainer.workers.total(state.step) != state.step * trainer.workers.count:
        raise RuntimeError("the workers found different checkpoints")

    notes = [_WHOLE_BATCHES] if trainer.keeps_batches_whole else []
    for epoch in range(len(state.curve) + 1, epochs + 1):
        with keeping_freed_memory(run.device):
            loss = trainer.train_epoch(epoch)
            score = trainer.validate(judge) if judge else 0.0
        if trainer.workers.total(not (math.isfinite(loss + score) and are_finite(state.weights))):
            if not state.curve:
                raise PermanentError("the loss became NaN in the first epoch; try a lower train.lr")
            notes.append(f"the loss became NaN in epoch {epoch}, so an earlier epoch was kept")
            break
        if not state.curve or score >= state.curve[state.best_epoch - 1]["score"]:
            state.best_epoch, state.best_weights = epoch, gathered(state.weights)
        state.curve.append({"epoch": epoch, "loss": loss, "score": score})
        trainer.tick(force_checkpoint=epoch == run.budget)

    if not epochs:
        notes.append("train has no question for it, so it is untrained")
    save_file(state.best_weights or gathered(state.weights), run.output / WEIGHTS)
    return {
        "best_epoch": state.best_epoch,
        "curve": state.curve,
        "workers": trainer.workers.count,
        "notes": notes,
    }


class _Total(nn.Module):
    """Puts a whole loss or score inside one `forward`, which data parallelism needs."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, measure: Callable[[nn.Module], Tensor]) -> Tensor:
        values = measure(self.network)
        return (values.float() if self.network.training else values.double()).sum()


class _Trainer:
    def __init__(
        self,
        run: StageRun,
        settings: TrainSettings,
        network: nn.Module,
        blocks: Sequence[nn.Module],
        train: Objective,
    ) -> None:
        self.run, self.settings, self.objective = run, settings, train
        self.workers = Workers.current(run.device)
        assert settings.batch_size, "planning turns `auto` into a number"
        self.batch_size = settings.batch_size
        self.steps_per_epoch = math.ceil(len(train.training_rows) / self.batch_size)
        pieces = run.options.gradient_accumulation
        self.keeps_batches_whole = (
            pieces * self.workers.count > 1 and not blocks and self._mixes_rows(network)
        )
        if self.keeps_batches_whole:  # every worker then trains the same model on its own
            pieces, self.workers = 1, Workers(0, 1, run.device)
        self.piece_size = math.ceil(self.batch_size / pieces)
        self.network, self.total = network, _Total(network)
        self.parallel = Parallel(self.total, blocks, self.workers, run.options)
        total_steps = settings.epochs * self.steps_per_epoch
        self.state = State(
            learned(network, pretrained=bool(blocks)),
            Optimizer(network, settings, total_steps, run.device),
        )
        self.masks = MaskPool(settings.dropout, run.seed)
        passes = _PRETRAINED_CLOCK_PASSES[torch.device(run.device).type]
        pretrained_steps = math.ceil(passes / run.options.gradient_accumulation)
        self.clock_steps = pretrained_steps if blocks else _CLOCK_STEPS
        self.saved_at = time.monotonic()

    def _mixes_rows(self, network: nn.Module) -> bool:
        def losses(copy: nn.Module, rows: np.ndarray) -> Tensor:
            return self.objective.loss(copy, self.objective.batch(rows, Noise()))

        network.to(self.run.device)
        return bool(self.workers.total(mixes_rows(network, losses, self.objective.training_rows)))

    def train_epoch(self, epoch: int) -> float:
        state, settings = self.state, self.settings
        rng = np.random.default_rng([self.run.seed, epoch])
        rows = self.objective.training_rows
        order = shuffled(rows, self.objective.images, settings.questions_per_image, rng)
        done = state.step - (epoch - 1) * self.steps_per_epoch
        # Summed on the device, so that no step waits for the one before.
        unsaved_loss = torch.zeros((), dtype=torch.float64, device=self.run.device)
        self.network.train()
        left = batches(order, self.batch_size)[done:]
        self._announce(
            self.objective, (own for batch in left for own in batches(batch, self.piece_size))
        )
        for batch in left:
            unsaved_loss += self._step(batch)
            if state.step % self.clock_steps == 0 or state.step % self.steps_per_epoch == 0:
                state.epoch_loss += self.workers.total(unsaved_loss.item())
                unsaved_loss.zero_()
                if state.step % self.steps_per_epoch:
                    self.tick()
        loss, state.epoch_loss = state.epoch_loss / len(rows), 0.0
        return loss

    def _step(self, batch: np.ndarray) -> Tensor:
        state, workers = self.state, self.workers
        seed = derive_seed(self.run.seed, state.step)
        _seed_torch(seed + workers.rank, self.run.device)
        noise, objective = Noise(self.masks, seed), self.objective
        pieces, losses = batches(batch, self.piece_size), []
        for piece in pieces:
            with self.parallel.accumulating(is_last=piece is pieces[-1]):
                loss = self._share_of(self.parallel.module, objective.loss, objective, piece, noise)
                # Workers' gradients are averaged; this gives that of the whole batch's mean.
                state.optimizer.accumulate(loss * (workers.count / len(batch)))
            losses.append(loss.detach())
        state.optimizer.step(state.step)
        state.step += 1
        return sum(losses[1:], losses[0])

    def validate(self, objective: Objective) -> float:
        self.network.eval()
        rows = by_image(objective.validation_rows, objective.images)
        self._announce(objective, pieces := batches(rows, self.piece_size))
        with torch.no_grad():
            sums = [
                self._share_of(self.total, objective.score, objective, own, Noise())
                for own in pieces
            ]
        total = sum(torch.stack(sums).tolist())
        # Rounding keeps the order of summation from breaking a tie between epochs.
        return round(100 * self.workers.total(total) / len(rows), 6)

    def _announce(self, objective: Objective, pieces: Iterable[np.ndarray]) -> None:
        if expect := getattr(objective, "expect", None):
            expect(map(self._rows_of, pieces), self.run.options.gpu_share)

    def _rows_of(self, piece: np.ndarray) -> np.ndarray:
        """A worker without a share still needs a row, to join the exchanges."""
        return share if len(share := self.workers.share(piece)) else piece[:1]

    def _share_of(
        self,
        total: nn.Module,
        measure: Callable[[Any, Any], Tensor],
        objective: Objective,
        rows: np.ndarray,
        noise: Noise,
    ) -> Tensor:
        """The sum over this worker's share of `rows`."""
        with autocast(self.run.device, self.settings.precision):
            batch = objective.batch(self._rows_of(rows), noise)
            result = total(lambda network: measure(network, batch))
        return result if len(self.workers.share(rows)) else result * 0

    def tick(self, *, force_checkpoint: bool = False) -> None:
        """Show progress, save a checkpoint if one is due, and stop if the run asks."""
        run, state, is_first = self.run, self.state, self.workers.rank == 0
        status = (
            f"epoch {state.step / self.steps_per_epoch:.2f}/{run.budget or self.settings.epochs}"
        )
        stops = self.workers.total(is_first and run.progress.report(status, state.curve))
        waited = time.monotonic() - self.saved_at
        is_due = is_first and (
            stops or force_checkpoint or waited >= run.options.checkpoint_seconds
        )
        if self.workers.total(is_due) if self.parallel.is_sharded else is_due:
            state.save(run.checkpoint, write=is_first)
            self.saved_at = time.monotonic()
        if stops:
            raise StoppedError


def _seed_torch(seed: int, device: str) -> None:
    # torch.manual_seed would also queue a call, with a stack trace, for every absent backend.
    torch.default_generator.manual_seed(seed)
    if device != "cpu":
        torch.cuda.manual_seed(seed)
