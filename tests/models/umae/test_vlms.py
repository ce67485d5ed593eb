"""Today's models, on images of any shape, give the outputs of transformers' `generate`."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from tests import tiny_backbones as tiny
from tests.models.umae.test_backbones import QUESTIONS, SETTINGS, with_end_token
from tests.tiny_vlms import WRITERS
from vqalab.decoding.decoder import DecodeRequest, decode
from vqalab.errors import InputError
from vqalab.models.umae.backbones.decoder_only import DecoderOnly
from vqalab.models.umae.backbones.library_forward import LibraryForward, LibraryForwardOnPixels
from vqalab.models.umae.network import output_losses

FORMS = dict.fromkeys(["internvl", "onevision", "llava"], DecoderOnly)
FORMS |= {"mllama": LibraryForwardOnPixels}


def noise(width, height):
    pixels = np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8)
    return Image.fromarray(pixels)


IMAGES = [noise(100, 36), noise(50, 60)]


def library_inputs(processor, image, question):
    """Return a question's inputs, made as the models' own cards say."""
    if not processor.chat_template:
        inputs = processor(images=image, text=question, return_tensors="pt")
        return {name: value for name, value in inputs.items() if name != "labels"}
    content = [{"type": "image", "image": image}] if image else []
    turn = {"role": "user", "content": [*content, {"type": "text", "text": question}]}
    options = {"tokenize": True, "return_dict": True, "return_tensors": "pt"}
    return processor.apply_chat_template([turn], add_generation_prompt=True, **options)


def assert_equals_generate(folder, network, images, shown=None):
    """Decode a padded batch about `images`, and compare with the library on each of `shown`."""
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder)
    processor = transformers.AutoProcessor.from_pretrained(folder)
    features = images and network.compute_features([network.preprocess(i) for i in images])
    encoded = network.encode(features, np.array([1, 0, 1]), list(map(network.tokenize, QUESTIONS)))
    requests = [DecodeRequest(setting, range(3)) for setting in SETTINGS]
    ours = decode(network.start_decoding(encoded), requests, network.end_tokens)
    for row, question in enumerate(QUESTIONS):
        inputs = library_inputs(processor, images and (shown or images)[1 - row % 2], question)
        for outputs, (setting, options) in zip(ours, SETTINGS.items(), strict=True):
            theirs = model.generate(**inputs, max_new_tokens=setting.max_tokens, **options)
            expected = theirs[0, inputs["input_ids"].shape[1] :].tolist()
            assert with_end_token(outputs[row][0], network) == expected

    # The library refuses to be given the image's token as part of a reply.
    samples = [(row, best) for by_prompt in ours for row, (best, *_) in enumerate(by_prompt)]
    samples = [pair for pair in samples if network.processing.image_token not in pair[1].tokens]
    targets = [with_end_token(best, network) for _, best in samples]
    losses = output_losses(network, encoded, np.array([row for row, _ in samples]), targets, 0)
    assert losses.tolist() == pytest.approx([-s.log_probability for _, s in samples], abs=2e-3)


@pytest.mark.parametrize("name", WRITERS)
@torch.inference_mode()
def test_decoding_and_teacher_forcing_equal_generate(vlm, name):
    network = tiny.load(vlm(name), None)
    assert type(network) is FORMS.get(name, LibraryForward)
    assert_equals_generate(vlm(name), network, IMAGES)
    if name != "paligemma":  # Its processor needs an image.
        assert_equals_generate(vlm(name), network, None)


@pytest.mark.parametrize("name", ["qwen3", "gemma3", "mllama"])
@torch.inference_mode()
def test_an_image_size_resizes_to_a_square(vlm, name):
    squares = [image.resize((32, 32), Image.Resampling.BICUBIC) for image in IMAGES]
    assert_equals_generate(vlm(name), tiny.load(vlm(name), 32), IMAGES, squares)


@torch.inference_mode()
def test_a_blind_paligemma_keeps_the_frame_of_its_prompt(vlm):
    network = tiny.load(vlm("paligemma"), None)
    encoded = network.encode(None, np.zeros(1, int), [network.tokenize("why?")])
    tokens = network.processing.tokenizer(["<bos>why?\n"], return_tensors="pt").input_ids
    expected = network.model(tokens, token_type_ids=torch.zeros_like(tokens)).logits[:, -1]
    torch.testing.assert_close(network.start_decoding(encoded).first_logits(), expected)


@torch.inference_mode()
def test_processor_settings_override_the_processors_own_defaults(vlm):
    for options, regions in [({}, 16), ({"crop_to_patches": False}, 4)]:
        network = tiny.load(vlm("internvl"), None, **options)
        assert network.compute_features([network.preprocess(IMAGES[0])]).regions == [regions]


def test_an_image_that_the_processor_refuses_is_an_input_error(vlm):
    with pytest.raises(InputError, match=r"900 × 2 pixels.*model\.image_size"):
        tiny.load(vlm("qwen3"), None).preprocess(noise(900, 2))
