"""Sending trials to TensorBoard, MLflow and Weights & Biases, through Ray Tune's callbacks."""

import importlib.util
from collections.abc import Callable
from typing import Any

from vqalab.cluster import ray_internals
from vqalab.errors import InputError
from vqalab.study.schema import Trackers
from vqalab.study.study import Study


def require_trackers(trackers: Trackers) -> None:
    for name in ("mlflow", "wandb"):
        if getattr(trackers, name) and not importlib.util.find_spec(name):
            raise InputError(f"track.{name} needs the package {name}; install it")


def tracker_callbacks(study: Study, say: Callable[[str], None]) -> list[Any]:
    """Return a callback for each tracker that the study names."""
    trackers, callbacks = study.schema.track, []
    try:
        if trackers.tensorboard:
            callbacks.append(ray_internals.tensorboard_callback(trackers.tensorboard / study.name))
        if trackers.mlflow:
            from ray.air.integrations.mlflow import MLflowLoggerCallback

            callbacks.append(MLflowLoggerCallback(trackers.mlflow, experiment_name=study.name))
        if trackers.wandb:
            from ray.air.integrations.wandb import WandbLoggerCallback

            callbacks.append(WandbLoggerCallback(trackers.wandb, group=study.name))
        for callback in callbacks:
            callback.setup()
    except Exception as error:  # each library has its own kinds
        raise InputError(f"track: {str(error).strip().splitlines()[0]}") from None
    return [_guarded(callback, say) for callback in callbacks]


def _guarded(tracker: Any, say: Callable[[str], None]) -> Any:
    """Wrap a tracker's callback, so that its failure ends only the tracking and not the run."""
    from ray.tune.logger import LoggerCallback

    class Guarded(LoggerCallback):
        has_failed = False

        def log_trial_start(self, trial: Any) -> None:
            self._forward(trial, tracker.log_trial_start, trial)

        def log_trial_result(self, iteration: int, trial: Any, result: Any) -> None:
            self._forward(trial, tracker.log_trial_result, iteration, trial, result)

        def log_trial_end(self, trial: Any, failed: bool = False) -> None:
            self._forward(trial, tracker.log_trial_end, trial, failed)

        def on_experiment_end(self, trials: list[Any], **info: Any) -> None:
            self._forward(None, tracker.on_experiment_end, trials)

        def __reduce__(self) -> Any:
            return LoggerCallback, ()  # Tune pickles its callbacks, but a connection cannot be.

        def _forward(self, trial: Any, method: Callable[..., None], *arguments: Any) -> None:
            # The run that computed a cached cell has already sent it.
            if self.has_failed or (trial and trial.config["cached"]):
                return
            try:
                method(*arguments)
            except Exception as error:
                say(f"{type(tracker).__name__} failed, and gets no more curves: {error}")
                self.has_failed = True

    return Guarded()
