"""UMAE, decoding and BERTScore on the device under test."""

import json

import pytest
import torch

from benchmarks.stages import run_stages
from tests import tiny_backbones
from tests.gpu.card import GPUS, IS_REAL, device_name, devices, on_device
from tests.lab import UMAE_STUDY, UNTUNED_STUDY, trained
from vqalab.models.umae import stages as umae_stages
from vqalab.store.pieces import Piece


@pytest.mark.parametrize(
    ("backbone", "precision", "changes"),
    [
        ("blip", "float16", ["model.finetune=full"]),
        ("florence", "bfloat16", ["model.finetune=lora"]),
        ("qwen", "bfloat16", ["model.finetune=lora", "resources.gradient_checkpointing=true"]),
        ("blip", "bfloat16", ["resources.workers=2"]),
        ("blip", "bfloat16", ["resources.workers=2", "resources.fsdp=true"]),
    ],
)
def test_each_way_of_finetuning_learns_what_a_cpu_does(
    ray_running, lab, backbone, precision, changes
):
    if GPUS and "resources.workers=2" in changes and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    if backbone != "blip":
        if not IS_REAL:  # A run on Ray costs a CPU minutes.
            pytest.skip("test_generator_steps.py and test_vlms.py have LoRA on the pretend card")
        getattr(tiny_backbones, f"write_{backbone}")(lab.folder / backbone)
    changes = [
        *changes,
        f"model.backbone={lab.folder / backbone}",
        "model.image_size=64",
        "data.scenes=20",
    ]
    changes += ["train.epochs=1", "decode.qa-e.max_tokens=3", "decode.q-a.max_tokens=2"]
    lab.study.write_text(UMAE_STUDY)
    expected = trained(lab.twin().compute(*changes), "umae").facts["curve"][0]
    lab.study.write_text(on_device(UMAE_STUDY, precision))
    assert not lab.run(*changes).failures
    curve = trained(lab.plan(*changes), "umae").facts["curve"]
    assert curve[0] == pytest.approx(expected, rel=0.1)


def test_umae_trains_and_sweeps_its_decoding_at_ofa_larges_size(ray_running, lab):
    sizes = {"layers": 12, "attention_heads": 16, "ffn_dim": 4096}
    large = {f"{stack}_{key}": n for stack in ("encoder", "decoder") for key, n in sizes.items()}
    large |= {"d_model": 1024, "image_bucket_size": 42, "resnet_blocks": [3, 8, 36]}
    large |= {"resnet_base_width": 64, "vocab_size": 59457}
    tiny_backbones.write_ofa(lab.folder / "ofa", **large if IS_REAL else {})
    model = {
        "family": "umae",
        "backbone": f"{lab.folder}/ofa",
        "image_size": 480 if IS_REAL else 32,
    }
    sweep = "[{strategy: beam, beams: 5}, {strategy: [nucleus, typical], p: [0.4, 0.9]}]"
    lab.study.write_text(on_device(UMAE_STUDY))
    changes = ["data.scenes=20", "train.batch_size=16", "train.lr=1e-4", f"decode.qa-e={sweep}"]
    results = lab.run(f"model={json.dumps(model)}", *changes)
    assert not results.failures and len({row["setting"] for row in results.sweeps}) == 5
    plan = lab.plan(f"model={json.dumps(model)}", *changes)
    (stage,) = plan.entries[0].cell.model.trained.values()
    first, last = plan.cache.artefact(stage).facts["curve"]
    assert last["loss"] < first["loss"]


def test_decoding_and_bertscore_give_the_cpus_results(card, lab):
    lab.study.write_text(UMAE_STUDY)
    lab.add_bertscore()
    expected, plan = lab.results(), lab.plan()
    for stage in plan.entries[0].cell.goals:
        if stage.kind != "training":
            plan.cache.remove(stage)
    run_stages(plan.state, plan.entries[0].cell.goals, card.device)
    scores = [run.records[0]["metrics"]["bertscore"] for run in (expected, lab.results())]
    assert scores[1] == pytest.approx(scores[0], abs=0.5) and device_name() in devices(lab)


def test_pieces_on_rays_workers_give_the_results_of_whole_stages(ray_running, lab, monkeypatch):
    lab.study.write_text(on_device(UNTUNED_STUDY, "float32"))
    lab.add("resources.decode_batch: 2048")
    plan = lab.plan()
    assert any(isinstance(s, Piece) for s in plan.cache.missing(plan.cells[0].goals).values())
    in_pieces = lab.run().predictions("umae").drop_columns("image")  # That is a workspace's path.
    monkeypatch.setattr(umae_stages, "_ROWS_PER_PIECE", 10**9)
    assert in_pieces == lab.twin().run().predictions("umae").drop_columns("image")
    assert devices(lab) == {device_name()} and not list(lab.workspace.glob("stages/pieces/*/*"))
