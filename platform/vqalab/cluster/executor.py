"""Moving a plan forward, so that each stage starts as soon as its own inputs exist.

This module needs no Ray. Where the stages run is up to a `Dispatcher`.
"""

import math
import random
import time
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from typing import Protocol

from vqalab.cluster.graph import StageGraph
from vqalab.cluster.progress import Progress
from vqalab.store import leases
from vqalab.store.progress import ask_to_stop
from vqalab.store.stage import Stage
from vqalab.store.work_item import Outcomes
from vqalab.study.cells import Cell
from vqalab.study.plan import Plan, Work, seed_of
from vqalab.study.retention import Retention
from vqalab.study.same_subset import SameSubset
from vqalab.study.search import TrialRun

# Enough for the cells of a sweep to be decoded together, and few enough to choose among quickly.
_CELLS_AT_ONCE = 256
_MOST_REPEATS = 5


class Dispatcher(Protocol):
    """Computes the ready stages of a `StageGraph`."""

    @property
    def is_busy(self) -> bool: ...

    def dispatch(self) -> None:
        """Start as many ready stages as there is room for."""

    def collect(self, timeout: float) -> Iterable[tuple[Sequence[Stage], Outcomes]]:
        """Wait up to `timeout` seconds, and return the stages and outcomes of each ended item."""

    def report(self, work: Cell | TrialRun) -> None:
        """Pass on the result of a cell or a search's trial that has finished or failed."""

    def abandon_unfinished(self) -> None:
        """Let go of what it keeps for unfinished work, once nothing is running any more."""


class Executor:
    """Feeds a plan's work into a graph, and the results back. Call `step` until `is_done`."""

    def __init__(
        self,
        plan: Plan,
        graph: StageGraph,
        dispatcher: Dispatcher,
        retention: Retention,
        progress: Progress,
    ) -> None:
        self._plan, self._state, self._cache = plan, plan.state, plan.cache
        self._graph, self._dispatcher = graph, dispatcher
        self._retention, self._progress = retention, progress
        self._backlog: deque[Work] = deque()
        self._begun: set[Work] = set()
        """The work that has been in the graph. It does not go back to the backlog."""
        self._reported: set[Work] = set()
        self._left_to_others: list[Stage] = []
        self._next_look = 0.0
        self._times_finished = Counter[str]()
        self._stages_recorded = 0
        self._max_seconds = 3600 * (plan.study.schema.resources.max_hours or math.inf)
        self._is_out_of_time = False
        self._replan()

    @property
    def is_done(self) -> bool:
        has_work = (self._graph.pending or self._backlog) and not self._is_out_of_time
        return not (has_work or self._dispatcher.is_busy)

    def step(self, timeout: float = 0) -> None:
        """Take in what has ended within `timeout` seconds, and start what can follow."""
        ended: list[Work] = []
        for stages, outcomes in self._dispatcher.collect(timeout):
            for stage in stages:
                if stage.key in outcomes:
                    ended += self._record(stage, outcomes[stage.key])
                else:
                    self._left_to_others.append(stage)
        ended += self._look_at_other_runs() + self._take_from_backlog()
        if ended and (any(map(self._decides_more, ended)) or not self._graph.pending):
            self._replan()
        for work in ended:
            if not self._plan.is_runnable(work):
                self._report(work)
        if time.monotonic() - self._state.started_at < self._max_seconds:
            self._dispatcher.dispatch()
        elif self._is_out_of_time or not self.is_done:
            self._wind_down()

    def _wind_down(self) -> None:
        """Start nothing more, and have the running stages save their state and end."""
        if not self._is_out_of_time:
            self._is_out_of_time = True
            self._progress.say("resources.max_hours is up; running again goes on from here.")
            ask_to_stop(self._plan.workspace)
        self._dispatcher.abandon_unfinished()

    def _take_from_backlog(self) -> list[Work]:
        """Add waiting work to the graph. Return any that other work has finished or failed."""
        ended = []
        while self._backlog and len(self._graph.pending) < _CELLS_AT_ONCE:
            if self._plan.is_runnable(work := self._backlog.popleft()):
                self._graph.add(work)
                self._begun.add(work)
            else:
                ended.append(work)
        return ended

    def _record(self, stage: Stage, error: str | None) -> list[Work]:
        self._times_finished[stage.key] += 1
        if self._times_finished[stage.key] > _MOST_REPEATS:
            error = "its workers finish it, but the driver does not see the result"
        self._state.record(stage.key, error)
        if error is not None:  # A worker that died has left its claim.
            leases.release(self._plan.workspace, [stage.checkpoint_key])
        elif not self._cache.find(stage):  # A shared disk may be slow to show it.
            self._left_to_others.append(stage)
            return []
        self._progress.finished(stage.key)
        return self._graph.finish(stage.key, failed=error is not None)

    def _look_at_other_runs(self) -> list[Work]:
        """Take back the stages that another run had claimed, once it has let them go."""
        if not self._left_to_others or time.monotonic() < self._next_look:
            return []
        # Two runs that stepped back for each other must not meet again.
        self._next_look = time.monotonic() + 0.5 + random.random()
        claimed, ended = leases.claimed_by_others(self._plan.workspace), []
        for stage in [s for s in self._left_to_others if s.checkpoint_key not in claimed]:
            self._left_to_others.remove(stage)
            self._cache.refresh(stage)
            if self._cache.find(stage):
                self._progress.finished(stage.key)
                ended += self._graph.finish(stage.key, failed=bool(self._state.error(stage)))
            else:
                self._graph.put_back(stage)
        if self._left_to_others and not self._dispatcher.is_busy:
            self._progress.say("Waiting for stages that another run is computing.", once=True)
        return ended

    def _replan(self) -> None:
        """Let the plan declare what follows from the results so far, and queue that."""
        self._plan.advance()
        if len(self._state.requested) > self._stages_recorded or not self._graph.pending:
            self._stages_recorded = len(self._state.requested)
            self._retention.prune()
            self._retention.record()
            self._retention.record_sources()
            if leases.wait_for_gc(self._plan.workspace):
                self._cache.forget(only_missing=False)
            self._progress.update()
        runnable = dict.fromkeys(self._plan.runnable())
        self._backlog = deque(sorted((w for w in runnable if w not in self._begun), key=seed_of))
        for work in runnable:
            if work in self._begun:
                self._graph.add(work)
        for cell in self._plan.cells:  # With the cached ones, Tune's record is the whole table.
            if cell not in runnable and cell not in self._graph.pending:
                self._report(cell)

    def _report(self, work: Work) -> None:
        if work not in self._reported and not isinstance(work, SameSubset):
            self._reported.add(work)
            self._dispatcher.report(work)

    def _decides_more(self, work: Work) -> bool:
        """Whether the plan may grow from its result, as from a trial, a sweep or one more seed."""
        is_final = isinstance(work, Cell) and work.sweeper.is_decided
        return not is_final or self._plan.schedule is not None
