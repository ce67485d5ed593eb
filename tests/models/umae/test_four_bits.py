"""LoRA on 4-bit weights."""

import subprocess
import sys

import pytest
import torch

import vqalab
from tests import vlm_study
from tests.lab import trained
from vqalab.devices.four_bit import FourBitLinear, import_bitsandbytes


def test_a_layer_and_its_gradient_are_those_of_bitsandbytes_own():
    torch.manual_seed(0)
    layer, values = torch.nn.Linear(128, 48), torch.randn(2, 5, 128, requires_grad=True)
    theirs = import_bitsandbytes().nn.LinearNF4(128, 48, compress_statistics=False)
    theirs.load_state_dict(layer.state_dict())
    ours = FourBitLinear(layer, "cpu")
    outputs = [module(values) for module in (theirs.to("cpu"), ours, ours.unpacked())]
    gradients = [torch.autograd.grad(output.square().sum(), values) for output in outputs]
    for output, gradient in zip(outputs[1:], gradients[1:], strict=True):
        torch.testing.assert_close((output, gradient), (outputs[0], gradients[0]))
    assert ours.packed.nbytes + ours.scales.nbytes == 128 * 48 * 4.5 / 8


def test_importing_bitsandbytes_downloads_no_kernel_on_a_cpu_that_would_want_one():
    script = """
import ctypes, sys, types, torch
asked = []
sys.modules["kernels"] = kernels = types.SimpleNamespace(get_kernel=lambda *a, **k: asked.append(a))
load = ctypes.cdll.LoadLibrary
def with_avx512(name):
    library = load(name)
    library.has_avx512bf16_cpu = lambda: True
    return library
ctypes.cdll.LoadLibrary = with_avx512
from vqalab.devices.four_bit import import_bitsandbytes
assert import_bitsandbytes().functional.has_avx512bf16()
assert not asked and sys.modules["kernels"] is kernels
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_lora_learns_on_4_bits_and_is_served_on_them(lab, vlm):
    rows = vlm_study.prepare(lab, vlm("qwen3"))
    lab.add("model.bits: 4\nvariants: {umae: {}, untuned: {model.finetune: none}}")
    results = lab.results()
    first, *_, last = trained(lab.plan(), "umae").facts["curve"]
    assert last["loss"] < 0.8 * first["loss"]
    whole = lab.results("model.bits=null")
    for name in ("umae", "untuned"):
        saved = {row["id"]: row for row in results.predictions(name).to_pylist()}
        assert whole.predictions(name)["confidence"] != results.predictions(name)["confidence"]
        folder = vqalab.export(lab.study, name, lab.folder / name, workspace=lab.workspace)
        reply = vqalab.load(folder).ask(rows[0]["image"], rows[0]["question"])
        assert reply["confidence"] == pytest.approx(saved[rows[0]["id"]]["confidence"], rel=1e-3)


def test_4_bits_are_refused_where_they_cannot_work(lab, vlm, monkeypatch):
    vlm_study.prepare(lab, vlm("qwen3"))
    lab.add("model.bits: 4")
    monkeypatch.setattr("vqalab.models.umae.stages.find_spec", lambda _: None)
    for change, cause in [
        ("model.finetune=full", "set finetune to lora or none"),
        (f"model.backbone={lab.folder}/blip", "cannot be loaded in 4 bits"),
        ("model.bits=4", "its extra 4bit"),
    ]:
        with pytest.raises(vqalab.InputError, match=cause):
            vqalab.plan(lab.study, set=[change], workspace=lab.workspace)
