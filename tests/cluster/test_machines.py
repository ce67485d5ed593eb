"""What starting, joining and submitting ask of Ray on various machines. No Ray is started."""

import subprocess
import sys
from unittest.mock import Mock

import pytest
import ray

from vqalab import InputError
from vqalab.api.studies import load_study
from vqalab.cluster import connection, ray_internals
from vqalab.cluster.hardware import Node
from vqalab.cluster.jobs import ray_jobs


@pytest.fixture
def ray_init(monkeypatch):
    """Stand in for `ray.init`, and leave alone any Ray that other tests have started."""
    monkeypatch.setattr(connection, "is_connected", lambda: False)
    monkeypatch.setattr(ray, "init", Mock())
    monkeypatch.setattr(ray, "shutdown", Mock())
    for name in ("prepare_start", "forget_token"):
        monkeypatch.setattr(ray_internals, name, Mock())
    monkeypatch.setattr(ray_internals, "usable_cpus", lambda: 4)
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    return ray.init


@pytest.mark.parametrize(
    ("system", "nvidia_cards", "offered"), [("darwin", 0, 0), ("linux", 0, None), ("linux", 2, 2)]
)
def test_ray_does_not_count_apples_gpu(ray_init, monkeypatch, system, nvidia_cards, offered):
    monkeypatch.setattr(connection, "sys", Mock(platform=system))
    monkeypatch.setattr(connection, "local_node", lambda: Node(4, nvidia_cards))
    with connection.connected():
        assert ray_init.call_args.kwargs["num_gpus"] == offered


def test_a_start_that_times_out_is_explained(ray_init):
    ray_init.side_effect = Exception("The current node timed out during startup.")
    with pytest.raises(OSError, match=r"Ray did not start.*timed out"), connection.connected():
        pass


def test_windows_is_refused_before_ray_starts(ray_init, monkeypatch):
    monkeypatch.setattr(connection, "sys", Mock(platform="win32"))
    with pytest.raises(InputError, match="WSL 2"), connection.connected():
        pass
    ray_init.assert_not_called()


def test_the_api_is_imported_without_the_signals_that_windows_lacks():
    code = (
        "import signal; del signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP, signal.SIGKILL\n"
        "from vqalab import export, plan, run, submit; import vqalab.cluster.stopping"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("token", ["made-up", ""])
def test_the_hubs_token_reaches_a_job_and_its_workers(ray_init, lab, monkeypatch, token):
    monkeypatch.setenv("HF_TOKEN", token)
    monkeypatch.setattr(ray_jobs, "job_client", Mock())
    monkeypatch.setattr(ray_jobs.requests, "head", lambda *_, **__: None)
    ray_jobs.RayQueue(None, "python").submit(load_study(lab.study, ()), "workspace")
    with connection.connected("auto"):
        for request in (ray_jobs.job_client().submit_job, ray_init):
            variables = request.call_args.kwargs["runtime_env"]["env_vars"]
            assert variables.get("HF_TOKEN") == (token or None)
