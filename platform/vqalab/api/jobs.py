"""Submits a study to a cluster as a job, and runs it once the job has started there."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console

from vqalab.api.studies import Overrides, StudySource, leased_workspace, load_study, run_in
from vqalab.cluster.connection import connected
from vqalab.cluster.jobs.job_package import read_job_package
from vqalab.cluster.jobs.queue import JobQueue, SubmittedJob
from vqalab.cluster.run_status import running_studies
from vqalab.errors import InputError
from vqalab.paths import DEFAULT_WORKSPACE
from vqalab.report.results import Results
from vqalab.store.paths import LocalPath, StoragePath
from vqalab.store.workspace import Workspace

_CHECK_SECONDS = 120
_JOBS_LISTED = 20


def submit(
    study: StudySource,
    *,
    set: Overrides = (),
    workspace: str | Path = DEFAULT_WORKSPACE,
    address: str | None = None,
    python: str | None = None,
    slurm: bool | Sequence[str] = False,
) -> SubmittedJob:
    """Start a study on a Ray cluster or on SLURM, where it goes on without this machine.

    The job carries vqalab, the study and your model's code, but never the data or the workspace.
    Submitting the same study again continues it.

    Args:
        study: The study's YAML file, or a dictionary with the same keys.
        set: Settings to change, as dotted keys with their values or as texts that `--set` takes.
        workspace: A folder or URI that every node can see.
        address: The URL of the Ray cluster's dashboard. By default it is
            `RAY_API_SERVER_ADDRESS`, or else `http://127.0.0.1:8265`.
        python: The Python that runs Ray on the cluster's head, if that is not `python`.
        slurm: True to submit to SLURM from a login node, or a list of options for `sbatch`.

    Returns:
        The job, which has `status()`, `logs()`, `wait()` and `stop()`.

    Raises:
        InputError: The study is wrong, or the cluster cannot be reached. On Ray, this also raises
            what the job refuses in its first two minutes, such as data that a node cannot see.

    Example:
        >>> job = vqalab.submit("study.yaml", workspace="/mnt/shared/workspace")
        >>> job.wait()["state"]
        'finished'
    """
    loaded = load_study(study, set)
    StoragePath.at(workspace)  # This refuses a malformed location.
    if slurm is False:
        job = open_queue(address, python=python).submit(loaded, str(workspace))
        job.wait_for_checks(_CHECK_SECONDS)
        return job
    if python:
        raise InputError("--python has no effect with --slurm, whose job runs this Python")
    queue = open_queue(address, slurm=slurm)
    # The job may wait in the queue for days, so whatever this node can check is checked now.
    loaded.require_data()
    Workspace.open(workspace)
    return queue.submit(loaded, str(workspace))


def statuses(
    name: str | None, workspace: str | Path, address: str | None, *, slurm: bool
) -> list[dict[str, Any]]:
    """Return the status of the job or study `name`, or else of the latest jobs.

    Unless a cluster is named, the runs that are computing in the workspace come first.
    """
    names_cluster = slurm or address or "RAY_API_SERVER_ADDRESS" in os.environ
    runs = [] if slurm or address else running_studies(Workspace(StoragePath.at(workspace)))
    runs = [run for run in runs if name in (None, run["study"])]
    if runs and (name or not names_cluster):
        return runs
    try:
        queue = open_queue(address, slurm=slurm)
        states = {} if name else queue.states()
    except InputError as error:
        cause = f"nothing is running in {workspace}; {error}"
        raise InputError(str(error) if names_cluster else cause) from None
    if name:
        return [queue.find(name).status()]
    latest = list(states.items())[-_JOBS_LISTED:]
    return [*runs, *(SubmittedJob(queue, id).summarize(state) for id, state in latest)]


def open_queue(
    address: str | None, *, python: str | None = None, slurm: bool | Sequence[str] = False
) -> JobQueue:
    """Return the Ray cluster's queue or SLURM's. The arguments are those of `submit`."""
    if slurm is False:
        from vqalab.cluster.jobs.ray_jobs import RayQueue

        return RayQueue(address, python or "python")
    if address:
        raise InputError("--address has no effect with --slurm")
    from vqalab.cluster.jobs.slurm import SlurmQueue

    return SlurmQueue(() if slurm is True else [slurm] if isinstance(slurm, str) else slurm)


@contextmanager
def run_job_package(folder: Path, *, on_slurm: bool) -> Iterator[Results]:
    """Run the study that a job carries in `folder`, on the cluster, and yield its results.

    The job counts as finished only if the caller's `with` block ends without an error too.
    """
    from vqalab.cluster.jobs.slurm_allocation import ray_in_allocation
    from vqalab.cluster.libraries import lacking_libraries
    from vqalab.cluster.node_requirements import NodeRequirements

    InputError.raise_for([f"the head lacks {library}" for library in lacking_libraries()])
    study, location = read_job_package(folder)
    study.require_data()
    if isinstance(root := StoragePath.at(location), LocalPath) and not root.path.parent.is_dir():
        raise InputError(
            f"the cluster has no folder {root.path.parent}; name a --workspace that it shares"
        )
    connection = ray_in_allocation(folder) if on_slurm else connected("auto")
    with connection, leased_workspace(location) as workspace:
        from vqalab.cluster.nodes import cluster_allocation, require_visible

        # The cluster is checked first, since reading the data may take minutes.
        cluster_allocation(study.schema.resources)
        require_visible(NodeRequirements.of(workspace, study.paths()))
        yield run_in(workspace, study, None, Console(stderr=True))
