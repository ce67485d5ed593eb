"""The driver's record of the Tune trials: one for each cell, and each rung of a search's trial."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from vqalab.store.stage import Stage
from vqalab.study.cells import Cell
from vqalab.study.document import plain
from vqalab.study.plan import Plan, Work
from vqalab.study.search import TrialRun


@dataclass(eq=False)
class TrialRecord:
    work: Cell | TrialRun
    id: str | None = None
    """Tune's id, while Tune runs the trial."""
    orders: set[int] = field(default_factory=set)
    """The numbers of the training orders that it is carrying out."""
    is_over: bool = False
    """Whether its cell has finished or failed. Its last result then waits only for `orders`."""

    def name_of(self, stage: Stage) -> str:
        """Return what the trial's model calls a training stage."""
        names = {trained.key: name for name, trained in self.work.model.trained.items()}
        return names.get(stage.key, stage.title)


class Trials:
    """Opens a trial when its cell has something to train, or else when the cell has ended."""

    def __init__(self, plan: Plan, mailbox: Any, limit: int) -> None:
        """At most `limit` trials that train are open at once, since each is a process."""
        self._state, self._mailbox, self.limit = plan.state, mailbox, limit
        self._open: dict[Work, TrialRecord] = {}
        self._to_train: deque[TrialRecord] = deque()
        self._to_report: deque[TrialRecord] = deque()
        self.running: dict[str, TrialRecord] = {}

    @property
    def has_unstarted(self) -> bool:
        return bool(self._to_train or self._to_report)

    def trainer_among(self, users: Iterable[Work]) -> TrialRecord | None:
        """Return a trial of one of `users`, opening one if none has any and there is room."""
        cells = [work for work in users if isinstance(work, Cell | TrialRun)]
        trial = next((self._open[work] for work in cells if work in self._open), None)
        if trial is None and len(self._open) < self.limit:
            self._open[cells[0]] = trial = TrialRecord(cells[0])
            self._to_train.append(trial)
        return trial

    def start_next(self, trial_id: str) -> dict[str, Any] | None:
        """Give the next trial Tune's id and return its config, or None if none should start."""
        if self._to_train:
            trial = self._to_train.popleft()
        elif self._to_report and not any(trial.is_over for trial in self.running.values()):
            trial = self._to_report.popleft()  # One after another, they reuse a single process.
        else:
            return None
        self.running[trial_id], trial.id = trial, trial_id
        self.conclude(trial)
        return self._config(trial)

    def end(self, work: Cell | TrialRun) -> None:
        """Note that `work` has finished or failed. If it trained nothing, it gets a trial now."""
        if not (trial := self._open.get(work)):
            self._to_report.append(trial := TrialRecord(work))
        trial.is_over = True
        self.conclude(trial)

    def end_open(self) -> None:
        """End the trials whose cells this run will not finish."""
        for trial in [trial for trial in self._open.values() if not trial.is_over]:
            self.end(trial.work)

    def conclude(self, trial: TrialRecord) -> None:
        """Send a trial its last result, if nothing else is left for it to do."""
        if trial.is_over and trial.id and not trial.orders:
            self._open.pop(trial.work, None)
            self._mailbox.send.remote(trial.id, self._last_result(trial.work) | {"done": True})

    def remove(self, trial_id: str) -> TrialRecord:
        """Forget a trial that Tune has ended."""
        self._mailbox.close.remote(trial_id)
        trial = self.running.pop(trial_id)
        trial.id = None
        if self._open.get(trial.work) is trial:  # Its process kept dying.
            del self._open[trial.work]
        return trial

    def _config(self, trial: TrialRecord) -> dict[str, Any]:
        work, model, state = trial.work, trial.work.model, self._state
        config = {"variant": model.row.variant, "seed": model.seed, "split_seed": model.split_seed}
        if isinstance(work, Cell):
            searched = work.search_values
        else:
            searched = {"trial": work.trial.number, "rung": work.rung, **work.trial.values}
        is_stored = trial.is_over and not state.cache.missing(work.goals)
        is_cached = is_stored and state.computed.isdisjoint(goal.key for goal in work.goals)
        return plain({**config, **model.row.point, **searched, "cached": is_cached})

    def _last_result(self, work: Cell | TrialRun) -> dict[str, Any]:
        state, result = self._state, dict[str, Any]()
        if failed := state.first_failure(work.goals):
            return {"failure": f"stage {failed.title}: {state.error(failed)}"}
        if state.cache.missing(work.goals):
            return {"failure": "resources.max_hours ended the run first"}
        for scored in work.scored:
            prefix = scored.name
            if len(work.model.data.datasets) > 1:
                prefix = f"{scored.dataset.settings.label}/{prefix}"
            metrics = state.cache.artefact(scored.score).facts["metrics"]
            result |= {f"{prefix}/{name}": value for name, value in metrics.items()}
        return result
