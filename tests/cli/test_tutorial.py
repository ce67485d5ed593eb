"""The commands of docs/tutorial.md, on the data that its own script makes."""

import csv
import json
import subprocess
from contextlib import chdir
from pathlib import Path

import pytest

from benchmarks.stages import execute_here
from tests.manual import follow, invoke
from tests.serving.conftest import free_port


@pytest.fixture
def trained(monkeypatch):
    """Compute stages in this process and draw no page. Return a list of each run's trainings."""
    counts = []

    def execute(plan, retention, *_):
        state = execute_here(plan, retention).state
        counts.append(sum(state.requested[key].kind == "training" for key in state.computed))

    monkeypatch.setattr("vqalab.cluster.engine.execute", execute)
    monkeypatch.setattr("vqalab.api.studies.with_page", lambda results, _: results)
    return counts


@pytest.fixture
def port(ray_running):
    from ray import serve

    yield str(free_port())
    serve.shutdown()


@pytest.mark.usefixtures("slurm_commands")
def test_the_tutorial_leads_from_a_csv_file_to_an_endpoint(port, trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed = {}

    def run_command(program, *words):
        words = [word.replace("8000", port) for word in words]
        if program == "curl":
            printed[program] = subprocess.check_output([program, "--noproxy", "*", *words])
            return
        if words[0] == "serve":  # On a Ray that is running already, it deploys and returns.
            words += ["--address", "auto"]
        printed[words[0]] = invoke(*words)
        if words[0] == "submit":  # The stand-in for sbatch starts nothing, so run its job here.
            with chdir(next(Path("slurm-jobs").iterdir())):
                invoke("job")

    follow("tutorial.md", run_command)

    # The search trains four settings, then two and one of them further, and two more seeds.
    assert trained == [3, 3, 4 + 2 + 1 + 2, 2 * 2]
    results = json.loads(invoke("report", "search.yaml", "--json"))["results"]
    assert len([result for result in results if result["split"] == "test"]) == 2 * 5
    color = next(csv.DictReader(Path("questions.csv").read_text().splitlines()))["answer"]
    assert printed["ask"].split()[0] == json.loads(printed["curl"])["answer"] == color
