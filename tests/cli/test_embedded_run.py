"""One `vqalab run` with a Ray of its own, under strace and with a grant of one CPU."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.test_commands import IMPORTS, imported
from tests.conftest import unavailable
from tests.lab import SAN, Lab

PROMISED = {"variant", "seed", "split_seed", "settings", "dataset", "split", "metrics", "protocol"}


@pytest.fixture(scope="module")
def lab(fixtures, tmp_path_factory):
    lab = Lab(shutil.copytree(fixtures, tmp_path_factory.mktemp("embedded") / "lab"))
    lab.add(f"variants: {{san: {{model: {SAN}}}, nan: {{model: {SAN}, train.lr: 1e38}}}}")
    lab.add("train.optimizer: sgd")
    return lab


@pytest.fixture(scope="module")
def first(lab):
    if not shutil.which("strace"):
        unavailable("strace is not installed")
    calls = "trace=connect,sendto,sendmsg,sendmmsg,execve"
    strace = ["strace", "-f", "--seccomp-bpf", "-qq", "-s", "2000", "-o", "trace", "-e", calls]
    env = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    return subprocess.run(
        [*strace, sys.executable, "-m", "vqalab", "run", "study.yaml", "--json"],
        cwd=lab.folder,
        env=env | {"SLURM_CPUS_PER_TASK": "1"},
        capture_output=True,
        text=True,
        timeout=600,
    )


def test_it_reports_its_progress_its_results_and_a_failed_cell(first):
    output = json.loads(first.stdout)
    assert first.returncode == 1, "pitfall 17: a failed cell must not exit with 0"
    assert "failed: nan (seed 0)" in first.stderr and "Traceback" not in first.stderr
    assert re.search(r"\d+ done, \d+ cached, \d+ left", first.stderr)
    assert output["stages"]["failed"] == 1 and Path(output["report"]).is_file()
    assert output["results"][0].keys() >= PROMISED


def test_it_connects_to_loopback_alone_and_keeps_to_its_grant(lab, first):
    trace = (lab.folder / "trace").read_text(errors="replace")
    found = re.findall(r'inet_addr\("([^"]+)"|inet_pton\(AF_INET6, "([^"]+)"', trace)
    assert found and {v4 or v6 for v4, v6 in found} <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert re.search(r"--static_resource_list=[^\"]*CPU,1[,\"]", trace)


def test_a_rerun_needs_neither_ray_nor_torch(lab, first):
    only_san = f"variants={{san: {{model: {SAN}}}}}"
    again = lab.command("run", "study.yaml", "--set", only_san, python=IMPORTS)
    assert again.returncode == 0 and "Stages: 0 computed" in again.stdout
    accuracy = json.loads(first.stdout)["results"][0]["metrics"]["accuracy"]
    assert f"{accuracy:.2f}" in again.stdout
    assert "pyarrow" in imported(again) and not imported(again) & {"ray", "torch"}
