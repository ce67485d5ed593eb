"""Our OFA gives the outputs of its authors' implementation, and loads their checkpoints."""

import json
import os
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from tests import tiny_backbones as tiny
from vqalab import InputError
from vqalab.decoding.decoder import DecodeRequest, decode
from vqalab.decoding.settings import Decoding
from vqalab.models.umae.backbones.attention import FullSelfAttention, PackedLayout
from vqalab.models.umae.backbones.ofa_network import image_buckets, token_buckets

BOS, PAD, EOS = 0, 1, 2


@pytest.fixture(scope="module")
def expected(real_data):
    return load_file(real_data / "ofa" / "expected.safetensors")


@pytest.fixture
def folder(real_data, tmp_path):
    for name in ("config.json", "model.safetensors"):
        shutil.copyfile(real_data / "ofa" / name, tmp_path / name)
    tiny.write_ofa_tokenizer(tmp_path)
    return tmp_path


def save_as_published(folder, change=dict):
    """Rewrite the checkpoint in the layout that OFA was published in, after applying `change`."""
    weights = {f"model.{k}": v for k, v in load_file(folder / "model.safetensors").items()}
    (folder / "model.safetensors").unlink()
    torch.save(change(weights | {"encoder.version": torch.ones(1)}), folder / "pytorch_model.bin")


def strip_padding(rows):
    return [row[row != PAD].tolist() for row in rows]


@pytest.mark.parametrize("case", ["single", "batch", "oblong", "text", "long"])
@torch.inference_mode()
def test_states_logits_and_greedy_tokens_match(folder, expected, case):
    theirs = {k.partition(".")[2]: v for k, v in expected.items() if k.startswith(f"{case}.")}
    network, features = tiny.load(folder), None
    if "patch_images" in theirs:
        features = network.encode_images(pixel_values=theirs["patch_images"])
        network.grid_width = theirs["resnet"].shape[3]
        assert torch.allclose(features, theirs["resnet"].flatten(2).mT, 0, 1e-4)
    prompts = strip_padding(theirs["input_ids"])
    assert all(prompt[0] == BOS and prompt[-1] == EOS for prompt in prompts)
    encoded = network.encode(
        features, np.arange(len(prompts)), [prompt[1:-1] for prompt in prompts]
    )
    real = torch.ones(encoded.states.shape[:2], dtype=torch.bool)
    real[:, -theirs["input_ids"].shape[1] :] = theirs["input_ids"] != PAD
    assert torch.allclose(encoded.states[real], theirs["encoder_states"][real], 0, 1e-4)

    texts = strip_padding(theirs["decoder_input_ids"])
    attention = FullSelfAttention(texts, "cpu", causal=True)
    logits = network.logits(network.pack(texts), attention, encoded, PackedLayout.of(texts, "cpu"))
    assert torch.allclose(logits, theirs["logits"][theirs["decoder_input_ids"] != PAD], 0, 1e-4)

    greedy = DecodeRequest(Decoding(strategy="greedy", max_tokens=12), range(len(prompts)))
    (outputs,) = decode(network.start_decoding(encoded), [greedy], network.end_tokens)
    for (output,), row in zip(outputs, theirs["greedy"].tolist(), strict=True):
        ours = [BOS, *output.tokens, EOS] if output.ended else [BOS, *output.tokens]
        assert ours + [PAD] * (len(row) - len(ours)) == row


def test_images_are_prepared_as_the_authors_do(folder, expected):
    image = Image.fromarray(expected["single.rgb"].squeeze().numpy())
    pixels = tiny.load(folder, 256).preprocess(image)
    assert torch.allclose(pixels["pixel_values"], expected["single.patch_images"], 0, 1e-6)


def test_position_buckets_match_at_the_public_sizes(expected):
    ours = token_buckets(torch.arange(-1023, 1024), 256, 1024)
    assert ours.equal(expected["buckets.token"].long())
    patches = torch.arange(42**2)
    ours = image_buckets(patches // 42, patches % 42, 42)[[0, 2 * 42 + 15, 42**2 - 1]]
    assert ours.equal(expected["buckets.image42"].long())


def test_the_published_file_layout_loads(folder):
    before = tiny.load(folder).state_dict()
    save_as_published(folder)
    after = tiny.load(folder).state_dict()
    assert all(weight.equal(before[name]) for name, weight in after.items())


class Payload:
    """An object that makes a folder if it is ever unpickled."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_checkpoint_cannot_run_code(folder):
    save_as_published(folder, lambda weights: weights | {"x": Payload(folder / "made")})
    with pytest.raises(InputError, match="holds more than tensors"):
        tiny.load(folder)
    assert not (folder / "made").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: {k: v for k, v in w.items() if "c_attn" not in k}, "lacks .*c_attn"),
        (lambda w: w | {"encoder.extra": torch.ones(1)}, "unknown encoder.extra"),
        (lambda w: w | {"model.encoder.pos_ln.bias": torch.ones(3)}, "shape of encoder.pos_ln"),
        (lambda w: w | {"decoder.layers.0.encoder_attn.c_attn": torch.ones(4)}, "fairseq"),
        (lambda w: w | {"model.encoder.token_rp_bucket": torch.ones(1024, 1024)}, "formula"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused(folder, change, message):
    save_as_published(folder, change)
    with pytest.raises(InputError, match=message):
        tiny.load(folder)


def test_a_flag_that_we_do_not_follow_is_refused(folder):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"scale_embedding": True}))
    with pytest.raises(InputError, match="scale_embedding"):
        tiny.load(folder)
