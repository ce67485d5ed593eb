"""The training loop of every model, on one worker or several."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from torch import nn

from vqalab.devices.allocator import keeping_freed_memory
from vqalab.errors import PermanentError
from vqalab.store.progress import StoppedError
from vqalab.store.work_item import StageRun
from vqalab.training.batching import batches, shuffle_rows
from vqalab.training.checkpoint import Checkpointer
from vqalab.training.objective import Objective
from vqalab.training.settings import TrainSettings
from vqalab.training.state import TrainingState
from vqalab.training.steps import StepRunner
from vqalab.training.weights import are_finite, assign, gathered, learned, local_copies

WEIGHTS = "weights.safetensors"
# Reporting progress makes workers wait for each other and for their GPUs, so it is done only every
# so many steps. A pretrained network is slow, so its interval is counted in forward passes.
_STEPS_PER_REPORT = {"cpu": 20, "cuda": 100}
_PRETRAINED_PASSES_PER_REPORT = {"cpu": 1, "cuda": 10}
_WHOLE_BATCHES_NOTE = (
    "its network mixes the questions of a batch, as BatchNorm does, so batches stayed whole and "
    "resources.workers and gradient_accumulation gained nothing"
)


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
    held_out = next((objective for objective in validation if len(objective.validation_rows)), None)
    with trainer.checkpointer:
        notes = trainer.train(held_out)
    trainer.save_best_weights()
    state, workers = trainer.state, trainer.workers
    if trainer.steps.keeps_batches_whole:
        notes.insert(0, _WHOLE_BATCHES_NOTE)
    if overflows := sum(epoch.get("overflows", 0) for epoch in state.curve):
        notes.append(f"float16 overflowed in batches with {overflows:,} rows, which were skipped")
    return {
        "best_epoch": state.best_epoch,
        "curve": state.curve,
        "workers": workers.count,
        "notes": notes,
    }


class _Trainer:
    """Takes one worker through the epochs, keeping the best one and saving checkpoints."""

    def __init__(
        self,
        run: StageRun,
        settings: TrainSettings,
        network: nn.Module,
        blocks: Sequence[nn.Module],
        train: Objective,
    ) -> None:
        self.run, self.settings, self.objective = run, settings, train
        self.steps = steps = StepRunner(run, settings, network, blocks, train)
        self.workers, self.is_pretrained = steps.workers, bool(blocks)
        self.epochs = (run.budget or settings.epochs) if steps.per_epoch else 0
        self.state = TrainingState(learned(network, pretrained=bool(blocks)), steps.optimizer)
        self.checkpointer = Checkpointer(run.checkpoint, self.workers, is_sharded=steps.is_sharded)
        self.saved_at = time.monotonic()

    def train(self, held_out: Objective | None) -> list[str]:
        """Train from the checkpoint on, if there is one. Return notes on what went wrong."""
        run, state, workers = self.run, self.state, self.workers
        self.checkpointer.restore(state, last_step=self.epochs * self.steps.per_epoch)
        if workers.sum(state.step) != state.step * workers.count:
            raise RuntimeError("the workers found different checkpoints")
        for epoch in range(len(state.curve) + 1, self.epochs + 1):
            if held_out and self._has_stopped_improving:
                # A search's next rung then finds that there is nothing more to train.
                self.report_and_save(force_checkpoint=run.budget is not None)
                break
            with keeping_freed_memory(run.device):
                loss, overflows = self.train_epoch(epoch)
                score = self.steps.validate(held_out) if held_out else 0.0
            if workers.sum(not (math.isfinite(loss + score) and are_finite(state.weights))):
                if not state.curve:
                    advice = "try a lower train.lr"
                    raise PermanentError(f"the loss became NaN in the first epoch; {advice}")
                return [f"the loss became NaN in epoch {epoch}, so an earlier epoch was kept"]
            if not state.curve or score >= state.curve[state.best_epoch - 1]["score"]:
                state.best_epoch = epoch
                if self.checkpointer.has_part_to_save:
                    state.best_weights = local_copies(state.weights)
            state.curve.append({"epoch": epoch, "loss": loss, "score": score})
            if overflows:
                state.curve[-1]["overflows"] = overflows
            run.progress.report_epoch(state.curve[-1])
            self.report_and_save(force_checkpoint=epoch == run.budget)
        return [] if self.epochs else ["train has no question for it, so it is untrained"]

    def train_epoch(self, epoch: int) -> tuple[float, int]:
        """Train on what is left of an epoch, counted from 1.

        Returns:
            The epoch's mean loss, and the number of rows that float16's overflows left out of it.
        """
        state, steps, rows = self.state, self.steps, self.objective.training_rows
        rng = np.random.default_rng([self.run.seed, epoch])
        order = shuffle_rows(rows, self.objective.images, self.settings.questions_per_image, rng)
        remaining = batches(order, steps.batch_size)[state.step - (epoch - 1) * steps.per_epoch :]
        # These are summed on the device, so that no step waits for the one before.
        loss = torch.zeros((), dtype=torch.float64, device=self.run.device)
        overflows = torch.zeros_like(loss)
        for index, batch in enumerate(remaining):
            batch_loss = steps.train(batch, state.step)
            state.step += 1
            if self.settings.precision == "float16":  # The loss scaler skips such a step.
                has_overflowed = ~batch_loss.isfinite()
                overflows += has_overflowed * len(self.workers.share(batch))
                batch_loss = batch_loss.masked_fill(has_overflowed, 0)
            loss += batch_loss
            if index == 0:  # Only now is it known how much of the GPU the network leaves free.
                steps.read_ahead(self.objective, remaining[1:])
            ends_epoch = batch is remaining[-1]
            if ends_epoch or state.step % self._steps_per_report == 0:
                state.epoch_loss += self.workers.sum(loss.item())
                state.epoch_overflows += int(self.workers.sum(overflows.item()))
                loss.zero_()
                overflows.zero_()
                if not ends_epoch:
                    self.report_and_save()
        total, skipped = state.epoch_loss, state.epoch_overflows
        state.epoch_loss, state.epoch_overflows = 0.0, 0
        has_diverged = skipped > len(rows) / 2
        return math.nan if has_diverged else total / (len(rows) - skipped), skipped

    def report_and_save(self, *, force_checkpoint: bool = False) -> None:
        """Report progress, save a checkpoint if one is due, and stop if the command asks."""
        run, is_first = self.run, self.workers.rank == 0
        status = f"epoch {self.state.step / self.steps.per_epoch:.2f}/{self.epochs}"
        must_stop = self.workers.sum(is_first and run.progress.report(status))
        is_overdue = time.monotonic() - self.saved_at >= run.options.checkpoint_seconds
        self.checkpointer.commit_if_written()
        if must_stop or force_checkpoint or self.workers.sum(is_first and is_overdue):
            self.checkpointer.save(self.state)
            self.saved_at = time.monotonic()
        if must_stop:
            self.checkpointer.commit()
            raise StoppedError

    def save_best_weights(self) -> None:
        """Write the best epoch's weights to the first worker's output."""
        state, is_first = self.state, self.workers.rank == 0
        weights = state.best_weights
        if self.steps.is_sharded or not state.best_epoch:
            if weights:
                assign(state.weights, weights)
            weights = gathered(state.weights, keep=is_first)
        if is_first:
            save_file(weights, self.run.output / WEIGHTS)

    @property
    def _has_stopped_improving(self) -> bool:
        """Whether `patience` epochs have followed the first with the best score."""
        scores, patience = [epoch["score"] for epoch in self.state.curve], self.settings.patience
        return bool(patience and scores and scores.index(max(scores)) < len(scores) - patience)

    @property
    def _steps_per_report(self) -> int:
        device = torch.device(self.run.device).type
        if not self.is_pretrained:
            return _STEPS_PER_REPORT[device]
        accumulation = self.run.options.gradient_accumulation
        return math.ceil(_PRETRAINED_PASSES_PER_REPORT[device] / accumulation)
