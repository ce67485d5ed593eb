"""The classifiers, trained on the device under test."""

import numpy as np
import pytest
import torch

from benchmarks.stages import run_stages
from tests.gpu.card import GPUS, IS_REAL, device_name, devices, on_device
from tests.gpu.test_generator_steps import Hungry
from tests.lab import PAIR, STUDY, accuracies, trained, weights
from tests.models.test_baselines import MODELS, variants
from vqalab.models.classifier.questions import Questions
from vqalab.store.work_item import ExecutionOptions
from vqalab.training import steps

NETWORKS = [name for name in MODELS if name not in ("prior", "inverted")]
GVQA = """
  gvqa: {model.debias: lmh}
  joint: {model.vcc_loss: false, model.concept_extractor: lstm}
"""
# Its largest tensors, [questions, regions, hidden], take far more memory than its weights.
WIDE_SAN = """\
variants: {san: {model: {family: san, sizes: {embedding: 8, hidden: 256}}}}
features.size: 448
train.batch_size: 320
train.optimizer: sgd
"""


def train_in_process(lab, device, **options):
    """Train all the study's networks, and return their artefacts."""
    plan = lab.plan()
    stages = [stage for entry in plan.entries for stage in entry.cell.model.trained.values()]
    run_stages(plan.state, stages, device, ExecutionOptions(**options))
    return [plan.cache.artefact(stage) for stage in stages]


def losses(artefacts):
    return [epoch["loss"] for artefact in artefacts for epoch in artefact.facts["curve"]]


def forget_networks(lab):
    """Remove the trained networks from the workspace, and keep their inputs."""
    plan = lab.plan()
    for stage in plan.state.requested.values():
        if stage.kind == "training":
            plan.cache.remove(stage)


# Each run on Ray costs a CPU minutes, and a later test has every precision on the pretend card.
@pytest.mark.parametrize("precision", ["bfloat16", "float32", "float16"][: None if IS_REAL else 1])
def test_ray_train_learns_what_a_cpu_does(ray_running, lab, precision):
    lab.study.write_text(STUDY + PAIR)
    expected = trained(lab.twin().compute(), "vcc").facts["curve"][-1]["loss"]
    lab.study.write_text(on_device(lab.study.read_text(), precision))
    assert not lab.run().failures and devices(lab) == {device_name()}
    loss = trained(lab.plan(), "vcc").facts["curve"][-1]["loss"]
    assert loss == pytest.approx(expected, rel=0.05)


def test_small_trials_of_every_family_are_packed_on_one_card(ray_running, lab):
    lab.study.write_text(on_device(STUDY, gpus=GPUS / 4) + variants(*MODELS))
    results = lab.run()
    assert len(accuracies(results)) == len(MODELS) and devices(lab) == {device_name()}


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_every_network_follows_the_cpus_curve_and_no_step_waits(card, lab, monkeypatch, precision):
    lab.study.write_text(STUDY + variants(*NETWORKS) + GVQA)
    expected = losses(train_in_process(lab, "cpu"))
    forget_networks(lab)
    train, waits_by_step = steps.StepRunner.train, []

    def counting(runner, rows, step):
        with card.counting_waits() as waits:
            loss = train(runner, rows, step)
        waits_by_step.append(waits if step else {})  # The first step sends tables to the card.
        return loss

    monkeypatch.setattr(steps.StepRunner, "train", counting)
    lab.add(f"train.precision: {precision}")
    tolerance = 0.005 if precision == "float32" else 0.1
    assert losses(train_in_process(lab, card.device)) == pytest.approx(expected, rel=tolerance)
    # Recording a graph waits once for each shape, as `torch.cuda.graph` begins.
    lines = {line for waits in waits_by_step for line in waits if "graphs.py" not in line}
    assert len(waits_by_step) > 200 and not lines


@pytest.mark.skipif(not GPUS, reason="a CPU has no graphs")
def test_replayed_graphs_train_the_very_weights_that_plain_steps_do(card, lab, monkeypatch):
    lab.study.write_text(on_device(STUDY) + variants("san", "updn", "nmn") + GVQA)
    replay, replays = torch.cuda.CUDAGraph.replay, []
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: replays.append(replay(g)))
    graphed = [
        {name: weight.clone() for name, weight in weights(artefact).items()}
        for artefact in train_in_process(lab, card.device, gradient_accumulation=2)
    ]
    assert len(replays) > 200
    forget_networks(lab)
    monkeypatch.setattr(steps, "GraphedFunction", lambda: None)
    plain = map(weights, train_in_process(lab, card.device, gradient_accumulation=2))
    torch.testing.assert_close(graphed, list(plain), rtol=0, atol=0)


def test_features_that_do_not_fit_train_the_same_model(card, lab, monkeypatch):
    lab.study.write_text(on_device(STUDY) + variants("san"))
    on_the_card = losses(train_in_process(lab, card.device))
    forget_networks(lab)
    monkeypatch.setattr("vqalab.models.classifier.questions.room_on", lambda *_: 0)
    assert losses(train_in_process(lab, card.device)) == on_the_card


def test_a_batch_that_does_not_fit_is_split_and_trains_the_same_model(card, lab):
    lab.study.write_text(STUDY + WIDE_SAN)
    (whole,) = train_in_process(lab, card.device)
    expected = {name: weight.clone() for name, weight in weights(whole).items()}
    forget_networks(lab)
    with card.limited_to(400 * 2**20):
        with pytest.raises(torch.OutOfMemoryError):  # It would rather have the card to itself.
            train_in_process(lab, card.device, shares_gpu_by_default=True)
        (split,) = train_in_process(lab, card.device)
    torch.testing.assert_close(weights(split), expected, rtol=1e-3, atol=1e-5)


def test_a_prediction_batch_that_does_not_fit_is_split(card, lab, monkeypatch):
    lab.study.write_text(STUDY + PAIR)
    plan = lab.compute()
    stages = [s for s in plan.state.requested.values() if s.kind == "network" and s.models]

    def predict(**options):
        for stage in stages:
            plan.cache.remove(stage)
        run_stages(plan.state, stages, card.device, ExecutionOptions(**options))
        artefacts = [plan.cache.artefact(stage) for stage in stages]
        files = [a / name for a in artefacts for name in a.manifest["files"] if ".npy" in name]
        return [np.load(file) for file in files]

    expected = predict()
    hungry = Hungry(monkeypatch, card, Questions, "batch", 1, most=20)
    with card.limited_to(512 * 2**20):
        with pytest.raises(torch.OutOfMemoryError):  # It would rather have the card to itself.
            predict(shares_gpu_by_default=True)
        torch.testing.assert_close(predict(), expected, rtol=1e-2, atol=1e-3)
    assert len(expected) >= 6 and max(hungry.sizes) > 20
