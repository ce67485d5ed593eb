"""Live learning curves for TensorBoard, MLflow and Weights & Biases, by Ray Tune's callbacks.

Each trained stage is one of their runs. Tune's own trials would not do: a stage that cells share
is in none of them, and a cell's trial holds several.
"""

import importlib.util
import secrets
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vqalab.cluster.connection import environment
from vqalab.errors import InputError
from vqalab.store.progress import statuses
from vqalab.store.stage import Stage
from vqalab.study.document import plain
from vqalab.study.plan import Plan
from vqalab.study.schema import Trackers

_POLL_SECONDS = 2


def require_trackers(trackers: Trackers) -> None:
    for name in ("mlflow", "wandb"):
        if getattr(trackers, name) and not importlib.util.find_spec(name):
            raise InputError(f"track.{name} needs the package {name}; install it")


@contextmanager
def tracking(plan: Plan, say: Callable[[str], None]) -> Iterator[None]:
    trackers = plan.study.schema.track
    if trackers == Trackers():
        yield
        return
    with ExitStack() as stack:
        stack.enter_context(environment({"MLFLOW_DISABLE_TELEMETRY": "true"}))
        folder = trackers.tensorboard or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        tracker, has_ended = _Tracker(plan, folder / plan.study.name, say), threading.Event()

        def follow() -> None:
            while not has_ended.wait(_POLL_SECONDS):
                tracker.update()

        (thread := threading.Thread(target=follow, daemon=True)).start()
        try:
            yield
        finally:
            has_ended.set()
            thread.join()
            tracker.close()


@dataclass(eq=False)
class _Trial:
    """As much of Tune's `Trial` as its loggers use."""

    name: str
    local_path: str
    experiment_dir_name: str
    config: dict[str, Any]
    trial_id: str = field(default_factory=lambda: secrets.token_hex(6))
    epochs_sent: int = 0

    def __str__(self) -> str:
        return self.name

    @property
    def evaluated_params(self) -> dict[str, Any]:
        return self.config

    def init_local_path(self) -> None:
        Path(self.local_path).mkdir(parents=True, exist_ok=True)


class _Tracker:
    def __init__(self, plan: Plan, folder: Path, say: Callable[[str], None]) -> None:
        self._plan, self._state, self._folder, self._say = plan, plan.state, folder, say
        self._callbacks = _callbacks(plan.study.schema.track, plan.study.name)
        self._open: dict[str, _Trial] = {}
        self._ended: set[str] = set()

    def update(self) -> None:
        state = self._state
        for key, status in statuses(state.cache.workspace):
            if status.curve and key not in self._ended:
                self._send(state.requested[key], status.curve)
        for key in {*state.computed, *state.errors} - self._ended:
            stage = state.requested[key]
            if stage.kind == "training" and key in state.computed:
                with suppress(OSError):  # a search may have let it go
                    self._send(stage, stage.open(state.cache.workspace).facts.get("curve", ()))
            self._end(key, failed=key not in state.computed)

    def close(self) -> None:
        self.update()
        for key in list(self._open):
            self._end(key, failed=True)
        self._call("on_experiment_end", [])

    def _send(self, stage: Stage, curve: list[dict[str, Any]]) -> None:
        if curve and stage.key not in self._open:
            self._open[stage.key] = self._trial(stage)
            self._call("log_trial_start", self._open[stage.key])
        for point in curve[self._open[stage.key].epochs_sent :] if curve else ():
            trial, epoch = self._open[stage.key], point["epoch"]
            result = {"training_iteration": epoch, "loss": point["loss"], "score": point["score"]}
            self._call("log_trial_result", epoch, trial, result)
            trial.epochs_sent = epoch

    def _end(self, key: str, *, failed: bool) -> None:
        if trial := self._open.pop(key, None):
            self._call("log_trial_end", trial, failed)
        if not failed:  # a failed stage may be tried again
            self._ended.add(key)

    def _trial(self, stage: Stage) -> _Trial:
        plan, cells = self._plan, self._plan.single_model_work()
        cell = next(
            (c for c in cells if any(s.key == stage.key for s in c.model.trained.values())), None
        )
        variant, point = (
            (cell.model.row.variant, plain(cell.model.row.point)) if cell else ("search", {})
        )
        name = f"{variant}-{stage.title}-seed{stage.seed}-{stage.key[:6]}"
        config = {"variant": variant, "stage": stage.title, "seed": stage.seed} | point
        config |= dict(stage.arguments.get("settings", ()))
        trial = _Trial(name, str(self._folder / name), plan.study.name, config)
        trial.init_local_path()
        return trial

    def _call(self, method: str, *arguments: Any) -> None:
        for callback in list(self._callbacks):
            try:
                getattr(callback, method)(*arguments)
            except Exception as error:  # a tracker's trouble must not end the training
                self._say(f"{type(callback).__name__} failed, and gets no more curves: {error}")
                self._callbacks.remove(callback)


def _callbacks(trackers: Trackers, study: str) -> list[Any]:
    callbacks: list[Any] = []
    try:
        if trackers.tensorboard:
            from ray.tune.logger import TBXLoggerCallback

            callbacks.append(TBXLoggerCallback())
        if trackers.mlflow:
            from ray.air.integrations.mlflow import MLflowLoggerCallback

            callbacks.append(MLflowLoggerCallback(trackers.mlflow, experiment_name=study))
        if trackers.wandb:
            from ray.air.integrations.wandb import WandbLoggerCallback

            callbacks.append(WandbLoggerCallback(trackers.wandb))
        for callback in callbacks:
            callback.setup()
    except Exception as error:  # each library has its own kinds
        raise InputError(f"track: {str(error).strip().splitlines()[0]}") from None
    return callbacks
