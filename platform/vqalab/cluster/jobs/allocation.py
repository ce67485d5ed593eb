"""A private Ray inside a SLURM allocation. Only processes that it started are ever ended."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from vqalab.cluster.connection import embedded, private_folder
from vqalab.cluster.hardware import local_node
from vqalab.cluster.jobs.slurm import OUTCOME, slurm
from vqalab.cluster.stopping import OUT_OF_TIME, Stopped, stopping_on
from vqalab.errors import InputError

_JOIN_SECONDS = 300


@contextmanager
def in_allocation(folder: Path) -> Iterator[None]:
    """With Ray on every granted node. Near the time limit, the job goes back into the queue."""
    count = int(os.environ["SLURM_JOB_NUM_NODES"])
    token, stalled = folder / "token" if count > 1 else None, folder / "stalled"
    try:
        with stopping_on((OUT_OF_TIME,)), embedded(token), ExitStack() as steps:
            if count > 1:
                _add_nodes(count, steps)
            yield
    except Stopped as stop:
        if not stop.is_out_of_time:
            raise
        if stop.has_advanced:
            stalled.unlink(missing_ok=True)
        elif stalled.exists():
            raise InputError(
                "the time limit came twice before any progress; raise --time"
            ) from None
        else:  # once, since reading new data or writing the report takes time too
            stalled.touch()
        print("The time limit is near; the job goes back into the queue.", file=sys.stderr)
        slurm("scontrol", "requeue", os.environ["SLURM_JOB_ID"])
        sys.exit(0)
    (folder / OUTCOME).write_text("finished")


def join(address: str) -> None:
    """Be one of the other nodes, on ports that no neighbour has."""
    node = local_node()
    with private_folder() as folder:
        options = {
            "address": address,
            "num-cpus": node.cpus,
            "num-gpus": node.gpus,
            "temp-dir": folder,
            "min-worker-port": 0,
            "max-worker-port": 0,
            "dashboard-agent-listen-port": 0,
        }
        command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block"]
        command += [f"--{name}={value}" for name, value in options.items()]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            signal.signal(signal.SIGTERM, lambda *_: process.terminate())


def _add_nodes(count: int, steps: ExitStack) -> None:
    import ray

    command = ["srun", "--overlap", f"--nodes={count - 1}", f"--ntasks={count - 1}"]
    command += [f"--exclude={os.environ['SLURMD_NODENAME']}", "--export=ALL", "--quiet"]
    if cpus := os.environ.get("SLURM_CPUS_PER_TASK"):  # which srun does not inherit
        command.append(f"--cpus-per-task={cpus}")
    command += [sys.executable, "-m", "vqalab", "job", "--join"]
    step = steps.enter_context(subprocess.Popen([*command, ray.get_runtime_context().gcs_address]))
    steps.callback(step.send_signal, signal.SIGTERM)
    deadline = time.monotonic() + _JOIN_SECONDS
    while (joined := sum(node["Alive"] for node in ray.nodes())) < count:
        if step.poll() is not None or time.monotonic() > deadline:
            raise InputError(f"only {joined} of the job's {count} nodes joined its Ray")
        time.sleep(0.5)
