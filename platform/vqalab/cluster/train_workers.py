"""A run of Ray Train that computes one work item after another.

Launching Ray Train starts several processes and imports torch, which takes longer than many a small
model trains. So the training function asks for its next item instead of returning.
"""

import gc
import sys
import tempfile
import threading
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import ray
from ray.train import FailureConfig, RunConfig, ScalingConfig, UserCallback

from vqalab.cluster import ray_internals
from vqalab.cluster.hardware import Allocation
from vqalab.cluster.mailbox import MailboxListener
from vqalab.cluster.node_requirements import require_workspace
from vqalab.cluster.nodes import is_on_loopback
from vqalab.cluster.tasks import RETRIES, ExplainedError, attempt, explain
from vqalab.errors import BatchTooLargeError
from vqalab.store.progress import StoppedError
from vqalab.store.work_item import Outcomes, WorkItem

_TRAIN_SETTINGS = {
    # Ray Train takes in one report at this interval, which is two seconds by default.
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.1",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # It costs a process, and we never ask it.
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}
_SPARE_THREADS = 8


class _Order(NamedTuple):
    number: int
    item: WorkItem
    listener: MailboxListener


def start_train_workers(allocation: Allocation) -> Any:
    """Return a `TrainWorkers` actor. Its workers take their devices with the first item."""
    actor: Any = ray.remote(TrainWorkers)
    return actor.options(
        num_cpus=0,
        resources=allocation.on_driver_node,
        max_concurrency=allocation.workers + _SPARE_THREADS,  # Each worker waits in a thread.
        max_restarts=RETRIES,
        max_task_retries=RETRIES,
        runtime_env={"env_vars": _TRAIN_SETTINGS},
    ).remote()


class TrainWorkers:
    """The actor that launches Ray Train, and hands items to its workers."""

    def __init__(self) -> None:
        self._one_at_a_time, self._changed = threading.Lock(), threading.Condition()
        self._thread = ThreadPoolExecutor(1)
        self._launch: Future[str | None] | None = None
        self._order: _Order | None = None
        self._order_count, self._is_closed = 0, False
        self._error = Future[str | None]()
        """Why the current order failed, or None, once it has ended."""

    def run(self, item: WorkItem, allocation: Allocation, listener: MailboxListener) -> Outcomes:
        with self._one_at_a_time:
            return attempt(item, lambda left: self._compute(left, allocation, listener))

    def close(self) -> None:
        """Let the workers return, so that Ray Train frees their devices."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        self._thread.shutdown()

    def next_order(self, after: int) -> _Order | None:
        """Wait for an order with a higher number. A restarted worker gets the current one again."""
        with self._changed:
            while not (self._is_closed or (self._order and self._order.number > after)):
                self._changed.wait()
            return None if self._is_closed else self._order

    def on_report(self, metrics: dict[str, Any]) -> None:
        """Take in what the workers have passed to `ray.train.report`."""
        if self._order and "epoch" in metrics:
            self._order.listener.on_epoch(metrics)
        elif self._order and self._order.number == metrics["finished"]:
            self._order = None
            self._error.set_result(metrics["error"])

    def set_accumulation(self, accumulation: int) -> None:
        """Change the current order's `gradient_accumulation`, for the workers' next start."""
        if order := self._order:
            options = replace(order.item.options, gradient_accumulation=accumulation)
            self._order = order._replace(item=replace(order.item, options=options))
            order.listener.on_status(f"out of GPU memory; dividing each batch by {accumulation}")

    def _compute(self, item: WorkItem, allocation: Allocation, listener: MailboxListener) -> None:
        with self._changed:
            self._order_count += 1
            self._order, self._error = _Order(self._order_count, item, listener), Future()
            self._changed.notify_all()
        while not self._error.done():
            before, earlier = self._position(item), self._launch
            if self._launch is None or self._launch.done():
                actor = ray.get_runtime_context().current_actor
                self._launch = self._thread.submit(_fit, actor, allocation, item.name)
            wait([self._launch, self._error], return_when=FIRST_COMPLETED)
            # Ray Train counts failures over its whole life. It is launched again if it has got
            # anywhere meanwhile, so that a long training outlasts any number of lost nodes.
            is_stuck = self._launch is not earlier and self._position(item) == before
            if not self._error.done() and (is_stuck or self._is_closed):
                self._launch.result()
                raise StoppedError
        if error := self._error.result():
            raise ExplainedError(error)

    def _position(self, item: WorkItem) -> object:
        """Return a value that changes with each new checkpoint, and each smaller micro-batch."""
        saved_at = item.workspace.checkpoint_times().get(item.targets[0].checkpoint_key)
        return saved_at, (order := self._order) and order.item.options


def _fit(actor: Any, allocation: Allocation, name: str) -> None:
    """Run Ray Train until the actor is closed, or until its workers have failed too often."""
    is_group = allocation.workers > 1  # A single worker needs no process group.
    trainer = ray_internals.lean_trainer(with_torch=is_group)
    if is_group:
        config = ray_internals.torch_config(loopback_only=is_on_loopback())
        trainer = partial(trainer, torch_config=config)
    resources = {"CPU": allocation.cpus} | ({"GPU": allocation.gpus} if allocation.gpus else {})
    with tempfile.TemporaryDirectory() as storage:  # Checkpoints go to the workspace instead.
        trainer(
            lambda: _work(actor, allocation),
            scaling_config=ScalingConfig(
                num_workers=allocation.workers,
                use_gpu=bool(allocation.gpus),
                resources_per_worker=resources,
            ),
            run_config=RunConfig(
                name=name.replace("/", "-"),
                storage_path=storage,
                failure_config=FailureConfig(max_failures=RETRIES),
                callbacks=[_ForwardReports(actor)],  # type: ignore[list-item]
            ),
        ).fit()


def _work(actor: Any, allocation: Allocation) -> None:
    """The training function of each of Ray Train's workers."""
    number = 0
    while order := ray.get(actor.next_order.remote(after=number)):
        number, error = order.number, None
        try:
            _run(order, allocation)
        except BatchTooLargeError:  # Ray Train restarts all workers, from their checkpoint.
            ray.get(actor.set_accumulation.remote(2 * order.item.options.gradient_accumulation))
            raise
        except Exception as cause:
            if allocation.workers > 1:  # The others may be waiting for it, so all must restart.
                raise
            error = explain(cause, order.item)
        _free_gpu_memory()
        ray.train.report({"finished": number, "error": error})


def _run(order: _Order, allocation: Allocation) -> None:
    require_workspace(order.item.workspace, ray.util.get_node_ip_address())
    device = "cuda" if allocation.gpus else "cpu"
    if allocation.workers > 1:  # Each sees the GPUs of all workers on its node.
        from ray.train.torch import get_device

        device = str(get_device())
    is_first = ray.train.get_context().get_world_rank() == 0
    with suppress(StoppedError):
        order.item.run(device, publish=is_first, listener=_TrainListener(order.listener))


def _free_gpu_memory() -> None:
    """Give back what torch has cached, which the other stages on this GPU could not use."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()


@dataclass(frozen=True)
class _TrainListener:
    """Reports epochs to Ray Train. A status cannot go that way, since all workers must report."""

    listener: MailboxListener

    def on_status(self, line: str) -> None:
        self.listener.on_status(line)

    def on_epoch(self, metrics: dict[str, Any]) -> None:
        ray.train.report(metrics)


@dataclass
class _ForwardReports(UserCallback):
    actor: Any

    def after_report(
        self, run_context: Any, metrics: list[dict[str, Any]], checkpoint: Any
    ) -> None:
        ray.get(self.actor.on_report.remote(metrics[0]))  # Waiting keeps them in order.
