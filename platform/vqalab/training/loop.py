"""The training loop of every model, on one worker or several."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from vqalab.errors import DeadEndError
from vqalab.precision import autocast
from vqalab.store.job import Run
from vqalab.store.keys import derive_seed
from vqalab.training.batching import batches, by_image, shuffled
from vqalab.training.checkpoint import State
from vqalab.training.dropout import MaskPool, Noise
from vqalab.training.optimizer import Optimizer
from vqalab.training.settings import TrainSettings
from vqalab.training.workers import Workers

WEIGHTS = "weights.safetensors"
# Steps between looks at the clock, which workers must take together.
_CLOCK_STEPS = 20


class Objective(Protocol):
    """What a network should do on one part of the data."""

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
        """One value from 0 to 1 for each row; the epoch with the highest mean is kept."""


def fit(
    run: Run,
    settings: TrainSettings,
    build: Callable[[], nn.Module],
    train: Objective,
    validation: Sequence[Objective],
) -> dict[str, Any]:
    """Train `build()` and save its best epoch's weights.

    The first of `validation` that has any rows chooses the epoch; with none, the last is kept.
    All randomness is a function of the seed and the step, so a resumed run continues exactly.
    """
    torch.manual_seed(run.seed)
    trainer = _Trainer(run, settings, build().to(run.device), train)
    state = trainer.state
    judge = next((objective for objective in validation if len(objective.validation_rows)), None)
    epochs = (run.budget or settings.epochs) if trainer.steps_per_epoch else 0
    state.restore(run.checkpoint, last_step=epochs * trainer.steps_per_epoch)
    if trainer.workers.total(state.step) != state.step * trainer.workers.count:
        raise RuntimeError("the workers found different checkpoints")

    notes = []
    for epoch in range(len(state.curve) + 1, epochs + 1):
        loss = trainer.train_epoch(epoch)
        score = trainer.validate(judge) if judge else 0.0
        if not (math.isfinite(loss + score) and _is_finite(state.network)):
            if not state.curve:
                raise DeadEndError("the loss became NaN in the first epoch; try a lower train.lr")
            notes.append(f"the loss became NaN in epoch {epoch}, so an earlier epoch was kept")
            break
        if not state.curve or score >= state.curve[state.best_epoch - 1]["score"]:
            state.best_epoch, state.best_weights = epoch, _copied_weights(state.network)
        state.curve.append({"epoch": epoch, "loss": loss, "score": score})
        trainer.tick(force_checkpoint=epoch == run.budget)

    if not epochs:
        notes.append("train has no question for it, so it is untrained")
    save_file(state.best_weights or _copied_weights(state.network), run.output / WEIGHTS)
    return {
        "best_epoch": state.best_epoch,
        "curve": state.curve,
        "workers": trainer.workers.count,
        "notes": notes,
    }


class _Loss(nn.Module):
    """Puts the whole loss inside one `forward`, which DistributedDataParallel needs."""

    def __init__(self, network: nn.Module, objective: Objective) -> None:
        super().__init__()
        self.network, self.objective = network, objective

    def forward(self, rows: np.ndarray, noise: Noise) -> Tensor:
        return self.objective.loss(self.network, self.objective.batch(rows, noise)).float().sum()


class _Trainer:
    def __init__(
        self, run: Run, settings: TrainSettings, network: nn.Module, train: Objective
    ) -> None:
        self.run, self.settings, self.objective = run, settings, train
        self.workers = Workers.current(run.device)
        self.steps_per_epoch = math.ceil(len(train.training_rows) / settings.batch_size)
        total_steps = settings.epochs * self.steps_per_epoch
        self.state = State(network, Optimizer(network, settings, total_steps, run.device))
        self.masks = MaskPool(settings.dropout, run.seed)
        self.loss: nn.Module = _Loss(network, train)
        if self.workers.count > 1:
            self.loss = DistributedDataParallel(self.loss)
        self.saved_at = time.monotonic()

    def train_epoch(self, epoch: int) -> float:
        state, settings = self.state, self.settings
        rng = np.random.default_rng([self.run.seed, epoch])
        rows = self.objective.training_rows
        order = shuffled(rows, self.objective.images, settings.questions_per_image, rng)
        done = state.step - (epoch - 1) * self.steps_per_epoch
        # Summed on the device, so that no step waits for the one before.
        unsaved_loss = torch.zeros((), dtype=torch.float64, device=self.run.device)
        state.network.train()
        for batch in batches(order, settings.batch_size)[done:]:
            unsaved_loss += self._step(batch)
            if state.step % _CLOCK_STEPS == 0 or state.step % self.steps_per_epoch == 0:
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
        share = workers.share(batch)
        with autocast(self.run.device, self.settings.precision):
            # A worker left without rows must still join the exchange of gradients.
            loss = self.loss(share if len(share) else batch[:1], Noise(self.masks, seed))
        loss = loss if len(share) else loss * 0
        # Workers' gradients are averaged, so this makes the step that of the whole batch's mean.
        state.optimizer.step(loss * (workers.count / len(batch)), state.step)
        state.step += 1
        return loss.detach()

    def validate(self, objective: Objective) -> float:
        network = self.state.network.eval()
        rows = by_image(objective.validation_rows, objective.images)
        total = 0.0
        with torch.no_grad(), autocast(self.run.device, self.settings.precision):
            for batch in batches(self.workers.share(rows), self.settings.batch_size):
                scores = objective.score(network, objective.batch(batch, Noise()))
                total += scores.double().sum().item()
        # Rounding keeps the order of summation from breaking a tie between epochs.
        return round(100 * self.workers.total(total) / len(rows), 6)

    def tick(self, *, force_checkpoint: bool = False) -> None:
        """Show progress, and save a checkpoint if one is due."""
        if self.workers.rank:
            return
        run, state = self.run, self.state
        epochs = run.budget or self.settings.epochs
        run.status.write_text(f"epoch {state.step / self.steps_per_epoch:.1f}/{epochs}")
        if force_checkpoint or time.monotonic() - self.saved_at >= run.checkpoint_seconds:
            state.save(run.checkpoint)
            self.saved_at = time.monotonic()


def _seed_torch(seed: int, device: str) -> None:
    # torch.manual_seed would also queue a call, with a stack trace, for every absent backend.
    torch.default_generator.manual_seed(seed)
    if device != "cpu":
        torch.cuda.manual_seed(seed)


def _is_finite(network: nn.Module) -> bool:
    return all(weight.isfinite().all() for weight in network.parameters())


def _copied_weights(network: nn.Module) -> dict[str, Tensor]:
    return {name: value.detach().cpu().clone() for name, value in network.state_dict().items()}
