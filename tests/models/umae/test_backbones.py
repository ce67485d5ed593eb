"""Each backbone gives the outputs of the library that it comes from."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from tests import tiny_backbones as tiny
from vqalab.decoding.decoder import DecodeRequest, decode
from vqalab.decoding.settings import Decoding
from vqalab.errors import InputError
from vqalab.models.umae.backbones.catalog import BackboneSource
from vqalab.models.umae.backbones.chat_template import library_inputs
from vqalab.models.umae.network import output_losses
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
    """Return a backbone's source and network, two images, and their vision features."""
    name = request.param
    if name in REAL:
        size = 512 if name == "real-smolvlm" else None  # This gives one tile.
        source = BackboneSource.of(Pretrained.resolve(REAL[name]), size, {})
    else:
        folder = fixtures / "blip" if name == "blip" else tmp_path_factory.mktemp(name)
        if name != "blip":
            getattr(tiny, f"write_{name}")(folder)
        source = BackboneSource.of(Pretrained.resolve(str(folder)), {"blip": 32}.get(name, 64), {})
    side, files = source.image_size, sorted((fixtures / "data" / "images").iterdir())
    images = [Image.open(file).resize((side, side)) for file in files[:2]]
    network = source.load()
    with torch.inference_mode():
        features = network.compute_features([network.preprocess(image) for image in images])
    return source, network, images, features


def encode_questions(network, features):
    prompts = [network.tokenize(text) for text in QUESTIONS]
    return network.encode(features, np.arange(len(prompts)) % 2, prompts)


def with_end_token(output, network):
    return [*output.tokens, network.end_tokens[0]] if output.ended else list(output.tokens)


@torch.inference_mode()
def test_greedy_and_beam_in_a_padded_batch_equal_transformers_on_each_question(case):
    """BLIP's own `generate` changes some answers when questions are padded into one batch."""
    source, network, images, features = case
    requests = [DecodeRequest(setting, range(3)) for setting in SETTINGS]
    decoder = network.start_decoding(encode_questions(network, features))
    ours = decode(decoder, requests, network.end_tokens)

    folder, is_blip = source.model.folder(), source.config["model_type"] == "blip"
    kind = "BlipForQuestionAnswering" if is_blip else "AutoModelForImageTextToText"
    model = getattr(transformers, kind).from_pretrained(folder, dtype="float32")
    processor = transformers.AutoProcessor.from_pretrained(folder)
    processor.image_processor.do_image_splitting = False
    for row, question in enumerate(QUESTIONS[: 3 if model.num_parameters() < 1e7 else 1]):
        inputs = dict(library_inputs(processor, images[row % 2], question))
        start = 1 if is_blip else inputs["input_ids"].shape[1]
        if model.config.is_encoder_decoder and not is_blip:
            inputs["decoder_input_ids"], start = torch.tensor([network.start_tokens]), 2
        for outputs, (setting, options) in zip(ours, SETTINGS.items(), strict=True):
            theirs = model.generate(**inputs, max_new_tokens=setting.max_tokens, **options)
            best = outputs[row][0]
            assert with_end_token(best, network) == theirs[0, start:].tolist()


@pytest.mark.parametrize("with_image", [True, False])
@torch.inference_mode()
def test_teacher_forcing_gives_the_probabilities_of_decoding(case, with_image):
    _, network, _, features = case
    prompts = encode_questions(network, features if with_image else None)
    settings = [Decoding(strategy="temperature", max_tokens=length) for length in (2, 5)]
    requests = [DecodeRequest(setting, range(3)) for setting in settings]
    decoded = decode(network.start_decoding(prompts), requests, network.end_tokens)
    samples = [outputs[0] for by_prompt in decoded for outputs in by_prompt]
    targets = [with_end_token(sample, network) for sample in samples]
    losses = output_losses(network, prompts, np.tile(np.arange(3), 2), targets, smoothing=0)
    assert losses.tolist() == pytest.approx([-s.log_probability for s in samples], abs=2e-3)


def test_a_question_that_spells_a_special_token_stays_text(case):
    _, network, _, _ = case
    tokenizer = network._tokenizer
    special = set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}
    assert not special.intersection(network.tokenize(" ".join(tokenizer.all_special_tokens)))


@torch.inference_mode()
def test_a_system_message_opens_a_chat_models_prompts(tmp_path):
    tiny.write_qwen(tmp_path)
    source = BackboneSource.of(Pretrained.resolve(str(tmp_path)), 64, {})
    network = source.load(system="Be brief.")
    assert source.is_chat and network.prompt_ending == "<|im_end|>assistant\n"
    assert network.detokenize(network.end_tokens, keep_special=True) == "<|im_end|>"
    encoded = network.encode(None, np.zeros(1, int), [network.tokenize("why?")])
    text = "system\nBe brief.<|im_end|>user\nwhy?<|im_end|>assistant\n"
    expected = network.model(**network._tokenizer([text], return_tensors="pt")).logits[:, -1]
    torch.testing.assert_close(network.start_decoding(encoded).first_logits(), expected)


def test_a_system_message_that_would_be_lost_is_refused(fixtures, tmp_path):
    tiny.write_qwen(tmp_path)
    file = tmp_path / "chat_template.jinja"
    file.write_text(file.read_text().replace("in messages", "in messages if m.role != 'system'"))
    for folder, cause in [(tmp_path, "takes no system"), (fixtures / "blip", "no chat template")]:
        with pytest.raises(InputError, match=cause):
            BackboneSource.of(Pretrained.resolve(str(folder)), 64, {}).load(system="Be brief.")
