"""Starting ready stages on Ray, and collecting their outcomes.

Ray queues work itself, but has no priorities. So a stage that needs a device is handed over only
when one is free, and the choice of stage and of GPU share is made as late as possible.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import ray

from vqalab.cluster import tasks
from vqalab.cluster.graph import StageGraph
from vqalab.cluster.hardware import Allocation
from vqalab.cluster.mailbox import DRIVER, MailboxListener
from vqalab.cluster.trainable import TrainingOrder
from vqalab.cluster.trials import TrialRecord, Trials
from vqalab.cluster.worker_pool import Worker, WorkerPool
from vqalab.store.stage import Stage
from vqalab.store.work_item import Outcomes, WorkItem, group_for_batching
from vqalab.study.cells import Cell
from vqalab.study.plan import Plan
from vqalab.study.search import TrialRun

_ROUNDING = 1e-6  # Three thirds of a GPU must fit on it.


@dataclass
class _Running:
    stages: Sequence[Stage]
    item: WorkItem
    slots: float
    """How much of `Allocation.worker_slots` it takes."""
    trial: TrialRecord | None
    worker: Worker | None
    allocation: Allocation


class RayDispatcher:
    """Has Tune's trials start the training stages, and starts all other stages itself."""

    def __init__(
        self, plan: Plan, graph: StageGraph, trials: Trials, allocation: Allocation, mailbox: Any
    ) -> None:
        self._plan, self._graph, self._trials = plan, graph, trials
        self._allocation, self._mailbox, self._pool = allocation, mailbox, WorkerPool(allocation)
        self._tasks: dict[Any, _Running] = {}
        self._orders: dict[int, _Running] = {}
        """What the trials are training, by the order's number."""
        self._unsent: list[int] = []
        """The orders whose trials Tune is yet to start."""
        self._order_numbers = count()
        self._needs_whole_gpu: set[str] = set()
        self._messages_read, self._messages = 0, mailbox.read.remote(DRIVER, 0)

    @property
    def is_busy(self) -> bool:
        return bool(self._tasks or self._orders)

    def dispatch(self) -> None:
        """Start what is ready and fits, in the graph's order."""
        groups = group_for_batching(self._graph.ready())
        for group in groups:
            if group[0].kind == "light" and self._has_room_for_light(group[0]):
                self._start(group, share=1)
        waiting = [group for group in groups if group[0].kind != "light"]
        # A task more than fits waits in Ray's queue, so that a CPU goes on without waiting for us.
        capacity = self._allocation.worker_slots + (1 if self._allocation.trains_in_task else 0)
        free = capacity - sum(running.slots for running in self._running()) + _ROUNDING
        stages = [group[0] for group in waiting] + [item.stages[0] for item in self._running()]
        priorities, wants_new_worker = sorted(map(self._graph.priority, stages)), False
        for group in waiting:
            stage = group[0]
            share = self._share(stage, priorities, free)
            if (slots := self._slots(stage, share)) > free:
                if slots > 1:  # Other stages use the devices until enough are free for a group.
                    continue
                wants_new_worker = True
                break
            trains = stage.kind == "training"
            trial = self._trials.trainer_among(self._graph.users[stage.key]) if trains else None
            if trains and trial is None:
                continue
            free -= slots
            wants_new_worker |= all(idle.share != share for idle in self._pool.idle_for(stage))
            self._start(group, share, trial)
        self._send_orders()
        self._pool.release_idle(at_once=wants_new_worker)

    def collect(self, timeout: float) -> Iterator[tuple[Sequence[Stage], Outcomes]]:
        """Wait up to `timeout` seconds, and yield the stages and outcomes of each ended item."""
        waiting = [self._messages, *self._tasks]
        if not ray.wait(waiting, timeout=timeout)[0]:
            return
        for done in ray.wait(waiting, num_returns=len(waiting), timeout=0)[0]:
            if running := self._tasks.pop(done, None):
                yield from self._end(running, tasks.outcomes_of(done, running.item))
                continue
            messages = ray.get(done)
            self._messages_read += len(messages)
            self._messages = self._mailbox.read.remote(DRIVER, self._messages_read)
            for number, outcomes in messages:
                # A restarted trial repeats what it had finished.
                if (running := self._orders.pop(number, None)) and running.trial:
                    running.trial.orders.remove(number)
                    self._trials.conclude(running.trial)
                    yield from self._end(running, outcomes)

    def report(self, work: Cell | TrialRun) -> None:
        self._trials.end(work)

    def abandon_unfinished(self) -> None:
        if not self.is_busy:
            self._trials.end_open()

    def fail_orders(self, trial: TrialRecord) -> None:
        """Fail what a trial was still training when Tune gave up on it."""
        for number in trial.orders:
            outcomes = tasks.crashed(self._orders[number].item, "its Tune trial kept dying")
            self._mailbox.send.remote(DRIVER, (number, outcomes))

    def close(self) -> None:
        """Free what still runs, for a Ray that outlives an interrupted run."""
        for task, running in self._tasks.items():
            if not running.worker:
                ray.cancel(task, force=True)
        self._pool.close()

    def _running(self) -> list[_Running]:
        """Return the running items that take slots."""
        return [item for item in (*self._tasks.values(), *self._orders.values()) if item.slots]

    def _has_room_for_light(self, stage: Stage) -> bool:
        """Limit what Ray's queue does not: a server's use, and stages that reserve no CPU."""
        if stage.server is None and self._allocation.light_cpus:
            return True
        running = [item.stages[0] for item in self._tasks.values() if not item.slots]
        if stage.server is not None:
            return all(other.server != stage.server for other in running)
        return sum(other.server is None for other in running) < self._allocation.worker_slots

    def _slots(self, stage: Stage, share: float) -> float:
        workers = {"light": 0, "network": 1, "training": self._allocation.workers}
        return share * workers[stage.kind]

    def _share(self, stage: Stage, priorities: Sequence[int], free: float) -> float:
        """Choose how much of a GPU a stage gets, given the priorities of all that want one."""
        most = self._allocation.stages_per_gpu
        if most == 1 or not stage.shares_gpu or stage.key in self._needs_whole_gpu:
            return 1
        # Ray fills one GPU before the next. So that two long stages do not crowd one while others
        # soon stand empty, a stage shares only if those at least as urgent outnumber the GPUs.
        demand = len(priorities) - bisect_left(priorities, self._graph.priority(stage))
        share = 1 / min(max(demand // self._allocation.worker_slots, 1), most)
        # A warm worker with another share will do, if the stage is short or would have to wait.
        warm = [idle.share for idle in self._pool.idle_for(stage) if idle.share <= free]
        if warm and share not in warm and (stage.kind == "network" or share > free):
            return warm[0]
        return share

    def _start(
        self, stages: Sequence[Stage], share: float, trial: TrialRecord | None = None
    ) -> None:
        first, allocation = stages[0], self._allocation.scaled(share)
        options = replace(
            self._plan.study.schema.resources.options,
            gpu_share=allocation.gpus or 1.0,
            shares_gpu_by_default=share < 1,
        )
        item = WorkItem.of(*stages, workspace=self._plan.workspace, options=options)
        worker = self._pool.take(first, share) if self._pool.is_needed_by(first) else None
        running = _Running(stages, item, self._slots(first, share), trial, worker, allocation)
        if trial:
            self._orders[number := next(self._order_numbers)] = running
            trial.orders.add(number)
            self._unsent.append(number)
        else:
            self._tasks[tasks.submit(*self._arguments(running))] = running
        for stage in stages:
            self._graph.start(stage)

    def _send_orders(self) -> None:
        """Hand each order to its trial, once Tune has given that an id."""
        for number in list(self._unsent):
            running = self._orders[number]
            if running.trial and running.trial.id:
                order = TrainingOrder(number, ray.put(self._arguments(running)))
                self._mailbox.send.remote(running.trial.id, order)
                self._unsent.remove(number)

    def _arguments(self, running: _Running) -> tuple[WorkItem, Allocation, MailboxListener, Any]:
        """Return the arguments of `tasks.submit`."""
        listener = MailboxListener(self._mailbox, running.item.key)
        if trial := running.trial:
            network = trial.name_of(running.stages[0])
            listener = replace(listener, trial_id=trial.id, network=network)
        actor = running.worker.actor if running.worker else None
        return running.item, running.allocation, listener, actor

    def _end(
        self, running: _Running, outcomes: Outcomes
    ) -> Iterator[tuple[Sequence[Stage], Outcomes]]:
        errors = [error for error in outcomes.values() if error]
        if running.worker:
            self._pool.give_back(running.worker, has_failed=bool(errors))
        lacked_memory = any(map(tasks.OUT_OF_MEMORY.search, errors))
        if lacked_memory and running.item.options.shares_gpu_by_default:
            for stage in running.stages:
                self._needs_whole_gpu.add(stage.key)
                self._graph.put_back(stage)
        else:
            yield running.stages, outcomes
