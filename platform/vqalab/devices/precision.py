"""Mixed precision, and making a network that no longer trains run fast."""

from functools import partial

import torch
from torch import Tensor, nn


def autocast(device: str, precision: str) -> torch.autocast:
    mixed = precision != "float32"
    dtype = getattr(torch, precision) if mixed else None
    return torch.autocast(torch.device(device).type, dtype, enabled=mixed)


def cast_frozen_layers(network: nn.Module, precision: str) -> None:
    """Autocast would convert these same weights again at every call."""
    for layer in network.modules():
        _cast_if_frozen(layer, precision)


def _cast_if_frozen(layer: nn.Module, precision: str) -> None:
    if isinstance(layer, nn.Linear | nn.Conv2d) and not layer.weight.requires_grad:
        # New parameters, so that an embedding tied to this layer stays as it is.
        for name, weight in list(layer.named_parameters(recurse=False)):
            setattr(layer, name, nn.Parameter(weight.to(getattr(torch, precision)), False))


def prepare_for_inference(network: nn.Module, precision: str) -> None:
    """For a network on its device, which will run under `autocast` with this precision."""
    network.eval().requires_grad_(False)
    packs = _has_onednn(precision)
    for layer in network.modules():
        if packs and type(layer) is nn.Linear and layer.weight.is_cpu:
            dtype = getattr(torch, precision)
            packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.to(dtype))
            bias = None if layer.bias is None else layer.bias.to(dtype)
            layer.forward = partial(_onednn_linear, packed, bias)  # type: ignore[method-assign]
        elif isinstance(layer, nn.LSTM) and packs and next(layer.parameters()).is_cpu:
            layer.to(getattr(torch, precision))
        else:
            _cast_if_frozen(layer, precision)


def _has_onednn(precision: str) -> bool:
    if not torch.backends.mkldnn.is_available() or precision == "float16":
        return False
    return precision == "float32" or torch.ops.mkldnn._is_mkldnn_bf16_supported()


def _onednn_linear(weight: Tensor, bias: Tensor | None, values: Tensor) -> Tensor:
    """Torch's default rearranges the weight at each call, and on AMD is half as fast in float32."""
    return torch.ops.mkldnn._linear_pointwise(values.to(weight.dtype), weight, bias, "none", [], "")
