"""Runs jobs on SLURM. Each job has a folder with its job package, its script and its log."""

import math
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from vqalab.cluster.jobs.job_package import write_job_package
from vqalab.cluster.jobs.queue import JobQueue, JobState
from vqalab.cluster.stopping import GRACE_SECONDS, OUT_OF_TIME
from vqalab.errors import InputError
from vqalab.study.study import Study

OUTCOME_FILE = "outcome"
"""This file says `finished` or `stopped`. A job that left the queue without it has failed."""
_NUMBER_FILE = "number"
"""This file holds the number by which SLURM knows the job."""
_CPUS_PER_GPU = 8
_MB_PER_CPU = 4 * 1024
_LEAST_MB = 16 * 1024  # Ray, the driver and SPICE's Java need this much however few CPUs work.


class SlurmQueue(JobQueue):
    """The SLURM jobs that were submitted from the current folder."""

    poll_seconds = 5  # SLURM's controller serves the whole site, so it is asked seldom.

    def __init__(self, options: Sequence[str]) -> None:
        """Pass `options` to sbatch, where they override those in the job's script."""
        self._folder, self._options = Path.cwd() / "slurm-jobs", options

    def __str__(self) -> str:
        return f"in {self._folder}"

    def enqueue(self, job_id: str, study: Study, workspace: str) -> None:
        folder, script = self._folder / job_id, self._batch_script(job_id, study)
        folder.mkdir(parents=True)
        try:
            write_job_package(study, workspace, folder)
            (folder / "job.sh").write_text(script, encoding="utf-8")
            reply = run_slurm("sbatch", "--parsable", *self._options, "job.sh", folder=folder)
        except InputError:
            shutil.rmtree(folder)
            raise
        (folder / _NUMBER_FILE).write_text(reply.partition(";")[0])

    def states(self) -> dict[str, JobState]:
        lines = run_slurm("squeue", "--me", "--noheader", "--format=%i %T").splitlines()
        queued = dict(line.split()[:2] for line in lines)

        def state(folder: Path) -> JobState:
            if slurm_state := queued.get((folder / _NUMBER_FILE).read_text()):
                return "running" if slurm_state in ("RUNNING", "COMPLETING") else "pending"
            file = folder / OUTCOME_FILE
            if not file.exists() or not (outcome := file.read_text()):
                return "failed"
            return "finished" if outcome == "finished" else "stopped"

        files = sorted(self._folder.glob(f"*/{_NUMBER_FILE}"), key=lambda f: f.stat().st_mtime)
        return {file.parent.name: state(file.parent) for file in files}

    def read_log(self, job_id: str) -> str:
        log = self._folder / job_id / "log"
        return log.read_text("utf-8", "replace") if log.exists() else ""

    def stop(self, job_id: str) -> None:
        number = (self._folder / job_id / _NUMBER_FILE).read_text()
        if self.states()[job_id] == "running":
            # Only the driver is signalled, so that its workers live to save their checkpoints.
            run_slurm("scancel", "--batch", "--signal=TERM", number)
        else:
            run_slurm("scancel", number)
        (self._folder / job_id / OUTCOME_FILE).write_text("stopped")

    def _batch_script(self, job_id: str, study: Study) -> str:
        """Return a script for sbatch that asks for the resources that one stage needs."""
        resources = study.schema.resources
        workers_per_node = math.ceil(resources.workers / (self._number_after("-N", "--nodes") or 1))
        gpus = resources.gpus
        if gpus is None:  # `auto` means a GPU for each worker, if the site has any.
            gpus = "gpu" in run_slurm("sinfo", "--noheader", "--format=%G")
        options = [
            f"--job-name={job_id}",
            "--output=log",
            "--open-mode=append",
            "--requeue",
            f"--signal=B:{OUT_OF_TIME.name.removeprefix('SIG')}@{GRACE_SECONDS + 30}",
            "--nodes=1",
            "--ntasks-per-node=1",
        ]
        cpus = workers_per_node * (resources.cpus or (_CPUS_PER_GPU if gpus else 1))
        if not self._has_option("--cpus-per-gpu"):
            options.append(f"--cpus-per-task={cpus}")
        options += self._memory_options(cpus)
        if gpus and not self._has_option("-G", "--gpus", "--gres"):
            options.append(f"--gpus-per-node={workers_per_node * math.ceil(gpus)}")
        lines = [
            "#!/bin/sh",
            *(f"#SBATCH {option}" for option in options),
            'export PYTHONPATH="$PWD${PYTHONPATH:+:$PYTHONPATH}"',
            f"exec {shlex.quote(sys.executable)} -m vqalab job --slurm",
        ]
        return "\n".join([*lines, ""])

    def _memory_options(self, cpus: int) -> list[str]:
        """Ask for memory in proportion to the CPUs, since a site's default is often too little."""
        if any(re.match(r"--mem(-per-[cg]pu)?(=|$)", option) for option in self._options):
            return []
        if self._has_option("--cpus-per-gpu"):
            return [f"--mem-per-cpu={_MB_PER_CPU}M"]
        cpus = self._number_after("-c", "--cpus-per-task") or cpus
        wanted = max(cpus * _MB_PER_CPU, _LEAST_MB)
        # sbatch refuses more than any node has. A site that does not count memory lists 1 MB.
        sizes = run_slurm("sinfo", "--noheader", "--exact", "--format=%m").split()
        largest = max((int(size) for size in sizes if size.isdecimal()), default=0)
        return [f"--mem={min(wanted, largest)}M"] if largest > 1 else []

    def _number_after(self, short: str, long: str) -> int | None:
        """Return the number that the user gave to one of sbatch's options."""
        found = re.search(rf"(?:^| )(?:{short} ?|{long}[= ])([1-9]\d*)", " ".join(self._options))
        return int(found[1]) if found else None

    def _has_option(self, *names: str) -> bool:
        return any(option.startswith(names) for option in self._options)


def run_slurm(*command: str, folder: Path | None = None) -> str:
    """Run one of SLURM's commands in `folder`, and return what it printed."""
    if not shutil.which(command[0]):
        raise InputError(f"{command[0]} is not on this machine; use --slurm on a login node")
    reply = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if reply.returncode:
        raise InputError(reply.stderr.strip())
    return reply.stdout.strip()
