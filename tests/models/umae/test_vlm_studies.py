"""Today's models are finetuned and exported as any other."""

import pytest

import vqalab
from tests import vlm_study
from tests.lab import trained, weights
from tests.models.umae.test_training import PLAIN_SGD, assert_close


@pytest.mark.parametrize("name", [*vlm_study.NAMES, "mllama"])
def test_lora_learns_and_its_bundle_gives_the_saved_answers(lab, vlm, name):
    rows = vlm_study.prepare(lab, vlm(name))
    saved = {row["id"]: row for row in lab.results().predictions("umae").to_pylist()}
    artefact = trained(lab.plan(), "umae")
    first, *_, last = artefact.facts["curve"]
    assert last["loss"] < 0.8 * first["loss"]
    assert all(weight.any() for weight in weights(artefact).values())
    folder = vqalab.export(lab.study, "umae", lab.folder / "bundle", workspace=lab.workspace)
    model = vqalab.load(folder)
    for row in rows:
        reply, expected = model.ask(row["image"], row["question"]), saved[row["id"]]
        assert reply["answer"] == expected["answer"]
        assert reply["confidence"] == pytest.approx(expected["confidence"], abs=2e-3)


@pytest.mark.parametrize("name", ["qwen3", "onevision"])
def test_stored_features_train_the_model_that_fresh_ones_do(lab, vlm, name):
    vlm_study.prepare(lab, vlm(name))
    changes = [*PLAIN_SGD, "model.finetune=frozen-vision"]
    stored = trained(lab.compute(*changes), "umae")
    fresh = trained(lab.twin().compute(*changes, "model.cache_vision=false"), "umae")
    assert_close(weights(stored), weights(fresh))
    assert not any("vis" in name or "newline" in name for name in weights(stored))
