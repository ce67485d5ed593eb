"""Running a plan on the connected Ray."""

import random
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import filterfalse

import ray

from vqalab.cluster.hardware import Allocation, places_on
from vqalab.cluster.nodes import cluster_nodes, lost_nodes
from vqalab.cluster.progress import Progress
from vqalab.cluster.stopping import stopping_gently
from vqalab.cluster.tasks import Outcomes, run_graph
from vqalab.cluster.tracking import tracking
from vqalab.store import presence
from vqalab.store.job import Job, in_companies
from vqalab.store.ledger import Ledger
from vqalab.store.stage import Stage
from vqalab.store.user_code import is_builtin, own_modules
from vqalab.study.keeping import Keeper
from vqalab.study.plan import Plan, Work

_MOST_ATTEMPTS = 5
_WATCH_SECONDS = 5
_LONGEST_WAIT_SECONDS = 60


def execute(plan: Plan, keeper: Keeper, allocation: Allocation, progress: Progress) -> None:
    """Run everything that is missing, a round of the searches at a time."""
    ledger, retries = plan.ledger, _Retries(plan.ledger, progress)
    _send_user_code_along(plan)
    with ExitStack() as stack:
        stack.enter_context(tracking(plan, progress.say))
        stack.enter_context(stopping_gently(ledger, progress.say))
        stack.enter_context(_watching_nodes(allocation, progress))
        while cells := plan.runnable():
            keeper.record()
            keeper.record_sources()
            if presence.wait_for_gc(ledger.workspace):
                ledger.forget(only_missing=False)
            progress.update()
            (wave := _Wave(plan, allocation, progress)).run(cells)
            retries.review(wave)
            if not wave.failed and not wave.finished:
                _wait_for_others(plan, progress)
            ledger.forget(only_missing=True)
            plan.advance()
            keeper.prune()


class _Retries:
    """Decides after each wave what runs again, and sees that nothing does so for ever."""

    def __init__(self, ledger: Ledger, progress: Progress) -> None:
        self._ledger, self._progress = ledger, progress
        self._lost = lost_nodes()
        self._attempts = Counter[tuple[str, float | None]]()
        """By the stage's key and the time of its checkpoint, so that progress starts afresh."""

    def review(self, wave: "_Wave") -> None:
        ledger, before, self._lost = self._ledger, self._lost, lost_nodes()
        times = ledger.workspace.checkpoint_times() if wave.failed else {}

        def is_hopeless(key: str) -> bool:
            self._attempts[attempt := (key, times.get(ledger.asked[key].lineage))] += 1
            return self._attempts[attempt] > _MOST_ATTEMPTS

        for key in wave.finished:
            if not ledger.find(ledger.asked[key]) and is_hopeless(key):
                ledger.record(key, "its workers finish it, but the driver does not see the result")
        if wave.failed and self._lost - before:
            self._progress.say("A node was lost, so the stages that failed meanwhile run again.")
            for key in filterfalse(is_hopeless, wave.failed):
                del ledger.errors[key]


def _wait_for_others(plan: Plan, progress: Progress) -> None:
    """All that this run could do next, another is computing."""
    workspace, deadline = plan.ledger.workspace, time.monotonic() + _LONGEST_WAIT_SECONDS
    time.sleep(random.random())  # two that stepped back for each other must not meet again
    if taken := presence.claimed_by_others(workspace):
        progress.say("Waiting for stages that another run is computing.", once=True)
        while taken <= presence.claimed_by_others(workspace) and time.monotonic() < deadline:
            time.sleep(1)


@contextmanager
def _watching_nodes(allocation: Allocation, progress: Progress) -> Iterator[None]:
    """Ray waits in silence for resources that have gone."""
    has_ended = threading.Event()

    def watch() -> None:
        did_fit = True
        while not has_ended.wait(_WATCH_SECONDS):
            fits = (
                places_on(cluster_nodes(), allocation.cpus, allocation.gpus) >= allocation.workers
            )
            if did_fit and not fits:
                progress.say("Too few nodes are up to train; waiting for more to join.")
            did_fit = fits

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        has_ended.set()
        watcher.join(_WATCH_SECONDS)


def _send_user_code_along(plan: Plan) -> None:
    """By value, workers run the very source that was hashed, and need no copy of its files."""
    for name in {type(row.recipe.model).__module__ for row in plan.study.rows}:
        if not is_builtin(name):
            for module in own_modules(name):
                ray.cloudpickle.register_pickle_by_value(module)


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
