"""Frozen linear layers whose matrices are kept in 4 bits, as in QLoRA (Dettmers et al., 2023).

bitsandbytes packs and multiplies them. Its own layer is not used: on some CPUs it changes its
format and precision when it stops training, and it would be cast like any other `nn.Linear`.
"""

import logging
import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from vqalab.errors import InputError

BLOCK_SIZE, FORMAT = 64, "nf4"
"""Each block of this many weights has one float32 scale. These are transformers' defaults too."""


def import_bitsandbytes() -> Any:
    """Return bitsandbytes, or None if it is not installed. Call this before PEFT imports it.

    On some CPUs its import would download a kernel and run it, so `kernels` is hidden meanwhile.
    """
    if "bitsandbytes" in sys.modules or not find_spec("bitsandbytes"):
        return sys.modules.get("bitsandbytes")
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
    modules: dict[str, Any] = sys.modules
    kernels, modules["kernels"] = modules.get("kernels"), None
    try:
        return import_module("bitsandbytes")
    finally:
        del modules["kernels"]
        if kernels:
            modules["kernels"] = kernels


class FourBitLinear(nn.Module):
    """Stands in for a frozen `nn.Linear`. Gradients flow through it to its input."""

    packed: Tensor
    scales: Tensor
    bias: Tensor | None

    def __init__(self, layer: nn.Linear, device: str) -> None:
        """Pack the layer's matrix on `device`, where the result stays."""
        super().__init__()
        if not (library := import_bitsandbytes()):
            raise InputError("model.bits needs bitsandbytes; install vqalab with its extra 4bit")
        self._shape = layer.weight.shape
        matrix = layer.weight.detach().to(device)
        packed, state = library.functional.quantize_4bit(
            matrix, blocksize=BLOCK_SIZE, quant_type=FORMAT
        )
        self.register_buffer("packed", packed)
        self.register_buffer("scales", state.absmax)
        self.register_buffer("bias", None if layer.bias is None else layer.bias.detach().to(device))

    def forward(self, values: Tensor) -> Tensor:
        kind = values.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else values.dtype
        bias = None if self.bias is None else self.bias.to(dtype)
        multiply = import_bitsandbytes().matmul_4bit
        return multiply(values.to(dtype), self.packed, self._state(dtype), bias=bias)

    def unpacked(self) -> nn.Linear:
        """Return the float32 layer that computes the same."""
        unpack = import_bitsandbytes().functional.dequantize_4bit
        layer = nn.Linear(self._shape[1], self._shape[0], self.bias is not None, device="meta")
        layer.weight = nn.Parameter(unpack(self.packed, self._state(torch.float32)), False)
        if self.bias is not None:
            layer.bias = nn.Parameter(self.bias, False)
        return layer

    def _state(self, dtype: torch.dtype) -> Any:
        return import_bitsandbytes().functional.QuantState(
            self.scales, self._shape, blocksize=BLOCK_SIZE, quant_type=FORMAT, dtype=dtype
        )
