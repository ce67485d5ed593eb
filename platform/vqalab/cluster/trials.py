"""Running each cell's own stages as a Ray Tune trial."""

import logging
import tempfile
from collections import deque
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

import ray
from ray import tune

from vqalab.cluster.connection import environment
from vqalab.cluster.hardware import Allocation
from vqalab.cluster.tasks import OnOutcomes, attempt, crash_message, failed, outcomes, submit
from vqalab.store.work_item import WorkItem

# Ray wants a trial to hold something. One that held a CPU could starve its own Train workers.
_NO_CPU = {"CPU": 0, "memory": 2**20}
_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",  # the workspace is what a rerun resumes from
    "TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


def run_trials(
    cells: Sequence[Sequence[WorkItem]],
    allocation: Allocation,
    on_outcomes: OnOutcomes,
) -> None:
    """Each of `cells` is a trial that runs its jobs in order, and stops at a failure."""
    resources: dict[str, Any] = (
        {"CPU": allocation.cpus}
        if allocation.trains_in_task
        else _NO_CPU | allocation.on_driver_node
    )
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    configs = deque(
        {"number": number, "work": ray.put((items, allocation))}
        for number, items in enumerate(cells)
    )
    # Tune prints its banner whatever the verbosity.
    with (
        tempfile.TemporaryDirectory() as storage,
        environment(_TUNE_SETTINGS),
        redirect_stdout(None),
    ):
        tune.Tuner(
            tune.with_resources(_CellTrial, tune.PlacementGroupFactory([resources])),
            # A grid search would copy the whole list for each of its trials.
            param_space={"cell": tune.sample_from(lambda _: configs.popleft())},
            tune_config=tune.TuneConfig(
                num_samples=len(cells),
                reuse_actors=True,
                max_concurrent_trials=allocation.slots,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="cells",
                storage_path=str(storage),
                verbose=0,
                callbacks=[_Reporter(cells, on_outcomes)],
                failure_config=tune.FailureConfig(max_failures=1),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()


class _CellTrial(tune.Trainable):
    """One step is one job."""

    def setup(self, config: dict[str, Any]) -> None:
        items, self._allocation = ray.get(config["cell"]["work"])
        self._items: list[WorkItem] = list(items)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Any]:
        item, allocation = self._items.pop(0), self._allocation
        trains_in_task = allocation.trains_in_task
        errors = (
            attempt(item, allocation)
            if trains_in_task
            else outcomes(submit(item, allocation), item)
        )
        goes_on = self._items and len(errors) == len(item.targets) and not any(errors.values())
        return {"errors": list(errors.items()), "done": not goes_on}


class _Reporter(tune.Callback):
    def __init__(self, cells: Sequence[Sequence[WorkItem]], on_outcomes: OnOutcomes) -> None:
        self._cells, self._on_outcomes = cells, on_outcomes

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its configuration, callbacks included

    def on_trial_result(
        self, iteration: int, trials: list[Any], trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        self._on_outcomes(dict(result["errors"]))

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        for item in self._cells[trial.config["cell"]["number"]]:
            if (left := item.remainder()).targets:
                cause = crash_message(item, trial.get_error() or "no reason given")
                self._on_outcomes(failed(left, cause))
                return
