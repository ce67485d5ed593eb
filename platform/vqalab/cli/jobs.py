"""Defines the commands that submit, watch and stop jobs on a cluster."""

import shlex
import signal
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import vqalab
from vqalab.cli.options import AsJson, SetOptions, StudyFile, WorkspaceFolder
from vqalab.cli.output import EXIT_FAILED, announced, exit_on_error, print_result
from vqalab.errors import InputError
from vqalab.paths import DEFAULT_WORKSPACE

Dashboard = Annotated[
    str | None,
    Option(
        metavar="URL",
        help="The cluster's dashboard. By default RAY_API_SERVER_ADDRESS or http://127.0.0.1:8265.",
    ),
]
OnSlurm = Annotated[bool, Option("--slurm", help="On SLURM, from one of its login nodes.")]
JobName = Annotated[str | None, Argument(metavar="[JOB]", help="A job's id, or a study's name.")]


@announced("Preparing the job")
def submit(
    study: StudyFile,
    options: Annotated[list[str] | None, Argument(metavar="[-- SBATCH-OPTIONS]")] = None,
    overrides: SetOptions = None,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    address: Dashboard = None,
    python: Annotated[
        str | None, Option(metavar="PATH", help="The head's Python, if not `python`.")
    ] = None,
    slurm: OnSlurm = False,
    as_json: AsJson = False,
) -> None:
    """Start a study on a cluster, where it goes on without this machine."""
    from vqalab.cli.display import show_job

    cluster: dict = {"address": address, "python": python, "slurm": options or slurm}
    with exit_on_error(as_json, "a job that was submitted goes on; see `vqalab status`"):
        if options and not slurm:
            raise InputError(f"{options[0]}: sbatch's options need --slurm")
        job = vqalab.submit(study, set=overrides or (), workspace=workspace, **cluster)
        summary = job.status()
    print_result(summary, as_json, show_job)
    if not as_json:
        flags = " --slurm" if slurm else f" --address {shlex.quote(address)}" if address else ""
        print(f"Next: vqalab logs {job.id} --follow{flags}")
    raise Exit(EXIT_FAILED if summary["state"] == "failed" else 0)


def status(
    name: JobName = None,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    address: Dashboard = None,
    slurm: OnSlurm = False,
    as_json: AsJson = False,
) -> None:
    """Show how far a job or a run in the workspace is, or list them."""
    from vqalab.api.jobs import statuses
    from vqalab.cli.display import show_job, show_jobs

    with exit_on_error(as_json):
        found = statuses(name, workspace, address, slurm=slurm)
    print_result(found[0] if name else {"jobs": found}, as_json, show_job if name else show_jobs)


def logs(
    name: JobName = None,
    follow: Annotated[
        bool, Option("--follow", "-f", help="Until it ends; exit 1 unless it finished.")
    ] = False,
    address: Dashboard = None,
    slurm: OnSlurm = False,
) -> None:
    """Print a job's log, by default the newest's."""
    from vqalab.api.jobs import open_queue

    stdout = sys.stdout  # This is the real one, which `exit_on_error` redirects.
    with exit_on_error(interrupt_hint="the job goes on"):
        job = open_queue(address, slurm=slurm).find(name)
        pieces = job.follow() if follow else [job.logs()]
        for piece in pieces:
            print(piece, end="", file=stdout, flush=True)
        if follow and job.status()["state"] != "finished":
            raise Exit(EXIT_FAILED)


@announced("Stopping the job")
def stop(
    name: Annotated[str, Argument(metavar="JOB", help="A job's id, or a study's name.")],
    address: Dashboard = None,
    slurm: OnSlurm = False,
    as_json: AsJson = False,
) -> None:
    """End a job, after its training has saved checkpoints. Submitting again continues it."""
    from vqalab.api.jobs import open_queue
    from vqalab.cli.display import show_job

    with exit_on_error(as_json, "the job is still stopping"):
        summary = open_queue(address, slurm=slurm).find(name, prefer_active=True).stop()
    print_result(summary, as_json, show_job)


def requirements() -> None:
    """Print the libraries that a cluster's nodes need, at this machine's versions."""
    from vqalab.cluster.libraries import pinned_requirements

    print("\n".join(pinned_requirements()))


def job(slurm: bool = False, join: str | None = None) -> None:
    """What a submitted job runs, in the folder that it carries."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with exit_on_error(interrupt_hint="submitting again continues from here"):
        if join:  # This is one of the other nodes of a SLURM job.
            from vqalab.cluster.jobs.slurm_allocation import join_head

            join_head(join)
            return
        try:
            from vqalab.api.jobs import run_job_package
        except ImportError as error:
            cause = f"{sys.executable} lacks {error.name}; see `vqalab requirements` and --python"
            raise InputError(cause) from None
        with run_job_package(Path.cwd(), on_slurm=slurm) as results:
            from vqalab.cli.display import show_results

            show_results(results)
            if results.failures:
                raise Exit(EXIT_FAILED)
