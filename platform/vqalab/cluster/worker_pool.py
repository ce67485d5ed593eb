"""The actors that hold devices. Each is kept for a moment after its item, for the next one."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import ray

from vqalab.cluster.hardware import Allocation
from vqalab.cluster.tasks import GpuWorker
from vqalab.cluster.train_workers import start_train_workers
from vqalab.store.stage import Stage

# About as long as it takes to start another, which imports torch and perhaps launches Ray Train.
# A stage of this run that needs the device gets it at once.
_IDLE_SECONDS = 15
_CLOSING_SECONDS = 5


@dataclass(eq=False)
class Worker:
    """A `GpuWorker` or `TrainWorkers` actor."""

    actor: Any
    kind: object
    """Stages of one kind can use the same worker."""
    share: float
    """Below 1 if we, and not the study, have put it on a GPU together with others."""
    models: Collection[str] = ()
    """The keys of the models behind its latest stage, which it may still have loaded."""
    idle_since: float = 0


class WorkerPool:
    def __init__(self, allocation: Allocation) -> None:
        self._allocation = allocation
        self._workers: set[Worker] = set()
        self._idle: list[Worker] = []
        self._closing: dict[Any, Worker] = {}

    def is_needed_by(self, stage: Stage) -> bool:
        """Whether the stage needs a GPU or several workers. Any other runs as a plain task."""
        if stage.kind == "training":
            return not self._allocation.trains_in_task
        return stage.kind == "network" and bool(self._allocation.gpus)

    def idle_for(self, stage: Stage) -> list[Worker]:
        """Return the idle workers that could run `stage`, first those that have its models."""
        fitting = [worker for worker in self._idle if worker.kind == self._kind(stage)]
        return sorted(fitting, key=lambda worker: worker.models != stage.models.keys())

    def take(self, stage: Stage, share: float) -> Worker:
        """Return an idle worker with this share of a GPU, or else a new one."""
        if worker := next((idle for idle in self.idle_for(stage) if idle.share == share), None):
            self._idle.remove(worker)
        else:
            worker = self._start(stage, share)
        worker.models = stage.models.keys()
        return worker

    def give_back(self, worker: Worker, *, has_failed: bool) -> None:
        # A CUDA error spoils its process, and a group holds too much to be kept waiting.
        if has_failed or worker.kind is None:
            self._close(worker)
        else:
            worker.idle_since = time.monotonic()
            self._idle.append(worker)

    def release_idle(self, *, at_once: bool) -> None:
        """Free the devices of the workers that have been idle for a while, or of all idle ones."""
        for worker in list(self._idle):
            if at_once or time.monotonic() - worker.idle_since > _IDLE_SECONDS:
                self._idle.remove(worker)
                self._close(worker)
        for closed in ray.wait([*self._closing], num_returns=len(self._closing) or 1, timeout=0)[0]:
            self._kill(self._closing.pop(closed))

    def close(self) -> None:
        """End every worker, since the Ray may outlive this run."""
        closing = [worker.actor.close.remote() for worker in self._workers]
        ray.wait(closing, num_returns=len(closing) or 1, timeout=_CLOSING_SECONDS)
        for worker in list(self._workers):
            self._kill(worker)

    def _kind(self, stage: Stage) -> object:
        """Small models train and predict on the same workers. A large one gets a fresh process."""
        if stage.shares_gpu and self._allocation.workers == 1:
            return "small"
        return None if stage.kind == "training" else stage.function

    def _start(self, stage: Stage, share: float) -> Worker:
        allocation, kind = self._allocation.scaled(share), self._kind(stage)
        if stage.kind == "training" or kind == "small":
            actor = start_train_workers(allocation)
        else:
            resources = {"num_cpus": allocation.cpus, "num_gpus": allocation.gpus}
            actor = GpuWorker.options(**resources).remote()  # type: ignore[attr-defined]
        self._workers.add(worker := Worker(actor, kind, share))
        return worker

    def _close(self, worker: Worker) -> None:
        self._closing[worker.actor.close.remote()] = worker

    def _kill(self, worker: Worker) -> None:
        ray.kill(worker.actor)
        self._workers.remove(worker)
