"""Torch's private oneDNN operators still compute what a plain `nn.Linear` does."""

import copy

import pytest
import torch
from torch import nn

from vqalab.devices.precision import autocast, has_onednn, prepare_for_inference

INPUTS = {
    "one vector": lambda: torch.randn(40),
    "rows": lambda: torch.randn(7, 40),
    "sequences": lambda: torch.randn(3, 5, 40),
    "not contiguous": lambda: torch.randn(40, 5, 3).permute(2, 1, 0),
}


@pytest.mark.parametrize("inputs", INPUTS)
@pytest.mark.parametrize("bias", [True, False], ids=["bias", "no bias"])
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("bfloat16", 2e-2)])
def test_a_packed_linear_layer_agrees_with_a_plain_one(precision, tolerance, bias, inputs):
    if not has_onednn(precision):
        pytest.skip(f"oneDNN has no {precision} on this CPU")
    torch.manual_seed(0)
    plain, values = nn.Linear(40, 24, bias), INPUTS[inputs]()
    prepare_for_inference(packed := copy.deepcopy(plain), precision)
    assert "forward" in vars(packed)  # Otherwise the private operators would go untested.
    with torch.no_grad(), autocast("cpu", precision):
        torch.testing.assert_close(packed(values), plain(values), rtol=0, atol=tolerance)
