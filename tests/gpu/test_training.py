"""The classifiers, trained on the device under test."""

import pytest
import torch

from benchmarks.stages import run_stages
from tests.gpu.card import GPUS, KIND, device_name, devices, on_device
from tests.lab import PAIR, SAN, STUDY, accuracies, trained
from tests.models.test_baselines import MODELS, variants
from vqalab.models.layers import fused_scores


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_ray_train_learns_what_a_cpu_does(ray_running, lab, precision):
    lab.study.write_text(f"{STUDY}{PAIR}train.dropout: 0")
    expected = trained(lab.twin().compute(), "vcc").facts["curve"][-1]["loss"]
    lab.study.write_text(on_device(lab.study.read_text(), precision))
    assert not lab.run().failures and devices(lab) == {device_name()}
    loss = trained(lab.plan(), "vcc").facts["curve"][-1]["loss"]
    assert loss == pytest.approx(expected, rel=0.05)


def test_small_trials_of_every_family_are_packed_on_one_card(ray_running, lab):
    lab.study.write_text(on_device(STUDY, gpus=GPUS / 4) + variants(*MODELS))
    results = lab.run()
    assert len(accuracies(results)) == len(MODELS) and devices(lab) == {device_name()}


def test_features_that_do_not_fit_train_the_same_model(card, lab, monkeypatch):
    lab.study.write_text(
        on_device(STUDY) + f"variants: {{san: {{model: {SAN}}}}}\ntrain.dropout: 0"
    )
    losses = []
    for fresh_lab, room in ((lab, 2**30), (lab.twin(), 0)):
        monkeypatch.setattr(
            "vqalab.models.classifier.questions.room_on", lambda *_, room=room: room
        )
        plan = fresh_lab.plan()
        run_stages(plan.state, plan.entries[0].cell.goals, card.device)
        losses.append(trained(plan, "san").facts["curve"][-1]["loss"])
    assert losses[0] == pytest.approx(losses[1], rel=0.01)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.bfloat16, 3e-2)])
def test_the_compiled_hop_has_the_plain_ones_values_and_gradients(card, dtype, tolerance):
    fused = fused_scores()
    for questions in (64, 37):
        inputs = keys, query, weight = [
            torch.randn(shape, device=card.device, requires_grad=True)
            for shape in ((20, 196, 64), (questions, 64), (64,))
        ]
        images = torch.randint(20, (questions,), device=card.device)
        both = (
            fused(keys.to(dtype), images, query.to(dtype), weight, 0.0).float(),
            (keys[images] + query[:, None]).tanh() @ weight,
        )
        ours, plain = ((scores, *torch.autograd.grad(scores.sum(), inputs)) for scores in both)
        for actual, expected in zip(ours, plain, strict=True):
            assert (actual - expected).norm() < tolerance * expected.norm()
    dropped = [fused(keys.to(dtype), images, query.to(dtype), weight, 0.5) for _ in range(2)]
    assert not dropped[0].equal(dropped[1])
    assert KIND == "pretend" or "Compiled" in dropped[0].grad_fn.name()
