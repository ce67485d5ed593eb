"""Small models share a card without being told to."""

import pytest

from tests.gpu.card import GPUS, device_name, devices
from tests.lab import SAN, STUDY

pytestmark = pytest.mark.skipif(not GPUS, reason="needs a card")

GREEDY = """
from dataclasses import replace

import ray
import torch

from vqalab.models.classifier.stages import train_classifier
from vqalab.models.san.family import San


def train(run, seed, **arguments):
    (bundle,) = ray.util.get_current_placement_group().bundle_specs
    with open(f"{__file__}.{seed}", "a") as shares:
        print(bundle["GPU"], file=shares)
    if seed == 0 and bundle["GPU"] < 1:
        raise torch.OutOfMemoryError("CUDA out of memory")
    return train_classifier(run, **arguments)


class Greedy(San):
    def train(self, setup):
        stage = super().train(setup)["san"]
        arguments = {**stage.arguments, "seed": setup.seed}
        return {"san": replace(stage, function=train, arguments=arguments)}
"""


def test_small_models_share_a_card_and_one_that_runs_out_of_memory_gets_it_alone(ray_running, lab):
    import ray

    (lab.folder / "greedy.py").write_text(GREEDY)
    # Each stage needs a CPU, so two CPUs for a card let two stages share it.
    lab.study.write_text(STUDY.replace("{gpus: 0}", "{cpus: 2}"))
    greedy = SAN.replace("san", "'greedy:Greedy'")
    cards = min(ray.cluster_resources()["GPU"], ray.cluster_resources()["CPU"] // 2)
    lab.add(f"variants: {{san: {{model: {greedy}}}}}\nseeds: {[*range(2 * int(cards))]}")
    assert not lab.run().failures and devices(lab) == {device_name()}
    assert (lab.folder / "greedy.py.0").read_text().split() == ["0.5", "1.0"]
    assert (lab.folder / "greedy.py.1").read_text().split() == ["0.5"]
