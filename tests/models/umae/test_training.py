"""Finetuning UMAE: what it learns, and that the way in which it runs does not change that."""

import threading
from dataclasses import replace

import pytest
import torch
from safetensors.torch import save_file

from benchmarks.stages import run_stages
from tests import tiny_backbones as tiny
from tests.lab import computed, trained, weights
from vqalab.cluster.tasks import attempt
from vqalab.devices.precision import autocast
from vqalab.models.umae import vision_features
from vqalab.models.umae.network import build_network, load_network
from vqalab.store.work_item import ExecutionOptions, WorkItem
from vqalab.training.loop import WEIGHTS
from vqalab.training.weights import assign, gathered, learned

# Plain SGD does not magnify rounding errors as Adam does, so two runs can be compared closely.
PLAIN_SGD = ("train.optimizer=sgd", "train.lr=0.05", "train.epochs=1", "model.finetune=full")


def trained_weights(lab, *overrides):
    return weights(trained(lab.compute(*overrides), "umae"))


def assert_close(first, second):
    assert first.keys() == second.keys()
    assert all(torch.allclose(first[name], second[name], 1e-3, 2e-5) for name in first)


def test_it_learns_to_answer_and_to_explain(umae):
    umae.add("variants: {untuned: {model.finetune: none}, tuned: {}, joint: {model.route: joint}}")
    results = umae.results("train.epochs=8", "score.explanations=all")
    untuned, *tuned = (r["metrics"] for r in results.records if r["split"] == "test")
    for metrics in tuned:
        assert metrics["accuracy"] > untuned["accuracy"] + 15
        assert metrics["rouge_l"] > untuned["rouge_l"] + 40
    assert trained(umae.compute("train.epochs=8"), "umae", 1).facts["instances"] == 3 * 144


@pytest.mark.parametrize("backbone", ["blip", "ofa", "florence", "qwen"])
def test_each_way_of_finetuning_changes_just_its_own_weights(umae, backbone):
    if backbone != "blip":
        getattr(tiny, f"write_{backbone}")(umae.folder / backbone)
    umae.add(f"model.backbone: ./{backbone}\nmodel.image_size: 64\ndata.scenes: 20")
    umae.add("grid: {model.finetune: [full, frozen-vision, lora]}\ndecode.qa-e.max_tokens: 3")
    plan = umae.compute("decode.q-a={strategy: greedy, max_tokens: 2}", "train.epochs=1")
    full, frozen, lora = (weights(trained(plan, "umae", cell)) for cell in range(3))
    network = tiny.load(umae.folder / backbone, 64)
    vision_ids = {id(w) for module in network.vision_modules() for w in module.parameters()}
    vision = {name: w for name, w in network.named_parameters() if id(w) in vision_ids}
    assert vision and full.keys() - frozen.keys() == vision.keys()
    assert sum(not full[name].equal(vision[name]) for name in vision) > len(vision) / 2
    assert all("lora_" in name for name in lora.keys() - {"prompt_embeddings"})
    assert all(weight.any() for weight in lora.values())
    assert all(map(plan.is_finished, plan.entries))


def test_only_the_first_step_of_training_waits_to_read_its_images(umae, monkeypatch):
    readers, read = [], vision_features._read_pixels

    def recording_read(*arguments):
        readers.append(threading.current_thread())
        return read(*arguments)

    monkeypatch.setattr(vision_features, "_read_pixels", recording_read)
    umae.compute(*PLAIN_SGD, "data.scenes=20", "train.lr=0.04", "resources.gradient_accumulation=2")
    assert len(readers) > 4 and threading.current_thread() not in readers[2:]


@pytest.mark.parametrize("backbone", ["blip", "ofa", "florence"])
def test_lora_in_bfloat16_trains_as_in_float32(umae, backbone):
    if backbone != "blip":
        getattr(tiny, f"write_{backbone}")(umae.folder / backbone)
    umae.add(f"model.backbone: ./{backbone}\nmodel.image_size: 64\ndata.scenes: 20")
    umae.add("grid: {train.precision: [float32, bfloat16]}\ndecode.qa-e.max_tokens: 3")
    plan = umae.compute("model.finetune=lora", "train.epochs=1", "decode.q-a.max_tokens=2")
    full, half = (trained(plan, "umae", cell).facts["curve"][0] for cell in range(2))
    assert half == pytest.approx(full, rel=0.05) and all(map(plan.is_finished, plan.entries))


def test_decoding_in_bfloat16_runs_the_lora_model_that_was_validated(umae, tmp_path):
    """Merging the adapters in 16 bits would round most of their update away."""
    stage = umae.plan("model.finetune=lora").entries[0].cell.model.trained["umae"]
    design = stage.arguments["design"]
    validated = build_network(design).eval()
    trainable = learned(validated, pretrained=True)
    assign(trainable, {name: 0.01 * torch.randn_like(weight) for name, weight in trainable.items()})
    save_file(gathered(trainable, keep=True), tmp_path / WEIGHTS)
    loaded = load_network(design, tmp_path, "cpu", "bfloat16")
    name = next(name for name in trainable if ".lora_A" in name).partition(".lora_A")[0]
    layers = [network.get_submodule(name) for network in (validated, loaded)]
    values = torch.randn(50, layers[0].in_features)
    with torch.no_grad(), autocast("cpu", "bfloat16"):
        first, second = (layer(values) for layer in layers)
    assert (first == second).float().mean() > 0.95


def test_accumulation_and_checkpointing_give_the_same_model(umae):
    whole, plan = trained_weights(umae, *PLAIN_SGD), umae.twin().plan(*PLAIN_SGD)
    stage = plan.entries[0].cell.model.trained["umae"]
    options = ExecutionOptions(gradient_accumulation=3, gradient_checkpointing=True)
    run_stages(plan.state, [stage], options=options)
    assert_close(whole, weights(plan.cache.artefact(stage)))


def test_paused_training_continues_exactly(umae):
    whole, plan = trained_weights(umae, "train.dropout=0.1"), umae.twin().plan("train.dropout=0.1")
    stage = plan.entries[0].cell.model.trained["umae"]
    for budget in (1, None):
        paused = replace(stage, budget=budget)
        run_stages(plan.state, paused.dependencies)
        WorkItem.of(paused, workspace=plan.workspace).run()
        assert plan.workspace.checkpoint(stage.checkpoint_key).exists() == bool(budget)
    resumed = weights(stage.open(plan.workspace))
    assert all(weight.equal(resumed[name]) for name, weight in whole.items())


@pytest.mark.usefixtures("ray_running")
@pytest.mark.parametrize("fsdp", ["false", pytest.param("true", marks=pytest.mark.long)])
def test_two_workers_train_and_decode_what_one_does(umae, fsdp):
    shared = (*PLAIN_SGD, "decode.qa-e={strategy: nucleus, p: 0.9}")
    alone = umae.results(*shared)
    resources = "workers: 2, gpus: 0, gradient_accumulation: 2, checkpoint_minutes: 0"
    group = umae.twin()
    results = group.run(*shared, f"resources={{{resources}, fsdp: {fsdp}}}")
    assert not results.failures
    artefact = trained(group.plan(*shared), "umae")
    assert artefact.facts["workers"] == 2
    assert_close(trained_weights(umae, *shared), weights(artefact))
    columns = ["id", "answer", "explanation"]
    expected = alone.predictions("umae").select(columns)
    assert results.predictions("umae").select(columns).equals(expected)


def test_two_chained_models_reuse_the_one_that_only_answers(umae):
    umae.compute("model.tasks=[q-a]", "decode={}")
    plan = umae.compute("model.separate_models=true")
    assert computed(plan) == {"umae": 1, "qa-e": 2, "score": 2}


def test_too_long_inputs_are_counted(umae):
    objects = "|".join(f"red {n}" for n in range(20))
    names = (f"images/{number:07}.png" for number in range(60))
    (umae.folder / "o.csv").write_text(
        "image,objects\n" + "".join(f"{n},{objects}\n" for n in names)
    )
    notes = umae.results("model.objects={file: o.csv}", "model.max_prompt_tokens=30").notes
    assert any("umae: 432 of 432 instances were too long, and lost objects" in n for n in notes)
    assert any("q-a: 80 of 80 were too long, and lost objects" in note for note in notes)


def test_running_out_of_memory_names_the_settings_to_change(umae, monkeypatch):
    monkeypatch.setattr(
        "vqalab.models.umae.training.build_network", lambda *_, **__: torch.empty(2**50)
    )
    plan = umae.plan("model.finetune=full")
    item = WorkItem.of(plan.entries[0].cell.model.trained["umae"], workspace=plan.workspace)
    (message,) = attempt(item, WorkItem.run).values()
    assert "resources.gradient_accumulation" in message and "model.finetune: lora" in message
