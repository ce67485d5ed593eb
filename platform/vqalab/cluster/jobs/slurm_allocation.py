"""Runs a private Ray inside a SLURM allocation. It only ever ends processes that it started."""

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
from vqalab.cluster.jobs.slurm import OUTCOME_FILE, run_slurm
from vqalab.cluster.stopping import OUT_OF_TIME, Stopped, stopping_on
from vqalab.errors import InputError

_JOIN_SECONDS = 300


@contextmanager
def ray_in_allocation(folder: Path) -> Iterator[None]:
    """Run the block with Ray on every granted node, and record in `folder` that the job finished.

    Near the time limit, the job goes back into the queue, unless it has twice made no progress.
    """
    node_count = int(os.environ["SLURM_JOB_NUM_NODES"])
    token_file = folder / "token" if node_count > 1 else None
    stall_marker = folder / "stalled"
    try:
        with stopping_on((OUT_OF_TIME,)), embedded(token_file), ExitStack() as stack:
            if node_count > 1:
                _add_nodes(node_count, stack)
            yield
    except Stopped as stop:
        if not stop.is_out_of_time:
            raise
        if stop.has_advanced:
            stall_marker.unlink(missing_ok=True)
        elif stall_marker.exists():
            message = "the time limit came twice before any progress; raise --time"
            raise InputError(message) from None
        else:  # One stall is allowed, since reading new data or writing the report takes time too.
            stall_marker.touch()
        print("The time limit is near; the job goes back into the queue.", file=sys.stderr)
        run_slurm("scontrol", "requeue", os.environ["SLURM_JOB_ID"])
        sys.exit(0)
    (folder / OUTCOME_FILE).write_text("finished")


def join_head(address: str) -> None:
    """Add this node to the Ray at `address`, until the job ends.

    It uses whichever ports are free, since other jobs may share the machine.
    """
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


def _add_nodes(node_count: int, stack: ExitStack) -> None:
    """Run `join_head` on each of the other nodes, and wait until all have joined."""
    import ray

    command = ["srun", "--overlap", f"--nodes={node_count - 1}", f"--ntasks={node_count - 1}"]
    command += [f"--exclude={os.environ['SLURMD_NODENAME']}", "--export=ALL", "--quiet"]
    if cpus := os.environ.get("SLURM_CPUS_PER_TASK"):  # srun does not inherit this setting.
        command.append(f"--cpus-per-task={cpus}")
    command += [sys.executable, "-m", "vqalab", "job", "--join"]
    step = stack.enter_context(subprocess.Popen([*command, ray.get_runtime_context().gcs_address]))
    stack.callback(step.send_signal, signal.SIGTERM)
    deadline = time.monotonic() + _JOIN_SECONDS
    while (joined := sum(node["Alive"] for node in ray.nodes())) < node_count:
        if step.poll() is not None or time.monotonic() > deadline:
            raise InputError(f"only {joined} of the job's {node_count} nodes joined its Ray")
        time.sleep(0.5)
