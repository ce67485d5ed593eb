"""An edit recomputes exactly what depends on it."""

import re
import shutil
from pathlib import Path
from typing import Annotated

import huggingface_hub.constants
import pytest
import torch
import transformers
from PIL import Image

from tests.lab import SAN, UMAE_STUDY, computed, trained, weights, write_backbone, write_regions
from vqalab.settings import Settings
from vqalab.store.keys import AddedLater, keyed_fields
from vqalab.store.pretrained import Pretrained

TRAINING = {"classifier", "acp", "vcc", "ap", "vv"}


@pytest.fixture
def done(lab):
    """Return a lab whose study has been computed."""
    lab.compute()
    return lab


def edit_answer(lab, split):
    rows = lab.rows()
    next(row for row in rows if row["split"] == split and row["answer"] == "red")["answer"] = "blue"
    lab.save_rows(rows)


def edit_image(lab, split):
    name = next(row["image"] for row in lab.rows() if row["split"] == split)
    Image.new("RGB", (20, 20), "pink").save(lab.folder / "data" / name)


def test_names_paths_and_resources_are_not_in_keys(done):
    shutil.move(done.folder / "data", done.folder / "moved")
    shutil.move(done.folder / "vectors.txt", done.folder / "glove.txt")
    done.add("data.path: moved/questions.jsonl\nmodel.word_vectors: glove.txt")
    assert not computed(done.compute("name=other", "variants.new.label=X", "resources.workers=2"))


def test_a_moved_workspace_is_still_whole(done):
    shutil.copytree(done.folder, done.folder / "copy", ignore=shutil.ignore_patterns("copy"))
    assert not computed(type(done)(done.folder / "copy").compute())


def test_editing_a_test_answer_only_rescores(done):
    edit_answer(done, "test")
    assert computed(done.compute()) == {"read": 1, "split": 1, "score": 1}


def test_editing_a_train_answer_retrains_but_extracts_nothing(done):
    edit_answer(done, "train")
    redone = computed(done.compute())
    assert redone.keys() >= TRAINING and not redone.keys() & {"features", "tokens"}


def test_editing_a_test_image_extracts_and_predicts_only_that(done):
    edit_image(done, "test")
    plan = done.compute()
    assert computed(plan) == {"split": 1, "features": 1, "predict": 1, "score": 1}
    (shard,) = (s for k, s in plan.state.requested.items() if k in plan.state.computed and s.shared)
    assert len(plan.cache.artefact(shard).json("images")) == 1


def test_editing_a_train_image_retrains_only_the_stages_that_read_images(done):
    edit_image(done, "train")
    assert computed(done.compute()).keys() & TRAINING == {"vcc", "ap", "vv"}


def test_a_new_seed_computes_only_that_seed(done):
    plan = done.compute("seeds=[0, 1]")
    assert {name: computed(plan)[name] for name in TRAINING} == dict.fromkeys(TRAINING, 1)
    assert {plan.state.requested[key].seed for key in plan.state.computed} == {1, None}


def test_a_new_variant_computes_only_its_own_stages(done):
    done.add(f"variants: {{gvqa: {{}}, san: {{model: {SAN}}}}}")
    assert computed(done.compute()) == {"san": 1, "predict": 2, "score": 2}


def test_a_new_hub_revision_extracts_again(lab, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(lab.folder / "hub"))
    repository = lab.folder / "hub" / "models--someone--tiny"
    (repository / "refs").mkdir(parents=True)
    for seed, commit in enumerate(["a" * 40, "b" * 40]):
        write_backbone(repository / "snapshots" / commit, seed)
        (repository / "refs" / "main").write_text(commit)
        redone = computed(lab.compute("features.backbone=someone/tiny"))
        assert redone["features"] == redone["vcc"] == 1 and redone["acp"] == 1 - seed
    assert not computed(lab.compute(f"features.backbone=someone/tiny@{'a' * 40}"))


def test_stray_files_in_a_backbones_folder_change_no_key(done):
    for name in ("notes.txt", "results.json", "model_old.safetensors"):
        (done.folder / "backbone" / name).write_text("{}")
    assert not computed(done.compute())


def test_every_vocabulary_file_that_transformers_names_is_in_a_models_key(tmp_path):
    sources = Path(transformers.__file__).parent.glob("models/*/tokenization_*.py")
    tables = (
        re.findall(r"^VOCAB_FILES_NAMES = {(.*?)}", f.read_text(), re.S | re.M) for f in sources
    )
    names = {
        n for found in tables for n in re.findall(r'"([^"]+\.(?:json|txt|model))"', str(found))
    }
    assert len(names) > 10
    write_backbone(tmp_path)
    keys = {Pretrained.resolve(str(tmp_path)).key}
    for name in names:
        (tmp_path / name).write_text("{}")
        key = Pretrained.resolve(str(tmp_path)).key
        assert key not in keys, name
        keys.add(key)


def test_caching_umaes_vision_changes_no_key_and_no_weight(lab):
    lab.study.write_text(UMAE_STUDY + "data.scenes: 20\ntrain.epochs: 1")
    cached, afresh = lab.compute(), lab.twin().compute("model.cache_vision=false")
    assert not computed(lab.compute("model.cache_vision=false"))
    assert "vision" in computed(cached) and "vision" not in computed(afresh)
    with_cache, without_cache = (weights(trained(plan, "umae")) for plan in (cached, afresh))
    torch.testing.assert_close(with_cache, without_cache, atol=1e-3, rtol=0)


def test_giving_two_images_each_others_regions_trains_again(lab):
    write_regions(lab.folder, columns=6)
    lab.add(f"variants: {{san: {{model: {SAN}, features: {{regions: regions.tsv}}}}}}")
    before = weights(trained(lab.compute(), "san"))
    swapped = {"images/0000001.png": "images/0000030.png"}
    swapped |= {second: first for first, second in swapped.items()}
    contents = {name: (lab.folder / "data" / name).read_bytes() for name in swapped}
    for name, other in swapped.items():
        (lab.folder / "data" / name).write_bytes(contents[other])
    lab.save_rows([row | {"image": swapped.get(row["image"], row["image"])} for row in lab.rows()])
    after = weights(trained(lab.compute(), "san"))
    assert not before["classify.weight"].equal(after["classify.weight"])


class Early(Settings):
    size: int = 1


class Late(Settings):
    size: int = 1
    smoothing: Annotated[float, AddedLater(0.0)] = 0.1


def test_a_later_setting_is_in_no_key_while_it_has_its_old_value():
    assert keyed_fields(Late(smoothing=0)) == keyed_fields(Early()) != keyed_fields(Late())
