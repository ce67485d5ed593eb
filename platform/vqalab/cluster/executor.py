"""Running a plan on the connected Ray."""

import random
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack

import ray

from vqalab.cluster.hardware import Allocation
from vqalab.cluster.progress import Progress
from vqalab.cluster.recovery import Retries, watching_nodes
from vqalab.cluster.stopping import stopping_gently
from vqalab.cluster.tasks import Outcomes, run_graph
from vqalab.cluster.tracking import tracking
from vqalab.store import leases
from vqalab.store.stage import Stage
from vqalab.store.work_item import WorkItem, group_for_batching
from vqalab.study.plan import Plan, Work
from vqalab.study.retention import Retention

_LONGEST_WAIT_SECONDS = 60


def execute(plan: Plan, retention: Retention, allocation: Allocation, progress: Progress) -> None:
    """Run everything that is missing, a round of the searches at a time."""
    state, retries = plan.state, Retries(plan.state, progress)
    _send_user_code_along(plan)
    with ExitStack() as stack:
        stack.enter_context(tracking(plan, progress.say))
        stack.enter_context(stopping_gently(state, progress.say))
        stack.enter_context(watching_nodes(allocation, progress))
        while cells := plan.runnable():
            retention.record()
            retention.record_sources()
            if leases.wait_for_gc(state.cache.workspace):
                state.cache.forget(only_missing=False)
            progress.update()
            (wave := _Wave(plan, allocation, progress)).run(cells)
            retries.review(wave.finished, wave.failed)
            if not wave.failed and not wave.finished:
                _wait_for_others(plan, progress)
            state.cache.forget(only_missing=True)
            plan.advance()
            retention.prune()


def _wait_for_others(plan: Plan, progress: Progress) -> None:
    """All that this run could do next, another is computing."""
    workspace, deadline = plan.workspace, time.monotonic() + _LONGEST_WAIT_SECONDS
    time.sleep(random.random())  # two that stepped back for each other must not meet again
    if taken := leases.claimed_by_others(workspace):
        progress.say("Waiting for stages that another run is computing.", once=True)
        while taken <= leases.claimed_by_others(workspace) and time.monotonic() < deadline:
            time.sleep(1)


def _send_user_code_along(plan: Plan) -> None:
    """By value, workers run the very source that was hashed, and need no copy of its files."""
    for code in plan.study.reader.user_code.values():
        for name in code.modules.keys() & code.sources.keys():
            ray.cloudpickle.register_pickle_by_value(code.modules[name])


class _Wave:
    """Shared stages run first as tasks, so that no trial ever waits for another."""

    def __init__(self, plan: Plan, allocation: Allocation, progress: Progress) -> None:
        self.state, self.allocation, self.progress = plan.state, allocation, progress
        self.options = plan.study.schema.resources.options
        self.finished, self.failed = set[str](), set[str]()

    def run(self, work: Sequence[Work]) -> None:
        state = self.state
        needed = [stage for unit in work for stage in state.cache.missing(unit.goals).values()]
        users = Counter(stage.key for stage in needed)
        shared = state.cache.missing(
            stage for stage in needed if stage.shared or users[stage.key] > 1
        )
        run_graph(shared, self.item, self.allocation, self.record)

        ready = [
            unit
            for unit in work
            if all(users[key] == 1 and key not in shared for key in state.cache.missing(unit.goals))
        ]
        if trials := self._trials(ready):
            from vqalab.cluster.trials import run_trials

            run_trials(trials, self.allocation, self.record)

    def _trials(self, work: Sequence[Work]) -> list[list[WorkItem]]:
        """One for each cell. A sweep's scores, which are cheaper together, share one."""
        state, trials, pooled = self.state, [], []
        for unit in work:
            stages = (
                []
                if state.first_failure(unit.goals)
                else list(state.cache.missing(unit.goals).values())
            )
            inputs = {need.key for stage in stages for need in stage.dependencies}
            free = [s for s in stages if s.batching and s.key not in inputs and state.is_ready(s)]
            pooled += free
            trials.append([self.item([stage]) for stage in stages if stage not in free])
        return [
            *filter(None, trials),
            *([self.item(group)] for group in group_for_batching(pooled)),
        ]

    def item(self, stages: Sequence[Stage]) -> WorkItem:
        return WorkItem.of(*stages, workspace=self.state.cache.workspace, options=self.options)

    def record(self, outcomes: Outcomes) -> None:
        state = self.state
        for key, error in outcomes.items():
            state.record(key, error)
            (self.finished if error is None else self.failed).add(key)
            if error is not None:  # a worker that died has left its claim
                leases.release(state.cache.workspace, [state.requested[key].checkpoint_key])
            self.progress.finished(key)
