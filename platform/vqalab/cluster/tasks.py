"""Running jobs as a graph of Ray tasks. A failure is a value, so that it spoils nothing else."""

import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import ray

from vqalab.cluster.hardware import Allocation
from vqalab.errors import InputError
from vqalab.store.artefact import Artefact
from vqalab.store.job import Job
from vqalab.store.stage import Stage

OnOutcome = Callable[[str, str | None], None]
"""Called with a stage's key, and why it failed or None."""

SKIPPED = "skipped"
_CRASH_RETRIES = 1


def attempt(job: Job, allocation: Allocation) -> str | None:
    """Run `job` on the resources that this process holds. Returns why it failed, if it did."""
    try:
        if not job.artefact.is_whole():
            _run(job, allocation)
        return job.artefact.manifest.get("dead_end")
    except Exception as error:
        return _explained(error, job)


def submit(job: Job, allocation: Allocation, inputs: Sequence[Artefact] = (), *after: Any) -> Any:
    """Start `job` as a task with the resources that its kind needs, once `after` have ended."""
    if job.kind == "light":
        resources: dict[str, Any] = {"num_cpus": 1}
    elif is_launched(job, allocation):
        resources = {"num_cpus": 0}  # it only waits for Ray Train's workers
    else:
        resources = {"num_cpus": allocation.cpus, "num_gpus": allocation.gpus}
    task = _task.options(name=job.name, max_retries=_CRASH_RETRIES, **resources)
    return task.remote(job, allocation, inputs, *after)


def outcome(task: Any) -> str | None:
    try:
        return ray.get(task)
    except ray.exceptions.RayError as error:
        return crash_message(error)


def crash_message(error: object) -> str:
    return f"its worker died, perhaps for lack of memory ({str(error).strip().splitlines()[0]})"


def is_launched(job: Job, allocation: Allocation) -> bool:
    return job.kind == "training" and not allocation.in_place


def run_graph(
    stages: Mapping[str, Stage],
    job_of: Callable[[Stage], Job],
    allocation: Allocation,
    on_outcome: OnOutcome,
) -> None:
    """Run `stages`, which come inputs first, each as soon as its inputs are there."""
    tasks: dict[str, Any] = {}
    launches: list[Any] = []
    for key, stage in stages.items():
        job = job_of(stage)
        needs = [need for need in stage.needs if need.key in tasks]
        after = [tasks[need.key] for need in needs]
        launched = is_launched(job, allocation)
        # Launches hold no CPU, so nothing else keeps hundreds of them from starting at once.
        if launched and len(launches) >= allocation.slots:
            after.append(launches[-allocation.slots])
        tasks[key] = submit(job, allocation, [need.open(job.workspace) for need in needs], *after)
        if launched:
            launches.append(tasks[key])
    key_of = {task: key for key, task in tasks.items()}
    waiting = list(key_of)
    while waiting:
        (done,), waiting = ray.wait(waiting)
        if (error := outcome(done)) != SKIPPED:
            on_outcome(key_of[done], error)


@ray.remote
def _task(job: Job, allocation: Allocation, inputs: Sequence[Artefact], *_after: Any) -> str | None:
    if not all(needed.is_whole() and "dead_end" not in needed.manifest for needed in inputs):
        return SKIPPED
    return attempt(job, allocation)


def _run(job: Job, allocation: Allocation) -> None:
    if is_launched(job, allocation):
        from vqalab.cluster.launch import launch_training

        launch_training(job, allocation)
        return
    if torch := sys.modules.get("torch"):  # a reused worker keeps its first task's thread count
        torch.set_num_threads(1 if job.kind == "light" else allocation.cpus)
    job.run("cuda" if job.kind != "light" and allocation.gpus else "cpu")


def _explained(error: Exception, job: Job) -> str:
    # Ray Train wraps what its workers raised.
    cause = next(iter(getattr(error, "worker_failures", {}).values()), error)
    if isinstance(cause, InputError):
        return str(cause)
    message = f"{type(cause).__name__}: {str(cause).strip().partition(chr(10))[0]}"
    if "out of memory" in message.lower():
        message += "; lower train.batch_size or features.size, or raise resources.workers"
    with suppress(OSError):  # a full disk may be the very cause
        log = job.workspace.failure_log(job.name, job.key)
        log.parent.mkdir(exist_ok=True)
        log.write_text("".join(traceback.format_exception(error)), encoding="utf-8")
        message += f" (traceback in {log})"
    return message
