"""Jobs on SLURM. Each has a folder with its script, its parcel and its log."""

import math
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from vqalab.cluster.jobs.job_package import pack
from vqalab.cluster.jobs.queue import Queue, State
from vqalab.cluster.stopping import GRACE_SECONDS, OUT_OF_TIME
from vqalab.errors import InputError
from vqalab.study.study import Study

FOLDER = "slurm-jobs"
OUTCOME = "outcome"
_NUMBER = "number"
_CPUS_PER_GPU = 8


class Slurm(Queue):
    poll_seconds = 5  # its controller serves the whole site

    def __init__(self, options: Sequence[str] = ()) -> None:
        """`options` go to sbatch, and override the script's."""
        self._folder, self._options = Path.cwd() / FOLDER, options

    def __str__(self) -> str:
        return f"in {self._folder}"

    def submit(self, id: str, study: Study, workspace: str) -> None:
        folder, script = self._folder / id, self._script(id, study)
        folder.mkdir(parents=True)
        try:
            pack(study, workspace, folder)
            (folder / "job.sh").write_text(script, encoding="utf-8")
            reply = slurm("sbatch", "--parsable", *self._options, "job.sh", folder=folder)
        except InputError:
            shutil.rmtree(folder)
            raise
        (folder / _NUMBER).write_text(reply.partition(";")[0])

    def states(self) -> dict[str, State]:
        listed = slurm("squeue", "--me", "--noheader", "--format=%i %T").splitlines()
        queued = dict(line.split()[:2] for line in listed)

        def state(folder: Path) -> State:
            if now := queued.get((folder / _NUMBER).read_text()):
                return "running" if now in ("RUNNING", "COMPLETING") else "pending"
            outcome = (folder / OUTCOME).read_text() if (folder / OUTCOME).exists() else None
            return "finished" if outcome == "finished" else "stopped" if outcome else "failed"

        numbers = sorted(self._folder.glob(f"*/{_NUMBER}"), key=lambda file: file.stat().st_mtime)
        return {file.parent.name: state(file.parent) for file in numbers}

    def log(self, id: str) -> str:
        log = self._folder / id / "log"
        return log.read_text("utf-8", "replace") if log.exists() else ""

    def stop(self, id: str) -> None:
        number = (self._folder / id / _NUMBER).read_text()
        # To the driver alone, so that its workers live long enough to save their checkpoints.
        gently = ["--batch", "--signal=TERM"] * (self.states()[id] == "running")
        slurm("scancel", *gently, number)
        (self._folder / id / OUTCOME).write_text("stopped")

    def _script(self, id: str, study: Study) -> str:
        resources = study.schema.resources
        nodes = re.search(r"(?:^| )(?:-N ?|--nodes[= ])([1-9]\d*)", " ".join(self._options))
        workers = math.ceil(resources.workers / int(nodes[1] if nodes else 1))
        gpus = resources.gpus
        if gpus is None:
            gpus = "gpu" in slurm("sinfo", "--noheader", "--format=%G")
        options = [
            f"--job-name={id}",
            "--output=log",
            "--open-mode=append",
            "--requeue",
            f"--signal=B:{OUT_OF_TIME.name.removeprefix('SIG')}@{GRACE_SECONDS + 30}",
            "--nodes=1",
            "--ntasks-per-node=1",
        ]
        if not self._has_option("--cpus-per-gpu"):
            cpus = resources.cpus or (_CPUS_PER_GPU if gpus else 1)
            options.append(f"--cpus-per-task={workers * cpus}")
        if gpus and not self._has_option("-G", "--gpus", "--gres"):
            options.append(f"--gpus-per-node={workers * math.ceil(gpus)}")
        lines = [
            "#!/bin/sh",
            *(f"#SBATCH {option}" for option in options),
            'export PYTHONPATH="$PWD${PYTHONPATH:+:$PYTHONPATH}"',
            f"exec {shlex.quote(sys.executable)} -m vqalab job --slurm",
        ]
        return "\n".join([*lines, ""])

    def _has_option(self, *names: str) -> bool:
        return any(option.startswith(names) for option in self._options)


def slurm(*command: str, folder: Path | None = None) -> str:
    if not shutil.which(command[0]):
        raise InputError(f"{command[0]} is not on this machine; use --slurm on a login node")
    reply = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if reply.returncode:
        raise InputError(reply.stderr.strip())
    return reply.stdout.strip()
