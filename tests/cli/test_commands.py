"""Tests the commands that work on studies, each in a process of its own."""

import json
import re
import socket

import pytest
from typer.testing import CliRunner

from vqalab.cli.main import app

LOG_IMPORTS = ("-X", "importtime")


def imported_packages(finished):
    """Return the top-level packages that a process run with `LOG_IMPORTS` imported."""
    return set(re.findall(r"^import time:.*\| +(\w+)$", finished.stderr, re.MULTILINE))


def test_report_shows_an_unfinished_study_but_never_replaces_a_report_by_an_empty_one(lab):
    lab.compute()
    assert "1/2" in lab.command("report", "study.yaml", "--set", "seeds=[0, 1]").stdout
    forgot = lab.command("report", "study.yaml", "--set", "train.epochs=9")
    assert forgot.returncode == 2 and "same --set" in forgot.stderr
    (report,) = lab.workspace.glob("studies/tiny/**/report.md")
    assert "1/2" in report.read_text()


def test_plan_starts_no_ray(lab):
    planned = lab.command("plan", "study.yaml", "--set", "seeds=[3, 4]", python=LOG_IMPORTS)
    assert planned.returncode == 0 and re.search(r"gvqa +3, 4 +– +2 to run", planned.stdout)
    assert "ray" not in imported_packages(planned)
    assert planned.stderr.index("Checking the study") < planned.stderr.index(" numpy\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.yaml"], "missing.yaml: No such file"),
        (["study.yaml", "--set", "train.epoch=1"], "did you mean 'epochs'"),
        (["study.yaml", "--set", "data.path=nowhere"], "--set data.path: "),
        (["study.yaml", "--set", "data.path=vectors.txt"], "vectors.txt: no header row"),
        (["study.yaml", "--set", "resources={gpus: 1, workers: 999}"], "do not fit"),
        (["study.yaml", "--address", "http://head"], "HOST:PORT"),
        (["study.yaml", "--workspace", "vectors.txt"], "cannot be a workspace"),
    ],
)
def test_bad_input_exits_with_2_before_ray_starts(lab, arguments, message):
    finished = lab.command("run", *arguments, "--json", python=LOG_IMPORTS)
    assert finished.returncode == 2 and message in json.loads(finished.stdout)["error"]
    assert "Traceback" not in finished.stderr and "ray" not in imported_packages(finished)


def test_init_writes_the_examples_and_overwrites_nothing(lab):
    assert lab.command("init", "new").returncode == 0
    quickstart = lab.folder / "new" / "ablations" / "quickstart.yaml"
    assert "name: quickstart" in quickstart.read_text()
    quickstart.write_text("mine")
    assert "kept" in lab.command("init", "new").stdout and quickstart.read_text() == "mine"


def test_status_without_a_cluster_says_so_and_does_not_blame_the_token(tmp_path, monkeypatch):
    monkeypatch.delenv("RAY_API_SERVER_ADDRESS", raising=False)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))  # Nothing listens there, and nothing else can.
        address = f"http://127.0.0.1:{silent.getsockname()[1]}"
        monkeypatch.setattr("vqalab.cluster.jobs.ray_jobs._DEFAULT_ADDRESS", address)
        outcome = CliRunner().invoke(app, ["status", "--workspace", str(tmp_path)])
    assert "nothing is running" in outcome.output and "no Ray dashboard answers" in outcome.output
    assert "token" not in outcome.output.replace(str(tmp_path), "")
