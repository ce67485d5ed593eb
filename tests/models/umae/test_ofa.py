"""Our OFA against the outputs of its authors' implementation."""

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
from vqalab.decoding.decoder import Request, decode
from vqalab.decoding.settings import Decoding
from vqalab.models.umae.backbones.attention import PackedLayout, WholeTexts
from vqalab.models.umae.backbones.ofa_network import image_buckets, token_buckets

PAD = 1


@pytest.fixture(scope="module")
def expected(real_data):
    return load_file(real_data / "ofa" / "expected.safetensors")


@pytest.fixture
def folder(real_data, tmp_path):
    for name in ("config.json", "model.safetensors"):
        shutil.copyfile(real_data / "ofa" / name, tmp_path / name)
    tiny.write_ofa_tokenizer(tmp_path)
    return tmp_path


def as_published(folder, change=dict):
    weights = {f"model.{k}": v for k, v in load_file(folder / "model.safetensors").items()}
    (folder / "model.safetensors").unlink()
    torch.save(change(weights | {"encoder.version": torch.ones(1)}), folder / "pytorch_model.bin")


def unpadded(rows):
    return [row[row != PAD].tolist() for row in rows]


@pytest.mark.parametrize("case", ["single", "batch", "oblong", "text", "long"])
@torch.inference_mode()
def test_states_logits_and_greedy_tokens_match(folder, expected, case):
    own = {name.partition(".")[2]: v for name, v in expected.items() if name.startswith(f"{case}.")}
    network, sights = tiny.load(folder), None
    if "patch_images" in own:
        sights = network.see(pixel_values=own["patch_images"])
        network.columns = own["resnet"].shape[3]
        assert torch.allclose(sights, own["resnet"].flatten(2).mT, 0, 1e-4)
    prompts = unpadded(own["input_ids"])
    assert all(prompt[0] == 0 and prompt[-1] == 2 for prompt in prompts)
    read = network.read(sights, np.arange(len(prompts)), [prompt[1:-1] for prompt in prompts])
    real = torch.ones(read.states.shape[:2], dtype=torch.bool)
    real[:, -own["input_ids"].shape[1] :] = own["input_ids"] != PAD
    assert torch.allclose(read.states[real], own["encoder_states"][real], 0, 1e-4)

    texts = unpadded(own["decoder_input_ids"])
    context = WholeTexts(texts, "cpu", causal=True)
    logits = network.logits(network.joined(texts), context, read, PackedLayout.of(texts, "cpu"))
    assert torch.allclose(logits, own["logits"][own["decoder_input_ids"] != PAD], 0, 1e-4)

    greedy = Request(Decoding(strategy="greedy", max_tokens=12), range(len(prompts)))
    (outputs,) = decode(network.steps(read), [greedy], network.ends)
    for (output,), row in zip(outputs, own["greedy"].tolist(), strict=True):
        ours = [0, *output.tokens, *[2] * output.ended]
        assert ours + [PAD] * (len(row) - len(ours)) == row


def test_images_are_prepared_as_the_authors_do(folder, expected):
    pixels = tiny.load(folder, 256).pixels(
        Image.fromarray(expected["single.rgb"].squeeze().numpy())
    )
    assert torch.allclose(pixels["pixel_values"], expected["single.patch_images"], 0, 1e-6)


def test_buckets_at_the_public_sizes(expected):
    assert token_buckets(torch.arange(-1023, 1024), 256, 1024).equal(
        expected["buckets.token"].long()
    )
    cells = torch.arange(42**2)
    ours = image_buckets(cells // 42, cells % 42, 42)[[0, 2 * 42 + 15, 42**2 - 1]]
    assert ours.equal(expected["buckets.image42"].long())


def test_the_published_file_layout_loads(folder):
    before = tiny.load(folder).state_dict()
    as_published(folder)
    assert all(own.equal(before[name]) for name, own in tiny.load(folder).state_dict().items())


class Payload:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_checkpoint_cannot_run_code(folder):
    as_published(folder, lambda weights: weights | {"x": Payload(folder / "made")})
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
def test_loading_is_strict(folder, change, message):
    as_published(folder, change)
    with pytest.raises(InputError, match=message):
        tiny.load(folder)


def test_a_flag_that_we_do_not_follow_is_refused(folder):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"scale_embedding": True}))
    with pytest.raises(InputError, match="scale_embedding"):
        tiny.load(folder)
