"""The tests that `make test-gpu` runs. They use random weights, and download nothing.

With VQALAB_TEST_DEVICE=cpu they run without a GPU, which checks only the tests themselves.
"""

import json
import os

import pytest
import requests
import torch

import vqalab
from benchmarks.stages import run_stages
from tests import tiny_backbones
from tests.lab import PAIR, SAN, STUDY, UMAE_STUDY, accuracies, trained
from tests.models.test_baselines import MODELS, variants
from tests.serving.conftest import free_port
from vqalab.models.layers import fused_scores
from vqalab.serving.settings import Launch

DEVICE = os.environ.get("VQALAB_TEST_DEVICE")
GPUS = float(DEVICE == "cuda")
BERT = "distilbert-base-uncased"  # This name tells bert-score which layer to read.
pytestmark = pytest.mark.skipif(DEVICE is None, reason="`make test-gpu` runs these")


def on_device(study, precision="bfloat16", gpus=GPUS):
    """Return a study's text, changed to run on the device under test."""
    return study.replace("float32", precision).replace("gpus: 0", f"gpus: {gpus}")


def devices(lab):
    """Return the names of the devices on which the study's networks ran."""
    plan = lab.plan()
    stages = (stage for stage in plan.state.requested.values() if stage.kind != "light")
    return {plan.cache.artefact(stage).manifest["device"] for stage in stages}


def device_name():
    return torch.cuda.get_device_name() if GPUS else "cpu"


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


def test_features_that_do_not_fit_train_the_same_model(lab, monkeypatch):
    lab.study.write_text(
        on_device(STUDY) + f"variants: {{san: {{model: {SAN}}}}}\ntrain.dropout: 0"
    )
    losses = []
    for fresh_lab, room in ((lab, 2**30), (lab.twin(), 0)):
        monkeypatch.setattr(
            "vqalab.models.classifier.questions.room_on", lambda *_, room=room: room
        )
        plan = fresh_lab.plan()
        run_stages(plan.state, plan.entries[0].cell.goals, DEVICE)
        losses.append(trained(plan, "san").facts["curve"][-1]["loss"])
    assert losses[0] == pytest.approx(losses[1], rel=0.01)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.bfloat16, 3e-2)])
def test_the_compiled_hop_has_the_plain_ones_values_and_gradients(dtype, tolerance):
    fused = fused_scores()
    for questions in (64, 37):
        inputs = keys, query, weight = [
            torch.randn(shape, device=DEVICE, requires_grad=True)
            for shape in ((20, 196, 64), (questions, 64), (64,))
        ]
        images = torch.randint(20, (questions,), device=DEVICE)
        both = (
            fused(keys.to(dtype), images, query.to(dtype), weight, 0.0).float(),
            (keys[images] + query[:, None]).tanh() @ weight,
        )
        ours, plain = ((scores, *torch.autograd.grad(scores.sum(), inputs)) for scores in both)
        for actual, expected in zip(ours, plain, strict=True):
            assert (actual - expected).norm() < tolerance * expected.norm()
    dropped = [fused(keys.to(dtype), images, query.to(dtype), weight, 0.5) for _ in range(2)]
    assert not dropped[0].equal(dropped[1])
    assert "Compiled" in dropped[0].grad_fn.name()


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
    large |= {"resnet_base_width": 64}
    tiny_backbones.write_ofa(lab.folder / "ofa", vocab_size=59457, **large if GPUS else {})
    model = {"family": "umae", "backbone": f"{lab.folder}/ofa", "image_size": 480 if GPUS else 32}
    sweep = "[{strategy: beam, beams: 5}, {strategy: [nucleus, typical], p: [0.4, 0.9]}]"
    lab.study.write_text(on_device(UMAE_STUDY))
    changes = ["data.scenes=20", "train.batch_size=16", "train.lr=1e-4", f"decode.qa-e={sweep}"]
    results = lab.run(f"model={json.dumps(model)}", *changes)
    assert not results.failures and len({row["setting"] for row in results.sweeps}) == 5
    plan = lab.plan(f"model={json.dumps(model)}", *changes)
    (stage,) = plan.entries[0].cell.model.trained.values()
    first, last = plan.cache.artefact(stage).facts["curve"]
    assert last["loss"] < first["loss"]


def test_decoding_and_bertscore_give_the_cpus_results(lab):
    import transformers

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    words += [line.split()[0] for line in (lab.folder / "vectors.txt").read_text().splitlines()]
    config = transformers.DistilBertConfig(vocab_size=len(words), dim=32, n_heads=2, hidden_dim=32)
    transformers.DistilBertModel(config).save_pretrained(lab.folder / BERT)
    vocabulary = {word: number for number, word in enumerate(words)}
    transformers.BertTokenizer(vocabulary, model_max_length=512).save_pretrained(lab.folder / BERT)
    lab.study.write_text(
        f"{UMAE_STUDY}score.metrics: [bertscore]\nscore.bertscore_model: ./{BERT}\n"
    )
    lab.add("score.explanations: all")
    expected, plan = lab.results(), lab.plan()
    for stage in plan.entries[0].cell.goals:
        if stage.kind != "training":
            plan.cache.remove(stage)
    run_stages(plan.state, plan.entries[0].cell.goals, DEVICE)
    scores = [run.records[0]["metrics"]["bertscore"] for run in (expected, lab.results())]
    assert scores[1] == pytest.approx(scores[0], abs=0.5) and device_name() in devices(lab)


def test_a_server_on_the_card_answers_as_the_cpu_does(ray_running, bundles, scene):
    from ray import serve

    from vqalab.serving import server

    folders = {name: str(bundles / name) for name in ("both", "umae")}
    launch = Launch(bundles=folders, threads=1, gpus=GPUS)
    url = server.deploy(launch, "127.0.0.1", free_port(), is_private=True)
    try:
        for name, folder in folders.items():
            form = {"data": {"question": "Is it red?"}, "files": {"image": scene.read_bytes()}}
            reply = requests.post(f"{url}/v1/models/{name}/answer", timeout=120, **form).json()
            assert reply["answer"] == vqalab.load(folder, "cpu").ask(scene, "Is it red?")["answer"]
    finally:
        serve.shutdown()
