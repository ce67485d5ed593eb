"""What UMAE's steps ask of a card: how often they wait for it, and how much memory they take."""

import shutil

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from benchmarks.stages import run_stages
from tests import tiny_backbones
from tests.gpu.card import GPUS
from tests.lab import UMAE_STUDY
from vqalab.data.backbone import FeatureExtractor
from vqalab.data.detector import Detector
from vqalab.decoding.decoder import DecodeRequest, decode
from vqalab.decoding.settings import TASKS, Decoding
from vqalab.devices.precision import autocast, cast_frozen_layers, move_for_inference
from vqalab.models.prompting.templates import PLAIN_PROMPTS, Example
from vqalab.models.umae.backbones.catalog import BackboneSource
from vqalab.models.umae.design import Design, Lora
from vqalab.models.umae.generation import TextGenerator
from vqalab.models.umae.network import build_network, load_network, output_losses
from vqalab.models.umae.training import TextObjective
from vqalab.models.umae.vision_features import VisionInputs
from vqalab.store.pretrained import Pretrained
from vqalab.store.stage import open_inputs
from vqalab.training.dropout import Noise

MIB = 2**20
BACKBONES = ["blip", "ofa", "florence", "qwen"]
QUESTIONS = ["what is this?", "what color is the large object?", "how many?", "is it red?"]
SETTINGS = [
    Decoding(strategy="greedy", max_tokens=2),
    Decoding(strategy="beam", beams=3, max_tokens=5),
    Decoding(strategy="top-k", k=5, max_tokens=5),
    Decoding(strategy="nucleus", p=0.9, temperature=0.7, max_tokens=5),
    Decoding(strategy="typical", p=0.5, max_tokens=5),
    Decoding(strategy="temperature", max_tokens=5),
]
needs_card = pytest.mark.skipif(not GPUS, reason="needs a card")


@pytest.fixture(scope="module")
def models(fixtures, tmp_path_factory):
    """A folder with every kind of backbone, and with copies of two that are stored in bfloat16."""
    folder = tmp_path_factory.mktemp("backbones")
    shutil.copytree(fixtures / "blip", folder / "blip")
    for name in BACKBONES[1:]:
        getattr(tiny_backbones, f"write_{name}")(folder / name)
    for name in ("florence", "qwen"):
        model = transformers.AutoModelForImageTextToText.from_pretrained(folder / name)
        model.bfloat16().save_pretrained(shutil.copytree(folder / name, folder / f"half-{name}"))
    return folder


def design_of(folder, finetune="none", image_size=64):
    return Design(
        backbone=BackboneSource.of(Pretrained.resolve(str(folder)), image_size, {}),
        finetune=finetune,
        lora=Lora() if finetune == "lora" else None,
        prompts={task: PLAIN_PROMPTS[task] for task in TASKS},
        datasets=0,
        separator="|",
        most_objects=0,
        max_prompt_tokens=64,
    )


def noise_images(count, side=64):
    pixels = np.random.default_rng(0).integers(0, 256, (count, side, side, 3), np.uint8)
    return [Image.fromarray(image) for image in pixels]


def vision_inputs(network, prompts):
    """Return two images' features, as they would be read from the workspace."""
    features = network.compute_features([network.preprocess(image) for image in noise_images(2)])
    return VisionInputs(np.arange(prompts) % 2, features.detach().cpu())


@pytest.mark.parametrize(
    ("backbone", "finetune", "precision"),
    [
        ("blip", "full", "float16"),
        ("blip", "frozen-vision", "float32"),
        ("blip", "lora", "bfloat16"),
        ("ofa", "full", "bfloat16"),
        ("ofa", "lora", "float16"),
        ("florence", "full", "float32"),
        ("florence", "lora", "bfloat16"),
        ("qwen", "frozen-vision", "bfloat16"),
        ("qwen", "lora", "float16"),
    ],
)
def test_a_training_step_never_waits(card, lab, models, backbone, finetune, precision):
    lab.study.write_text(UMAE_STUDY.replace("float32", precision))
    changes = [f"model.backbone={models / backbone}", f"model.finetune={finetune}"]
    plan = lab.plan(*changes, "model.image_size=64", "data.scenes=20")
    stage = plan.entries[0].cell.model.trained["umae"]
    run_stages(plan.state, stage.dependencies, card.device)
    design, inputs = stage.arguments["design"], stage.arguments["train"]
    network = build_network(design)
    cast_frozen_layers(network, precision)
    network.to(card.device).train()
    inputs = open_inputs(inputs, plan.workspace)
    objective = TextObjective(network, design, precision, 16, inputs, label_smoothing=0.1)
    with card.counting_waits() as waits:
        with autocast(card.device, precision):
            losses = objective.loss(
                network, objective.batch(network, objective.training_rows[::20], Noise())
            )
        losses.mean().backward()
    assert not waits
    assert losses.isfinite().all() and network.prompt_embeddings.grad.any()


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("backbone", BACKBONES)
def test_a_decoding_step_waits_once_for_all_strategies(card, models, backbone, precision):
    network = load_network(design_of(models / backbone), None, card.device, precision)
    requests = [DecodeRequest(setting, range(len(QUESTIONS))) for setting in SETTINGS]
    with torch.inference_mode(), autocast(card.device, precision):
        images = vision_inputs(network, len(QUESTIONS))
        with card.counting_waits() as waits:
            encoded = images.encode(network, [network.tokenize(text) for text in QUESTIONS])
            decoded = decode(network.start_decoding(encoded), requests, end_tokens=[])
    assert {len(best.tokens) for by_prompt in decoded for best, *_ in by_prompt} == {2, 5}
    assert waits.total() <= 5, waits


@pytest.mark.parametrize("backbone", BACKBONES)
def test_searches_and_choices_are_those_of_a_cpu(card, models, backbone):
    """A card has random numbers of its own, so the samplers here keep only the likeliest token."""
    design = design_of(models / backbone)
    narrow = [{"strategy": "top-k", "k": 1}, {"strategy": "nucleus", "p": 1e-6}]
    settings = [(s, 0) for s in [*SETTINGS[:2], *(Decoding(max_tokens=5, **s) for s in narrow)]]
    examples = [Example("", text, (), ["red", "two stars"]) for text in QUESTIONS]
    images, results = None, []
    for device in ("cpu", card.device):
        network = load_network(design, None, device, "float32")
        with torch.inference_mode():
            images = images or vision_inputs(network, len(examples))
            generator = TextGenerator(design, network, "q-a", 0)
            results.append(generator.generate(examples, images, settings, 512))
    assert_same_predictions(*results)


def assert_same_predictions(expected, actual):
    for (ours, our_warnings), (theirs, their_warnings) in zip(actual, expected, strict=True):
        assert our_warnings == their_warnings
        for our_row, their_row in zip(ours, theirs, strict=True):
            numbers = ("confidence", "top_confidences", "perplexities")
            near = {name: pytest.approx(their_row[name], rel=1e-2) for name in numbers}
            assert our_row == their_row | near


class Hungry:
    """Makes a method take a gibibyte of the card whenever an argument has more than `most` rows."""

    def __init__(self, patch, card, target, name, argument, most):
        self.sizes, method = [], getattr(target, name)

        def hungry(*arguments):
            self.sizes.append(len(arguments[argument]))
            if self.sizes[-1] > most:
                torch.empty(1024 * MIB, dtype=torch.uint8, device=card.device)
            return method(*arguments)

        patch.setattr(target, name, hungry)


@needs_card
@pytest.mark.parametrize("short_of", ["prompts", "settings", "choices"])
def test_decoding_that_does_not_fit_is_split(card, models, monkeypatch, short_of):
    design = design_of(models / "blip")
    network = load_network(design, None, card.device, "float32")
    examples = [Example("", text, (), ["red", "two", "no"]) for text in QUESTIONS]
    with torch.inference_mode():
        arguments = examples, vision_inputs(network, 4), [(s, 7) for s in SETTINGS], 512
        expected = TextGenerator(design, network, "q-a", 0).generate(*arguments)
        method = {
            "prompts": (network, "encode", 2, 1),
            "settings": (network, "logits", 0, 3),
            "choices": (network, "teacher_force", 2, 2),
        }[short_of]
        hungry = Hungry(monkeypatch, card, *method)
        with card.limited_to(512 * MIB):
            actual = TextGenerator(design, network, "q-a", 0).generate(*arguments)
    assert hungry.sizes[0] > method[-1] >= hungry.sizes[-1]
    assert_same_predictions(expected, actual)


@needs_card
def test_features_that_do_not_fit_are_split(card, fixtures, monkeypatch):
    model = Pretrained.resolve(str(fixtures / "backbone"))
    extractor = FeatureExtractor(card.device, model, 48, 3, "float32")
    pixels = [extractor.pixels(image) for image in noise_images(7)]
    expected = extractor.features(pixels)
    hungry = Hungry(monkeypatch, card, extractor._backbone, "forward", 0, most=2)
    with card.limited_to(512 * MIB):
        assert np.allclose(extractor.features(pixels), expected, atol=2e-2)
        assert hungry.sizes == [7, 4, 2, 2, 2, 1]
        Hungry(monkeypatch, card, extractor._backbone, "forward", 0, most=0)
        with pytest.raises(torch.OutOfMemoryError):
            extractor.features(pixels)


def test_the_detector_finds_what_it_does_on_a_cpu(card, tmp_path):
    tiny_backbones.write_detector(tmp_path)
    (image,), found = noise_images(1), []
    for device in ("cpu", card.device):
        detector = Detector(Pretrained.resolve(str(tmp_path)), 0.1, None, "float32", device)
        found.append(detector.objects(detector.prepare(image)))
    assert found[0] == found[1] != []


@needs_card
def test_weights_are_cast_before_they_move(card):
    network = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048) for _ in range(8)))  # 128 MiB
    with card.limited_to(96 * MIB):
        move_for_inference(network, card.device, "bfloat16")
    assert all(weight.is_cuda for weight in network.parameters())


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
@pytest.mark.parametrize("backbone", ["half-florence", "half-qwen"])
def test_a_compact_network_has_the_weights_of_one_built_in_float32(models, backbone, precision):
    states = []
    for compact in (False, True):
        torch.manual_seed(0)
        network = build_network(design_of(models / backbone, "lora"), compact=compact)
        layers = [m.base_layer for m in network.modules() if hasattr(m, "base_layer")]
        expected = torch.bfloat16 if compact else torch.float32
        assert {layer.weight.dtype for layer in layers} == {expected}
        cast_frozen_layers(network, precision)
        states.append(network.state_dict() | dict(network.named_buffers()))
    torch.testing.assert_close(*states, rtol=0, atol=0)


@needs_card
def test_ofa_keeps_no_attention_mask_for_each_prompt(card, models):
    saved, gradients = [], []

    def note(tensor):
        saved.append(tensor.shape)
        return tensor

    prompts, outputs = [[5, 6, 7, 8], [9], [5, 6]], [[5, 2]] * 3
    for device in ("cpu", card.device):
        saved.clear()
        network = build_network(design_of(models / "ofa", "frozen-vision")).to(device)
        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            encoded = vision_inputs(network, 3).encode(network, prompts)
        output_losses(network, encoded, np.arange(3), outputs, smoothing=0).sum().backward()
        gradients.append(network.encoder.image_rel_pos_table_list[0].weight.grad.cpu())
    length = encoded.states.shape[1]
    assert (1, 2, length, length) in saved and (3, 2, length, length) not in saved
    assert (gradients[0] - gradients[1]).norm() < 0.02 * gradients[0].norm()
