"""Running one work item in a Ray worker. A failure is a value, so that it spoils nothing else."""

import re
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import ray

from vqalab.cluster import ray_internals
from vqalab.cluster.hardware import Allocation
from vqalab.cluster.mailbox import MailboxListener
from vqalab.cluster.node_requirements import require_workspace
from vqalab.errors import InputError
from vqalab.store.leases import claiming
from vqalab.store.progress import StoppedError, is_stopping
from vqalab.store.work_item import Outcomes, WorkItem

RETRIES = 3
"""How often Ray starts something again whose process or node has died."""
OUT_OF_MEMORY = re.compile(
    r"(out|lack) of memory|(can't|cannot|unable to) allocate|alloc_failed", re.IGNORECASE
)
_ON_GPU = re.compile(r"\b(cuda|cublas|cudnn|hip|gpu)", re.IGNORECASE)
_TRAINING_ADVICE = "lower features.size, the model's sizes or train.batch_size"


class ExplainedError(Exception):
    """Carries what `explain` has said about an error in another process."""


def attempt(item: WorkItem, run: Callable[[WorkItem], None]) -> Outcomes:
    """Call `run` on what is left of `item`, unless another run has claimed it."""
    workspace = item.workspace
    # A cheap stage gives the same bytes every time, so two runs may as well both compute it,
    # unless it deletes the pieces that the other would be reading.
    claims = [t.checkpoint_key for t in item.targets if item.is_costly or t.pieces]
    try:
        require_workspace(workspace, ray.util.get_node_ip_address())
        with claiming(workspace, claims) as is_ours, suppress(StoppedError):
            if is_ours and not is_stopping(workspace) and (left := item.remainder()).targets:
                run(left)
        return item.outcomes()
    except Exception as error:
        return _failed(item, explain(error, item))


def run_in_worker(item: WorkItem, allocation: Allocation, listener: MailboxListener) -> Outcomes:
    """Run `item` on the resources that this process holds."""
    is_light = item.kind == "light"
    if torch := sys.modules.get("torch"):  # a reused worker keeps its first task's thread count
        torch.set_num_threads(1 if is_light else allocation.cpus)
    device = "cuda" if allocation.gpus and not is_light else "cpu"
    return attempt(item, lambda left: left.run(device, listener=listener))


_task: Any = ray.remote(max_retries=RETRIES)(run_in_worker)


def _submit_task(item: WorkItem, allocation: Allocation, listener: MailboxListener) -> Any:
    """Start an item that needs no GPU. Ray reuses its workers, with what they have imported."""
    cpus = allocation.light_cpus if item.kind == "light" else allocation.cpus
    # Ray reuses a worker only for an equal environment. This one is the same whether the driver or
    # a trial submits the task, and unlike that of any actor, which would use such a worker up.
    variables = ray_internals.trial_variables() | {"VQALAB_ROLE": "stage"}
    task = _task.options(
        name=item.name,
        num_cpus=cpus,
        runtime_env={"env_vars": variables},
        scheduling_strategy="DEFAULT",  # or a trial's tasks would be confined to its reservation
    )
    return task.remote(item, allocation, listener)


@ray.remote(max_restarts=RETRIES, max_task_retries=RETRIES)
class GpuWorker:
    """Holds a GPU, or a share of one, for item after item, so that their model stays loaded."""

    def run(self, item: WorkItem, allocation: Allocation, listener: MailboxListener) -> Outcomes:
        return run_in_worker(item, allocation, listener)

    def close(self) -> None:
        """Do nothing, since killing the actor frees all that it holds."""


def submit(item: WorkItem, allocation: Allocation, listener: MailboxListener, worker: Any) -> Any:
    """Start an item on a `GpuWorker` or on `TrainWorkers`, and without either as a task."""
    if worker:
        return worker.run.remote(item, allocation, listener)
    return _submit_task(item, allocation, listener)


def outcomes_of(task: Any, item: WorkItem) -> Outcomes:
    try:
        return ray.get(task)
    except ray.exceptions.RayError as error:
        return crashed(item, error)


def crashed(item: WorkItem, error: object) -> Outcomes:
    cause = str(error).strip().splitlines()[0]
    return _failed(item, f"its worker died, perhaps for lack of memory ({cause}){_advice(item)}")


def _failed(item: WorkItem, cause: str) -> Outcomes:
    return {target.key: cause for target in item.targets}


def _advice(item: WorkItem, *, on_gpu: bool = False) -> str:
    """Say which settings would save the memory that ran out: a GPU's, or else the machine's."""
    steps, trains = [], item.kind == "training"
    if on_gpu and item.options.gpu_share < 1:
        steps.append("raise resources.gpus")
    if trains and not on_gpu:  # On a GPU, training has already divided its batches.
        steps.append("raise resources.gradient_accumulation")
    if advice := item.memory_advice or (_TRAINING_ADVICE if trains else None):
        steps.append(advice)
    if not on_gpu and item.kind != "light":
        steps.append("raise resources.cpus, so that fewer stages run at once")
    return f"; to make it fit, {'; or '.join(steps)}" if steps else ""


def explain(error: Exception, item: WorkItem) -> str:
    """Describe an error in one line, and write its traceback to the workspace."""
    # Ray Train wraps what its workers raised.
    cause = next(iter(getattr(error, "worker_failures", {}).values()), error)
    if isinstance(cause, InputError | ExplainedError):
        return str(cause)
    first_line = str(cause).strip().partition("\n")[0]
    message = f"{type(cause).__name__}: {first_line}"
    if isinstance(cause, MemoryError) or OUT_OF_MEMORY.search(message):
        message += _advice(item, on_gpu=bool(_ON_GPU.search(message)))
    with suppress(OSError):  # a full disk may be the very cause
        log = item.workspace.failure_log(item.name, item.key)
        log.write_text("".join(traceback.format_exception(error)))
        message += f" (traceback in {log})"
    return message
