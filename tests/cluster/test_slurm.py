"""Tests SLURM jobs, using stand-ins for SLURM's commands that record how they were called."""

import os
import shutil
import signal
import subprocess
import time

import pytest

import vqalab
from tests.cluster.network import eventually
from tests.lab import SAN, training_claims


@pytest.fixture
def slurm(lab, slurm_commands, monkeypatch):
    monkeypatch.chdir(lab.folder)
    lab.add(f"variants: {{san: {{model: {SAN}}}}}")
    return slurm_commands


@pytest.mark.parametrize(
    ("resources", "options", "expected"),
    [
        ("{gpus: 0}", [], ["--cpus-per-task=1"]),
        ("{workers: 8}", ["-N", "2"], ["--cpus-per-task=32", "--gpus-per-node=4"]),
        ("{gpus: 0.25, cpus: 2}", ["--gres=gpu:a100:2"], ["--cpus-per-task=2"]),
    ],
)
def test_the_script_asks_for_what_one_stage_needs(lab, slurm, resources, options, expected):
    job = vqalab.submit(lab.study, set=[f"resources={resources}"], slurm=options or True)
    words = (lab.folder / "slurm-jobs" / job.id / "job.sh").read_text().split()
    assert [word for word in words if word.startswith(("--cpus", "--gpus"))] == expected
    assert (slurm / "sbatch.calls").read_text().split() == ["--parsable", *options, "job.sh"]


@pytest.mark.parametrize(
    ("resources", "options", "expected"),
    [
        ("{gpus: 0}", [], ["--mem=16384M"]),
        ("{gpus: 1}", [], ["--mem=32768M"]),
        ("{gpus: 1}", ["-c", "32"], ["--mem=131072M"]),
        ("{workers: 8}", [], ["--mem=200000M"]),
        ("{gpus: 1}", ["--cpus-per-gpu=4"], ["--mem-per-cpu=4096M"]),
        ("{gpus: 1}", ["--mem-per-gpu=20G"], []),
        ("{gpus: 1}", ["--mem", "0"], []),
    ],
)
def test_the_script_asks_for_memory_unless_the_user_does(lab, slurm, resources, options, expected):
    job = vqalab.submit(lab.study, set=[f"resources={resources}"], slurm=options or True)
    words = (lab.folder / "slurm-jobs" / job.id / "job.sh").read_text().split()
    assert [word for word in words if word.startswith("--mem")] == expected


def test_near_its_time_limit_a_job_saves_its_training_and_requeues(lab, slurm):
    claims = training_claims(lab, "train.epochs=100000")
    job = vqalab.submit(lab.study, set=["train.epochs=100000"], slurm=True)
    folder = lab.folder / "slurm-jobs" / job.id
    signal_name = (folder / "job.sh").read_text().partition("--signal=B:")[2].partition("@")[0]
    granted = {"SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "1", "SLURM_CPUS_PER_TASK": "1"}
    env = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    with subprocess.Popen([shutil.which("sh"), "job.sh"], cwd=folder, env=env | granted) as running:
        try:
            eventually(claims)
            time.sleep(1)
            running.send_signal(getattr(signal, f"SIG{signal_name}"))
            assert running.wait(100) == 0
        finally:
            running.kill()
    assert (slurm / "scontrol.calls").read_text() == "requeue 7\n"
    assert list(lab.workspace.glob("checkpoints/*.safetensors"))
    assert not (folder / "stalled").exists()
