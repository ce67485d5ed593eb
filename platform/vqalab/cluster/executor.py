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
from vqalab.store import presence
from vqalab.store.job import Job, in_companies
from vqalab.store.stage import Stage
from vqalab.study.keeping import Keeper
from vqalab.study.plan import Plan, Work

_LONGEST_WAIT_SECONDS = 60


def execute(plan: Plan, keeper: Keeper, allocation: Allocation, progress: Progress) -> None:
    """Run everything that is missing, a round of the searches at a time."""
    ledger, retries = plan.ledger, Retries(plan.ledger, progress)
    _send_user_code_along(plan)
    with ExitStack() as stack:
        stack.enter_context(tracking(plan, progress.say))
        stack.enter_context(stopping_gently(ledger, progress.say))
        stack.enter_context(watching_nodes(allocation, progress))
        while cells := plan.runnable():
            keeper.record()
            keeper.record_sources()
            if presence.wait_for_gc(ledger.workspace):
                ledger.forget(only_missing=False)
            progress.update()
            (wave := _Wave(plan, allocation, progress)).run(cells)
            retries.review(wave.finished, wave.failed)
            if not wave.failed and not wave.finished:
                _wait_for_others(plan, progress)
            ledger.forget(only_missing=True)
            plan.advance()
            keeper.prune()


def _wait_for_others(plan: Plan, progress: Progress) -> None:
    """All that this run could do next, another is computing."""
    workspace, deadline = plan.ledger.workspace, time.monotonic() + _LONGEST_WAIT_SECONDS
    time.sleep(random.random())  # two that stepped back for each other must not meet again
    if taken := presence.claimed_by_others(workspace):
        progress.say("Waiting for stages that another run is computing.", once=True)
        while taken <= presence.claimed_by_others(workspace) and time.monotonic() < deadline:
            time.sleep(1)


def _send_user_code_along(plan: Plan) -> None:
    """By value, workers run the very source that was hashed, and need no copy of its files."""
    for code in plan.study.reader.user_code.values():
        for name in code.modules.keys() & code.sources.keys():
            ray.cloudpickle.register_pickle_by_value(code.modules[name])


class _Wave:
    """Shared stages run first as tasks, so that no trial ever waits for another."""

    def __init__(self, plan: Plan, allocation: Allocation, progress: Progress) -> None:
        self.ledger, self.allocation, self.progress = plan.ledger, allocation, progress
        self.tuning = plan.study.outline.resources.tuning
        self.finished, self.failed = set[str](), set[str]()

    def run(self, work: Sequence[Work]) -> None:
        ledger = self.ledger
        needed = [stage for own in work for stage in ledger.missing(own.goals).values()]
        users = Counter(stage.key for stage in needed)
        shared = ledger.missing(stage for stage in needed if stage.shared or users[stage.key] > 1)
        run_graph(shared, self.job, self.allocation, self.record)

        ready = [
            own
            for own in work
            if all(users[key] == 1 and key not in shared for key in ledger.missing(own.goals))
        ]
        if trials := self._trials(ready):
            from vqalab.cluster.trials import run_trials

            run_trials(trials, self.allocation, self.record)

    def _trials(self, work: Sequence[Work]) -> list[list[Job]]:
        """One for each cell. A sweep's scores, which are cheaper together, share one."""
        ledger, trials, pooled = self.ledger, [], []
        for own in work:
            stages = [] if ledger.failure(own.goals) else list(ledger.missing(own.goals).values())
            inputs = {need.key for stage in stages for need in stage.needs}
            free = [s for s in stages if s.together and s.key not in inputs and ledger.is_ready(s)]
            pooled += free
            trials.append([self.job([stage]) for stage in stages if stage not in free])
        return [*filter(None, trials), *([self.job(group)] for group in in_companies(pooled))]

    def job(self, stages: Sequence[Stage]) -> Job:
        return Job.of(*stages, workspace=self.ledger.workspace, tuning=self.tuning)

    def record(self, outcomes: Outcomes) -> None:
        ledger = self.ledger
        for key, error in outcomes.items():
            ledger.record(key, error)
            (self.finished if error is None else self.failed).add(key)
            if error is not None:  # a worker that died has left its claim
                presence.release(ledger.workspace, [ledger.asked[key].lineage])
            self.progress.finished(key)
