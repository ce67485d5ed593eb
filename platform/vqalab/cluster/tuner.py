"""The Ray Tune experiment of one run."""

import logging
import shutil
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.logger import JsonLoggerCallback
from ray.tune.search import Searcher

from vqalab.cluster.connection import environment
from vqalab.cluster.dispatcher import RayDispatcher
from vqalab.cluster.executor import Executor
from vqalab.cluster.hardware import Allocation
from vqalab.cluster.tasks import RETRIES
from vqalab.cluster.trainable import CellTrial
from vqalab.cluster.trials import Trials
from vqalab.store.paths import RemotePath, StoragePath
from vqalab.study.plan import Plan

_FOLDER = "tune"
# Ray wants a trial to hold something. One that held a CPU could starve its own Train workers.
_NO_CPU = {"CPU": 0, "memory": 2**20}
_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",  # A rerun resumes from the workspace, not from Tune.
    "TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


class PlanSearcher(Searcher):
    """Suggests a cell, or a trial that Optuna has proposed, once it has something to train.

    Tune's `OptunaSearch` would suggest by whichever results have come in, so that the winner would
    depend on timing. The plan asks Optuna round by round instead.
    """

    def __init__(self, executor: Executor, dispatcher: RayDispatcher, trials: Trials) -> None:
        super().__init__()
        self.executor, self._dispatcher, self._trials = executor, dispatcher, trials

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its configuration.

    def suggest(self, trial_id: str) -> Any:
        trials, executor = self._trials, self.executor
        # Without a running trial, Tune would sleep for a second between its questions.
        while not (trials.has_unstarted or trials.running or executor.is_done):
            executor.step(timeout=0.1)
        if executor.is_done and not trials.has_unstarted:
            return Searcher.FINISHED
        return trials.start_next(trial_id)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        self._dispatcher.fail_orders(self._trials.remove(trial_id))

    def set_search_properties(self, metric: Any, mode: Any, config: Any, **spec: Any) -> bool:
        return True


def run_tuner(
    searcher: PlanSearcher,
    plan: Plan,
    mailbox: Any,
    allocation: Allocation,
    trackers: Sequence[tune.Callback],
) -> None:
    """Run trials until the plan is done, and leave Tune's record of them beside the report."""
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    resources = tune.PlacementGroupFactory([_NO_CPU | allocation.on_driver_node])
    scratch = plan.workspace.scratch.local.absolute()
    try:
        with environment(_SETTINGS), redirect_stdout(None):  # Tune always prints a banner.
            tune.Tuner(
                tune.with_resources(tune.with_parameters(CellTrial, mailbox=mailbox), resources),
                tune_config=tune.TuneConfig(
                    search_alg=searcher,
                    num_samples=-1,
                    max_concurrent_trials=allocation.trials_at_once + 1,  # One only reports.
                    reuse_actors=True,
                    trial_name_creator=_trial_name,
                    trial_dirname_creator=_trial_name,
                ),
                run_config=tune.RunConfig(
                    # Tune stages its files under this name, in a folder that all runs share.
                    name=plan.workspace.owner,
                    storage_path=str(scratch),
                    verbose=0,
                    callbacks=[_StepCallback(searcher.executor), JsonLoggerCallback(), *trackers],
                    failure_config=tune.FailureConfig(max_failures=RETRIES),
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                ),
            ).fit()
        _replace(plan.folder.report / _FOLDER, scratch / plan.workspace.owner)
    finally:
        shutil.rmtree(scratch / plan.workspace.owner, ignore_errors=True)


def _replace(folder: StoragePath, experiment: Path) -> None:
    """Put `experiment` in the place of the previous run's."""
    folder.remove()
    shutil.rmtree(folder.local, ignore_errors=True)
    folder.local.parent.mkdir(parents=True, exist_ok=True)
    with suppress(OSError):  # Another run of the same study has just put its own there.
        experiment.rename(folder.local)
    if isinstance(folder, RemotePath):
        folder.upload(folder.local)


class _StepCallback(tune.Callback):
    """Lets Tune's loop drive the executor."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def on_step_begin(self, iteration: int, trials: list[Any], **info: Any) -> None:
        self._executor.step()


def _trial_name(trial: Any) -> str:
    return f"{trial.config['variant']}-seed{trial.config['seed']}-{trial.trial_id}"
