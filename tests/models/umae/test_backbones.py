"""Each backbone against the library that it comes from."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from tests import tiny_backbones as tiny
from vqalab.decoding.decoder import Request, decode
from vqalab.decoding.settings import Decoding
from vqalab.models.umae.backbones.catalog import BackboneSource
from vqalab.models.umae.backbones.layout import processed
from vqalab.models.umae.network import output_losses
from vqalab.models.umae.vision_features import seen
from vqalab.store.pretrained import Pretrained

QUESTIONS = ["what is this?", "what color is the large object in the picture?", "how many?"]
SETTINGS = {
    Decoding(strategy="greedy", max_tokens=8): {},
    Decoding(beams=3, max_tokens=8): {"num_beams": 3},
    Decoding(beams=4, length_penalty=0.5, max_tokens=6): {"num_beams": 4, "length_penalty": 0.5},
}
REAL = {
    "real-blip": "Salesforce/blip-vqa-base",
    "real-smolvlm": "HuggingFaceTB/SmolVLM-256M-Instruct",
}


@pytest.fixture(scope="module", params=["blip", "florence", "qwen", *REAL])
def case(request, fixtures, tmp_path_factory):
    name = request.param
    if name in REAL:
        source = BackboneSource.of(Pretrained.resolve(REAL[name]), None, {})
    else:
        folder = fixtures / "blip" if name == "blip" else tmp_path_factory.mktemp(name)
        if name != "blip":
            getattr(tiny, f"write_{name}")(folder)
        source = BackboneSource.of(Pretrained.resolve(str(folder)), {"blip": 32}.get(name, 64), {})
    side, files = source.image_size, sorted((fixtures / "data" / "images").iterdir())
    images = [Image.open(file).resize((side, side)) for file in files[:2]]
    network = source.load()
    with torch.inference_mode():
        sights = seen(network, map(network.pixels, images))
    return source, network, images, sights


def read(network, sights, questions=QUESTIONS):
    prompts = [network.prompt_tokens(text) for text in questions]
    return network.read(sights, np.arange(len(prompts)) % 2, prompts)


@torch.inference_mode()
def test_greedy_and_beam_in_a_padded_batch_equal_transformers_on_each_question(case):
    """Pitfall 2."""
    source, network, images, sights = case
    requests = [Request(setting, range(3)) for setting in SETTINGS]
    ours = decode(network.steps(read(network, sights)), requests, network.ends)

    folder, is_blip = source.model.folder(), source.config["model_type"] == "blip"
    kind = "BlipForQuestionAnswering" if is_blip else "AutoModelForImageTextToText"
    model = getattr(transformers, kind).from_pretrained(folder, dtype="float32")
    processor = transformers.AutoProcessor.from_pretrained(folder)
    processor.image_processor.do_image_splitting = False
    for row, question in enumerate(QUESTIONS[: 3 if model.num_parameters() < 1e7 else 1]):
        inputs = dict(processed(processor, images[row % 2], question))
        given = 1 if is_blip else inputs["input_ids"].shape[1]
        if model.config.is_encoder_decoder and not is_blip:
            inputs["decoder_input_ids"], given = torch.tensor([network.opening]), 2
        for outputs, (setting, options) in zip(ours, SETTINGS.items(), strict=True):
            theirs = model.generate(**inputs, max_new_tokens=setting.max_tokens, **options)
            best = outputs[row][0]
            assert [*best.tokens, *network.ends[: best.ended]] == theirs[0, given:].tolist()


@pytest.mark.parametrize("with_image", [True, False])
@torch.inference_mode()
def test_teacher_forcing_gives_the_probabilities_of_decoding(case, with_image):
    _, network, _, sights = case
    prompts = read(network, sights if with_image else None)
    settings = [Decoding(strategy="temperature", max_tokens=length) for length in (2, 5)]
    decoded = decode(network.steps(prompts), [Request(s, range(3)) for s in settings], network.ends)
    flat = [own[0] for outputs in decoded for own in outputs]
    outputs = [[*own.tokens, *network.ends[: own.ended]] for own in flat]
    losses = output_losses(network, prompts, np.tile(np.arange(3), 2), outputs)
    assert losses.tolist() == pytest.approx([-own.log_probability for own in flat], abs=2e-3)


def test_a_question_that_spells_a_special_token_stays_text(case):
    _, network, _, _ = case
    tokenizer = getattr(network, "_processor", None) or network._tokenizer
    tokenizer = getattr(tokenizer, "tokenizer", tokenizer)
    special = set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}
    assert not special.intersection(network.prompt_tokens(" ".join(tokenizer.all_special_tokens)))
