from unittest.mock import patch

import pytest
import torch

from tests.lab import SAN, accuracies, trained, weights
from vqalab import InputError
from vqalab.api import studies
from vqalab.cluster.hardware import Allocation, Node
from vqalab.study.schema import Resources

pytestmark = pytest.mark.usefixtures("ray_running")

FLAKY = """
import os
from dataclasses import replace
from pathlib import Path

from vqalab.models.san.family import San
from vqalab.models.classifier.stages import train_classifier

FAULT = Path(__file__).with_name("fault")


def train_or_fail(run, seed, **arguments):
    if seed == 1 and FAULT.exists():
        (run.output / "weights.safetensors").write_text("half")
        if FAULT.read_text() == "crash":
            os._exit(1)
        raise OSError(28, "No space left on device")
    return train_classifier(run, **arguments)


class Flaky(San):
    def train(self, setup):
        stage = super().train(setup)["san"]
        arguments = {**stage.arguments, "seed": setup.seed}
        return {"san": replace(stage, function=train_or_fail, arguments=arguments)}
"""
FLAKY_MODEL = SAN.replace("san", "'flaky:Flaky'")


def test_ray_gives_the_numbers_of_a_plain_process(lab):
    lab.add(
        f"variants: {{gvqa: {{}}, ce: {{model.concept_extractor: lstm}}, san: {{model: {SAN}}}}}"
    )
    on_ray = lab.run("seeds=[0, 1]")
    assert on_ray.stages["cached"] == on_ray.stages["failed"] == 0
    assert lab.run("seeds=[0, 1]").stages == {
        "computed": 0,
        "cached": on_ray.stages["computed"],
        "failed": 0,
    }
    assert accuracies(lab.twin().results("seeds=[0, 1]")) == accuracies(on_ray)


@pytest.mark.parametrize(
    ("fault", "cause", "rows"),
    [
        pytest.param("full", "No space left", "a", id="error in a trial", marks=pytest.mark.long),
        pytest.param("crash", "worker died", "a", id="crash in a trial"),
        pytest.param("full", "No space left", "ab", id="error in a shared stage"),
        pytest.param("crash", "worker died", "ab", id="crash in a shared stage"),
    ],
)
def test_a_failed_cell_spares_the_others_and_a_rerun_repairs_only_it(lab, fault, cause, rows):
    (lab.folder / "flaky.py").write_text(FLAKY)
    (lab.folder / "fault").write_text(fault)
    lab.add(f"variants: {{{', '.join(f'{row}: {{model: {FLAKY_MODEL}}}' for row in rows)}}}")
    lab.add("seeds: [0, 1, 2]")
    broken = lab.run()
    assert {failure["seed"] for failure in broken.failures} == {1}
    assert cause in broken.failures[0]["error"]
    assert broken.tables[0].rows[0][1] == "2/3" and broken.stages["failed"] == 1
    with patch("vqalab.api.studies.with_page", lambda results, _: results):
        assert studies.report(lab.study, workspace=lab.workspace).failures == broken.failures
    (lab.folder / "fault").unlink()
    repaired = lab.run()
    assert not repaired.failures and repaired.tables[0].rows[0][1] == "3"
    assert repaired.stages["computed"] == 5  # one training, and predictions and scores on two parts


def test_two_workers_train_the_model_that_one_does(lab):
    # 320 rows in batches of 29 leave a last batch of one, so one worker has nothing to do.
    lab.add("model.vcc_loss: false\nmodel.cluster_predictor: lstm\ntrain.batch_size: 29")
    lab.add("train.optimizer: sgd")
    alone = lab.compute()
    pair = lab.twin()
    assert not pair.run("resources.workers=2").failures
    for name in ("classifier", "joint"):
        one, two = trained(alone, name), trained(pair.plan(), name)
        torch.testing.assert_close(weights(two), weights(one), atol=1e-5, rtol=1e-4)
        assert two.facts["curve"][-1] == pytest.approx(one.facts["curve"][-1], rel=1e-4)


@pytest.mark.parametrize("trials", [2, pytest.param(8, marks=pytest.mark.long)])
def test_trials_on_ray_train_all_end_and_leak_nothing(lab, trials):
    import ray

    lab.add(f"variants: {{san: {{model: {SAN}}}}}\nresources.workers: 2")
    space = "{train.lr: {loguniform: [1e-4, 1e-1]}}"
    halving = f"trials: {trials}, rungs: 2, halving_factor: {trials}"
    results = lab.run(f"search={{space: {space}, {halving}}}")
    assert not results.failures
    rungs = sorted(trial["rung"] for trial in results.searches[0]["trials"])
    assert rungs == [0] * (trials - 1) + [1]
    groups = ray.util.placement_group_table().values()
    assert not [g for g in groups if g["state"] != "REMOVED" and g["bundles"][0].get("CPU")]
    assert not list((lab.workspace / "checkpoints").iterdir())


def test_asking_for_more_than_the_cluster_has_fails_at_once(lab):
    with pytest.raises(InputError, match=r"999 worker\(s\) with \d+ CPU\(s\) and 1 GPU"):
        lab.run("resources={gpus: 1, workers: 999}")


@pytest.mark.parametrize(
    ("resources", "nodes", "expected"),
    [
        ({}, [(2, 0)], Allocation(1, 1, 0, 2)),
        ({"workers": 2}, [(3, 0)], Allocation(2, 1, 0, 1)),
        ({}, [(4, 0), (16, 1), (16, 1)], Allocation(1, 8, 1, 2, stages_per_gpu=4)),
        ({}, [(4, 1)], Allocation(1, 2, 1, 1, stages_per_gpu=2)),
        ({}, [(2, 2)], Allocation(1, 1, 1, 2, light_cpus=0)),
        ({"gpus": 1}, [(16, 1)], Allocation(1, 8, 1, 1)),
        ({"gpus": 0.25}, [(16, 1)], Allocation(1, 2, 0.25, 4)),
        ({"gpus": 0.4}, [(16, 2)], Allocation(1, 1, 0.4, 4)),
        ({"gpus": 0}, [(16, 1)], Allocation(1, 1, 0, 16)),
    ],
)
def test_allocations(resources, nodes, expected):
    assert Allocation.of(Resources(**resources), [Node(*node) for node in nodes]) == expected


def test_a_gpu_that_torch_cannot_use_is_refused():
    from vqalab.cluster.gpu_check import require_usable_gpus

    # A worker without a share of a GPU sees none, and so fails as it would on an unusable one.
    with pytest.raises(
        InputError, match=r"a GPU of .* cannot be used: torch .*resources.gpus to 0"
    ):
        require_usable_gpus(share=0)
