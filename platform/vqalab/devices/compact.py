"""Keeping a large model's linear layers in the 16 bits in which its checkpoint stores them.

On a GPU, frozen linear layers end up in 16 bits anyway, and building them in float32 first would
take twice the host's memory. All other weights and buffers are float32, as in any loaded model.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.nn.utils import parametrize

from vqalab.devices.loading import load_whole

_HALF_TYPES = {"BF16": torch.bfloat16, "F16": torch.float16}


def can_be_compact(device: str, precision: str) -> bool:
    """Whether a network whose linear layers are frozen gives the same results if it is compact."""
    return device != "cpu" and precision != "float32"


def load_compact(model_class: Any, folder: Path) -> Any:
    """Do what `load_whole` does, but leave the matrices of linear layers as they are stored."""
    dtype = _stored_half_type(folder)

    def narrow(module: nn.Module, name: str, weight: nn.Parameter) -> nn.Parameter | None:
        # Transformers builds an empty model, and loads each weight in the type that it has there.
        if dtype and weight.is_meta and type(module) is nn.Linear and name == "weight":
            return nn.Parameter(weight.to(dtype))
        return None

    with register_module_parameter_registration_hook(narrow):  # type: ignore[arg-type]
        model = load_whole(model_class, folder)
    for module in model.modules():
        if isinstance(module, nn.Embedding):  # It may be tied to a linear layer.
            module.float()
    return model


@contextmanager
def reading_as_float32(network: nn.Module) -> Iterator[None]:
    """Let a compact network act as if it were in float32, by converting each matrix when read."""
    linear = (module for module in network.modules() if type(module) is nn.Linear)
    layers = [layer for layer in linear if layer.weight.dtype != torch.float32]
    for layer in layers:
        parametrize.register_parametrization(layer, "weight", _Float32(), unsafe=True)
    try:
        yield
    finally:
        for layer in layers:
            parametrize.remove_parametrizations(layer, "weight", leave_parametrized=False)


class _Float32(nn.Module):
    def forward(self, weight: Tensor) -> Tensor:
        return weight.float()


def _stored_half_type(folder: Path) -> torch.dtype | None:
    """Return the 16-bit type of the checkpoint's matrices, if they all have the same one."""
    types = set()
    for file in folder.glob("*.safetensors"):
        with safe_open(file, "pt") as stored:
            tensors = map(stored.get_slice, stored.keys())
            types |= {tensor.get_dtype() for tensor in tensors if len(tensor.get_shape()) > 1}
    floats = [name for name in types if "F" in name]
    return _HALF_TYPES.get(floats[0]) if len(floats) == 1 else None
