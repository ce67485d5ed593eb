import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
from safetensors import safe_open

from tests.cluster.network import eventually
from tests.conftest import unavailable
from tests.lab import SAN, accuracies, trained, training_claims, weights
from vqalab.api import studies


@pytest.fixture
def start(lab):
    """Starts `vqalab run` with a Ray of its own, as the leader of a terminal's process group."""
    started = []

    def start(**env):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("RAY_")}
        command = [sys.executable, "-m", "vqalab", "run", lab.study, "--json"]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(
            subprocess.Popen(
                [*command, f"--workspace={lab.workspace}"],
                cwd=lab.folder / "data",  # a run must not depend on the current folder
                env=inherited | env,
                start_new_session=True,
                **options,
            )
        )
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)


def test_stopped_runs_save_their_training_and_spare_a_neighbour(lab, start):
    """Two runs share a workspace. When one is stopped, the other takes over its training."""
    lab.add(f"variants: {{san: {{model: {SAN}}}}}\ntrain.epochs: 250")
    (long := lab.folder / ("t" * (119 - len(str(lab.folder))))).mkdir()
    granted = {"SLURM_CPUS_PER_TASK": "1", "TMPDIR": str(long)}
    claims = training_claims(lab)
    runs = [start(**granted), start(**granted)]

    def step():
        (checkpoint,) = lab.workspace.glob("checkpoints/*.safetensors")
        with safe_open(checkpoint, "pt") as saved:
            return json.loads(saved.metadata()["state"])["progress"][0]

    def training():
        """Wait for a claim that lasts. A run that finds another's drops its own at once."""
        while True:
            claim = eventually(claims)[0]
            time.sleep(1)
            if claims() == [claim]:
                return next(run for run in runs if f"-{run.pid}-" in claim.name)

    training().send_signal(signal.SIGTERM)
    first = eventually(lambda: next((run for run in runs if run.poll() is not None), None))
    assert first.returncode == 130 and "Traceback" not in first.communicate()[1]
    saved = step()
    runs.remove(first)
    os.killpg(training().pid, signal.SIGINT)  # as Ctrl-C does
    assert runs[0].wait(100) == 130 and "Traceback" not in runs[0].communicate()[1]
    assert 0 < saved < step() < 2500

    resumed, whole = trained(lab.compute(), "san"), trained(lab.twin().compute(), "san")
    assert resumed.facts == whole.facts
    assert all(weight.equal(weights(whole)[name]) for name, weight in weights(resumed).items())
    assert not [*lab.workspace.glob("runs/*"), *lab.workspace.glob("claims/*")]


@pytest.fixture
def small_disk(lab):
    lab.workspace.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=20m", "none", lab.workspace]
    if subprocess.run(mount, capture_output=True).returncode:
        unavailable("a full disk needs the right to mount one")
    yield
    subprocess.run(["umount", "--lazy", lab.workspace], check=True)


def test_a_full_disk_fails_clearly_and_the_same_command_then_finishes(ray_running, lab, small_disk):
    lab.add(f"variants: {{san: {{model: {SAN}}}}}\nseeds: [0, 1, 2]")
    lab.run("seeds=[0]")
    ballast = lab.workspace / "ballast"
    ballast.write_bytes(bytes(shutil.disk_usage(lab.workspace).free - 120_000))
    with pytest.raises(OSError, match="No space left"):
        lab.run()
    assert studies.gc(lab.workspace, delete=True).kept_bytes
    ballast.unlink()
    repaired = lab.run()
    assert not repaired.failures and 0 < repaired.stages["computed"] <= 10
    assert accuracies(repaired) == accuracies(lab.twin().results())
