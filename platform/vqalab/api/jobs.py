"""Submitting a study to a cluster, from the command line and from Python; and the job's own end."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console

from vqalab.api.studies import Overrides, leased_workspace, load_study, run_in
from vqalab.cluster.connection import connected
from vqalab.cluster.jobs.job_package import unpack
from vqalab.cluster.jobs.queue import Queue, SubmittedJob
from vqalab.errors import InputError
from vqalab.paths import DEFAULT_WORKSPACE
from vqalab.report.results import Results
from vqalab.store.paths import LocalPath, StoragePath
from vqalab.store.workspace import Workspace

_CHECK_SECONDS = 120


def submit(
    study: str | Path,
    *,
    set: Overrides = (),
    workspace: str | Path = DEFAULT_WORKSPACE,
    address: str | None = None,
    python: str | None = None,
    slurm: bool | Sequence[str] = False,
) -> SubmittedJob:
    """Start the study on the Ray cluster whose dashboard is at `address`, or on SLURM.

    `slurm` may be a list of sbatch's options. What the job refuses in its first two minutes,
    such as data that a node cannot see, raises `InputError` here.
    """
    loaded = load_study(study, set)
    StoragePath.at(workspace)
    if slurm is False:
        job = open_queue(address, python=python).start(loaded, str(workspace))
        job.await_checks(_CHECK_SECONDS)
        return job
    if python:
        raise InputError("--python has no effect with --slurm, whose job runs this Python")
    queue = open_queue(address, slurm=slurm)
    # The queue may take days to tell what this node can tell now.
    loaded.require_data()
    Workspace.open(workspace)
    return queue.start(loaded, str(workspace))


def open_queue(
    address: str | None, *, python: str | None = None, slurm: bool | Sequence[str] = False
) -> Queue:
    if slurm is False:
        from vqalab.cluster.jobs.ray_jobs import RayJobs

        return RayJobs(address, python or "python")
    if address:
        raise InputError("--address has no effect with --slurm")
    from vqalab.cluster.jobs.slurm import Slurm

    return Slurm(() if slurm is True else [slurm] if isinstance(slurm, str) else slurm)


@contextmanager
def run_job_package(folder: Path, *, on_slurm: bool) -> Iterator[Results]:
    """The job has succeeded only if the `with` block does."""
    from vqalab.cluster.jobs.allocation import in_allocation
    from vqalab.cluster.libraries import lacking_libraries
    from vqalab.cluster.node_requirements import NodeRequirements

    InputError.raise_for([f"the head lacks {library}" for library in lacking_libraries()])
    study, location = unpack(folder)
    study.require_data()
    if isinstance(place := StoragePath.at(location), LocalPath) and not place.path.parent.is_dir():
        raise InputError(
            f"the cluster has no folder {place.path.parent}; name a --workspace that it shares"
        )
    with (
        in_allocation(folder) if on_slurm else connected("auto"),
        leased_workspace(location) as workspace,
    ):
        from vqalab.cluster.nodes import cluster_allocation, require_visible

        # At once, since reading the data may take minutes.
        cluster_allocation(study.schema.resources)
        require_visible(NodeRequirements.of(workspace, study.paths()))
        yield run_in(workspace, study, None, Console(stderr=True))
