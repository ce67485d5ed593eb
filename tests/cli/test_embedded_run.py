"""Tests one `vqalab run` that starts its own Ray, under strace and with a grant of one CPU."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.test_commands import LOG_IMPORTS, imported_packages
from tests.conftest import unavailable
from tests.lab import SAN, Lab

DOCUMENTED_KEYS = {
    "variant",
    "seed",
    "split_seed",
    "settings",
    "dataset",
    "split",
    "metrics",
    "protocol",
}


@pytest.fixture(scope="module")
def lab(fixtures, tmp_path_factory):
    lab = Lab(shutil.copytree(fixtures, tmp_path_factory.mktemp("embedded") / "lab"))
    lab.add(f"variants: {{san: {{model: {SAN}}}, nan: {{model: {SAN}, train.lr: 1e38}}}}")
    lab.add("train.optimizer: sgd")
    return lab


@pytest.fixture(scope="module")
def first_run(lab):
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


def test_a_run_reports_its_progress_its_results_and_a_failed_cell(first_run):
    output = json.loads(first_run.stdout)
    assert first_run.returncode == 1, "a failed cell must not exit with 0"
    assert "failed: nan (seed 0)" in first_run.stderr and "Traceback" not in first_run.stderr
    assert re.search(r"\d+ done, \d+ cached, \d+ left", first_run.stderr)
    assert output["stages"]["failed"] == 1 and Path(output["report"]).is_file()
    assert output["results"][0].keys() >= DOCUMENTED_KEYS


def test_a_run_connects_to_loopback_alone_and_keeps_to_its_grant(lab, first_run):
    trace = (lab.folder / "trace").read_text(errors="replace")
    found = re.findall(r'inet_addr\("([^"]+)"|inet_pton\(AF_INET6, "([^"]+)"', trace)
    assert found and {v4 or v6 for v4, v6 in found} <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert re.search(r"--static_resource_list=[^\"]*CPU,1[,\"]", trace)


def test_a_rerun_needs_neither_ray_nor_torch(lab, first_run):
    only_san = f"variants={{san: {{model: {SAN}}}}}"
    again = lab.command("run", "study.yaml", "--set", only_san, python=LOG_IMPORTS)
    assert again.returncode == 0 and "Stages: 0 computed" in again.stdout
    accuracy = json.loads(first_run.stdout)["results"][0]["metrics"]["accuracy"]
    assert f"{accuracy:.2f}" in again.stdout
    assert "pyarrow" in imported_packages(again) and not imported_packages(again) & {"ray", "torch"}
