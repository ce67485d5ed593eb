"""What runs beside what, and that neither this nor the number of workers changes a result."""

import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from tests.lab import PAIR, SAN, trained, weights
from vqalab.cluster.tasks import explain
from vqalab.store.work_item import ExecutionOptions, WorkItem

WAITING = """
import time
from dataclasses import replace
from pathlib import Path

from vqalab.models.classifier.stages import train_classifier
from vqalab.models.san.family import San


def train_after_a_score(run, **arguments):
    for _ in range(2400):
        if any(Path(__file__).parent.glob("workspace/stages/score/*/manifest.json")):
            return train_classifier(run, **arguments)
        time.sleep(0.1)
    raise TimeoutError("no other cell was scored meanwhile")


class Waiting(San):
    def train(self, setup):
        return {"san": replace(super().train(setup)["san"], function=train_after_a_score)}
"""
CRAMPED = """
from dataclasses import replace

import torch

from vqalab.models.classifier.stages import train_classifier
from vqalab.models.san.family import San


def refuse_many_rows(layer, inputs):
    if isinstance(layer, torch.nn.Embedding) and len(inputs[0]) > 8:
        raise torch.OutOfMemoryError("CUDA out of memory")


def train_in_little_memory(run, **arguments):
    with torch.nn.modules.module.register_module_forward_pre_hook(refuse_many_rows):
        facts = train_classifier(run, **arguments)
    return facts | {"accumulation": run.options.gradient_accumulation}


class Cramped(San):
    def train(self, setup):
        return {"san": replace(super().train(setup)["san"], function=train_in_little_memory)}
"""
ON_LOGICAL_CPUS = """
import sys
from unittest.mock import patch

import vqalab
from vqalab.cluster.hardware import Node

cpus, workspace, *overrides = sys.argv[1:]
with (
    patch("vqalab.api.studies.local_node", lambda: Node(int(cpus), 0)),
    patch("vqalab.cluster.connection.local_node", lambda: Node(int(cpus), 0)),
    patch("vqalab.cluster.ray_internals.usable_cpus", lambda: int(cpus)),
    patch("vqalab.api.studies.with_page", lambda results, _: results),
):
    assert not vqalab.run("study.yaml", set=overrides, workspace=workspace).failures
"""


def test_a_cell_is_trained_and_scored_while_other_cells_wait_for_a_shared_stage(ray_running, lab):
    (lab.folder / "waiting.py").write_text(WAITING)
    waiting = SAN.replace("san", "'waiting:Waiting'")
    lab.add(f"variants: {{a: {{model: {waiting}}}, b: {{model: {waiting}}}, c: {{model: {SAN}}}}}")
    assert not lab.run().failures


def test_workers_whose_batch_does_not_fit_start_again_and_train_the_same_model(ray_running, lab):
    (lab.folder / "cramped.py").write_text(CRAMPED)
    cramped = SAN.replace("san", "'cramped:Cramped'")
    lab.add(f"variants: {{san: {{model: {cramped}}}}}\ntrain.optimizer: sgd")
    assert not lab.run("resources.workers=2").failures
    pair = trained(lab.plan(), "san")
    assert (pair.facts["workers"], pair.facts["accumulation"]) == (2, 2)  # 32 rows, 8 at a time
    alone = trained(lab.twin().compute("resources.gradient_accumulation=4"), "san")
    torch.testing.assert_close(weights(pair), weights(alone), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    ("error", "gpu_share", "named"),
    [
        (torch.OutOfMemoryError("CUDA out of memory."), 1, set()),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED"), 0.5, {"gpus"}),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), 0.5, {"cpus", "accumulation"}),
        (MemoryError(), 1, {"cpus", "accumulation"}),
    ],
)
def test_the_advice_is_for_the_memory_that_ran_out(lab, error, gpu_share, named):
    plan = lab.plan()
    stage = plan.entries[0].cell.model.trained["vcc"]
    options = ExecutionOptions(gpu_share=gpu_share)
    message = explain(error, WorkItem.of(stage, workspace=plan.workspace, options=options))
    advice = message.partition("(traceback")[0]
    assert {word for word in ("gpus", "cpus", "accumulation") if word in advice} == named
    assert "features.size" in advice


def run_on_logical_cpus(lab, cpus, *overrides):
    """Run the study in a new workspace, on a Ray that believes that it has `cpus`."""
    other = replace(lab, workspace_name=f"on-{cpus}")
    command = [sys.executable, "-c", ON_LOGICAL_CPUS, str(cpus), other.workspace, *overrides]
    subprocess.run(command, cwd=lab.folder, check=True, timeout=600)
    return other


@pytest.mark.long
@pytest.mark.parametrize("cpus", [1, 2, 8])
def test_any_number_of_stages_at_once_gives_the_very_same_numbers(lab, cpus):
    lab.add(f"{PAIR}seeds: [0, 1]")
    lab.add("search: {space: {train.lr: {loguniform: [1e-3, 1e-1]}}, trials: 3, rungs: 2}")
    expected, other = lab.results(), run_on_logical_cpus(lab, cpus)
    results = other.results()
    assert results.stages["computed"] == 0
    assert (results.tables, results.searches) == (expected.tables, expected.searches)
    for cell, name in ((0, "vcc"), (3, "san")):
        ours, theirs = (weights(trained(one.plan(), name, cell)) for one in (lab, other))
        torch.testing.assert_close(theirs, ours, atol=0, rtol=0)


@pytest.mark.long
def test_eight_workers_train_the_model_that_one_does(lab):
    # 320 rows in batches of 29 leave a last batch of one, so seven workers have nothing to do.
    lab.add(f"variants: {{san: {{model: {SAN}}}}}\ntrain.optimizer: sgd\ntrain.batch_size: 29")
    expected, other = lab.results(), run_on_logical_cpus(lab, 8, "resources.workers=8")
    one, eight = trained(lab.plan(), "san"), trained(other.plan(), "san")
    assert eight.facts["workers"] == 8
    torch.testing.assert_close(weights(eight), weights(one), atol=1e-5, rtol=1e-4)
    assert other.results().tables == expected.tables
