"""The commands that work on a cluster's jobs."""

import json
import shlex
import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from vqalab.cli.guard import EXIT_FAILED, AsJson, guarded
from vqalab.cli.studies import Overrides, StudyFile, WorkspaceFolder, show_run
from vqalab.errors import InputError
from vqalab.paths import DEFAULT_WORKSPACE

Dashboard = Annotated[
    str | None,
    typer.Option(
        "--address",
        metavar="URL",
        help="The cluster's dashboard. By default RAY_API_SERVER_ADDRESS or http://127.0.0.1:8265.",
    ),
]
OnSlurm = Annotated[bool, typer.Option("--slurm", help="On SLURM, from one of its login nodes.")]
JobName = Annotated[
    str | None, typer.Argument(metavar="[JOB]", help="A job's id, or a study's name.")
]
_JOBS_LISTED = 20


def submit(
    study: StudyFile,
    options: Annotated[list[str] | None, typer.Argument(metavar="[-- SBATCH-OPTIONS]")] = None,
    overrides: Overrides = None,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    address: Dashboard = None,
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="The head's Python, if not `python`.")
    ] = None,
    slurm: OnSlurm = False,
    as_json: AsJson = False,
) -> None:
    """Start a study on a cluster, where it goes on without this machine."""
    from vqalab.api import jobs

    with guarded(as_json, interrupted="a job that was submitted goes on; see `vqalab status`"):
        if options and not slurm:
            raise InputError(f"{options[0]}: sbatch's options need --slurm")
        where: dict[str, Any] = {"address": address, "slurm": (options or True) if slurm else False}
        job = jobs.submit(study, set=overrides or (), workspace=workspace, python=python, **where)
        state = job.status()
    _show([state], state, as_json)
    if not as_json:
        place = " --slurm" if slurm else f" --address {shlex.quote(address)}" if address else ""
        print(f"Next: vqalab logs {job.id} --follow{place}")
    raise typer.Exit(EXIT_FAILED if state["state"] == "failed" else 0)


def status(
    name: JobName = None, address: Dashboard = None, slurm: OnSlurm = False, as_json: AsJson = False
) -> None:
    """Show how far a job is, or the latest jobs."""
    from vqalab.api.jobs import SubmittedJob, open_queue

    with guarded(as_json):
        queue = open_queue(address, slurm=slurm)
        if name:
            jobs = [queue.find(name).status()]
        else:
            latest = list(queue.states().items())[-_JOBS_LISTED:]
            jobs = [SubmittedJob(queue, id).described(state) for id, state in latest]
    _show(jobs, jobs[0] if name else {"jobs": jobs}, as_json)


def logs(
    name: JobName = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Until it ends; exit 1 unless it finished.")
    ] = False,
    address: Dashboard = None,
    slurm: OnSlurm = False,
) -> None:
    """Print a job's log, by default the newest's."""
    from vqalab.api.jobs import open_queue

    output = sys.stdout
    with guarded(interrupted="the job goes on"):
        job = open_queue(address, slurm=slurm).find(name)
        for text in job.follow() if follow else [job.logs()]:
            print(text, end="", file=output, flush=True)
        has_failed = follow and job.status()["state"] != "finished"
    raise typer.Exit(EXIT_FAILED if has_failed else 0)


def stop(
    name: Annotated[str, typer.Argument(metavar="JOB", help="A job's id, or a study's name.")],
    address: Dashboard = None,
    slurm: OnSlurm = False,
    as_json: AsJson = False,
) -> None:
    """End a job, after its training has saved checkpoints. Submitting again continues it."""
    from vqalab.api.jobs import open_queue

    with guarded(as_json, interrupted="the job is still stopping"):
        state = open_queue(address, slurm=slurm).find(name, active_first=True).stop()
    _show([state], state, as_json)


def requirements() -> None:
    """Print the libraries that a cluster's nodes need, at this machine's versions."""
    from vqalab.cluster.libraries import pinned_requirements

    print("\n".join(pinned_requirements()))


def job(slurm: bool = False, join: str | None = None) -> None:
    """What a submitted job runs, in the folder that it carries."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with guarded(interrupted="submitting again continues from here"):
        if join:
            from vqalab.cluster.jobs import allocation

            allocation.join(join)
            return
        try:
            from vqalab.api.jobs import run_job_package
        except ImportError as error:
            cause = f"{sys.executable} lacks {error.name}; see `vqalab requirements` and --python"
            raise InputError(cause) from None
        with run_job_package(Path.cwd(), on_slurm=slurm) as results:
            show_run(results, as_json=False)


def _show(jobs: list[dict[str, Any]], reply: dict[str, Any], as_json: bool) -> None:
    from vqalab.cli.display import show_jobs

    if as_json:
        print(json.dumps(reply))
    else:
        show_jobs(jobs)
