"""Running jobs as a graph of Ray tasks. A failure is a value, so that it spoils nothing else."""

import re
import sys
import traceback
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from graphlib import TopologicalSorter
from typing import Any

import ray

from vqalab.cluster.hardware import Allocation
from vqalab.cluster.node_requirements import require_workspace
from vqalab.errors import InputError
from vqalab.store.leases import claiming
from vqalab.store.progress import StoppedError, is_stopping
from vqalab.store.stage import Stage
from vqalab.store.work_item import WorkItem, group_for_batching

Outcomes = Mapping[str, str | None]
"""Why each of a job's stages failed, or None, by key. One that is left to later is absent."""
OnOutcomes = Callable[[Outcomes], None]

_CRASH_RETRIES = 1
_TASKS_PER_SECOND = 5000
_OUT_OF_MEMORY = re.compile(r"out of memory|(can't|cannot|unable to) allocate", re.IGNORECASE)
_MEMORY_ADVICE = {
    "training": "raise resources.gradient_accumulation, or lower features.size",
    "network": "raise resources.gpus or resources.cpus, so that fewer stages run at once",
}


def attempt(item: WorkItem, allocation: Allocation) -> Outcomes:
    """Run `job` on the resources that this process holds."""
    workspace = item.workspace
    # A light stage gives the same bytes every time, so two runs may as well both compute it.
    checkpoint_keys = [target.checkpoint_key for target in item.targets if item.kind != "light"]
    try:
        require_workspace(workspace, ray.util.get_node_ip_address())
        with claiming(workspace, checkpoint_keys) as is_ours, suppress(StoppedError):
            if is_ours and not is_stopping(workspace) and (left := item.remainder()).targets:
                _run(left, allocation)
        done = (target for target in item.targets if target.is_done())
        return {target.key: target.artefact.permanent_failure for target in done}
    except Exception as error:
        return failed(item, _explained(error, item))


def failed(item: WorkItem, cause: str) -> Outcomes:
    return {target.key: cause for target in item.targets}


_task: Any = ray.remote(attempt)
# A process keeps the GPU that it first used, and that GPU's memory, so it must not be reused.
_gpu_task: Any = ray.remote(max_calls=1)(attempt)


def submit(item: WorkItem, allocation: Allocation) -> Any:
    """Start `job` as a task with the resources that its kind needs."""
    task, resources = _task, dict[str, Any](num_cpus=1)
    if is_launched(item, allocation):
        resources = {"num_cpus": 0, "resources": allocation.on_driver_node}
    elif item.kind != "light":
        task = _gpu_task if allocation.gpus else _task
        resources = {"num_cpus": allocation.cpus, "num_gpus": allocation.gpus}
    # Without a strategy, a trial's tasks would be confined to the trial's own reservation.
    options = {"name": item.name, "max_retries": _CRASH_RETRIES, "scheduling_strategy": "DEFAULT"}
    return task.options(**options, **resources).remote(item, allocation)


def outcomes(task: Any, item: WorkItem) -> Outcomes:
    try:
        return ray.get(task)
    except ray.exceptions.RayError as error:
        return failed(item, crash_message(item, error))


def crash_message(item: WorkItem, error: object) -> str:
    cause = str(error).strip().splitlines()[0]
    return f"its worker died, perhaps for lack of memory ({cause}){_memory_advice(item)}"


def is_launched(item: WorkItem, allocation: Allocation) -> bool:
    return item.kind == "training" and not allocation.trains_in_task


def run_graph(
    stages: Mapping[str, Stage],
    item_of: Callable[[Sequence[Stage]], WorkItem],
    allocation: Allocation,
    on_outcomes: OnOutcomes,
) -> None:
    """Hand each of `stages` to Ray once its inputs are there. A failure's dependants never go."""
    graph = TopologicalSorter(
        {
            key: [n.key for n in stage.dependencies if n.key in stages]
            for key, stage in stages.items()
        }
    )
    graph.prepare()
    running: dict[Any, WorkItem] = {}
    # Launches hold no CPU, so nothing else keeps hundreds of them from starting at once.
    launches: deque[WorkItem] = deque()
    free_slots = allocation.slots
    while True:
        for item in map(item_of, group_for_batching(stages[key] for key in graph.get_ready())):
            if is_launched(item, allocation):
                launches.append(item)
            else:
                running[submit(item, allocation)] = item
        while launches and free_slots:
            item, free_slots = launches.popleft(), free_slots - 1
            running[submit(item, allocation)] = item
        if not running:
            return
        # Each wait goes through all that are running, so with thousands it takes several.
        tasks = list(running)
        done = ray.wait(tasks, num_returns=len(tasks), timeout=len(tasks) / _TASKS_PER_SECOND)[0]
        for task in done or ray.wait(tasks)[0]:
            item = running.pop(task)
            free_slots += is_launched(item, allocation)
            on_outcomes(errors := outcomes(task, item))
            graph.done(*(key for key, error in errors.items() if error is None))


def _run(item: WorkItem, allocation: Allocation) -> None:
    if is_launched(item, allocation):
        from vqalab.cluster.launch import launch_training

        launch_training(item, allocation)
        return
    if torch := sys.modules.get("torch"):  # a reused worker keeps its first task's thread count
        torch.set_num_threads(1 if item.kind == "light" else allocation.cpus)
    item.run("cuda" if item.kind != "light" and allocation.gpus else "cpu")


def _memory_advice(item: WorkItem) -> str:
    advice = item.memory_advice or _MEMORY_ADVICE.get(item.kind)
    return f"; to use less memory, {advice}" if advice else ""


def _explained(error: Exception, item: WorkItem) -> str:
    # Ray Train wraps what its workers raised.
    cause = next(iter(getattr(error, "worker_failures", {}).values()), error)
    if isinstance(cause, InputError):
        return str(cause)
    message = f"{type(cause).__name__}: {str(cause).strip().partition(chr(10))[0]}"
    if isinstance(cause, MemoryError) or _OUT_OF_MEMORY.search(message):
        message += _memory_advice(item)
    with suppress(OSError):  # a full disk may be the very cause
        log = item.workspace.failure_log(item.name, item.key)
        log.write_text("".join(traceback.format_exception(error)))
        message += f" (traceback in {log})"
    return message
