"""Mixed precision, and making a network that no longer trains run fast.

This is the only module that calls torch's private oneDNN operators (`torch.ops.mkldnn._*`), which
is why pyproject.toml bounds torch's version. They pack a linear layer's weight once, where
`nn.Linear` rearranges it at each call and on AMD CPUs is half as fast in float32.
"""

from functools import partial

import torch
from torch import Tensor, nn


def autocast(device: str, precision: str) -> torch.autocast:
    """Return a context that computes in `precision`. For float32 it does nothing."""
    mixed = precision != "float32"
    dtype = getattr(torch, precision) if mixed else None
    return torch.autocast(torch.device(device).type, dtype, enabled=mixed)


def cast_frozen_layers(network: nn.Module, precision: str) -> None:
    """Convert frozen layers' weights once, which autocast would otherwise do at every call."""
    for layer in network.modules():
        _cast_if_frozen(layer, precision)


def _cast_if_frozen(layer: nn.Module, precision: str) -> None:
    dtype = getattr(torch, precision)
    if isinstance(layer, nn.Linear | nn.Conv2d) and not layer.weight.requires_grad:
        # The parameters are replaced, so that an embedding tied to this layer stays as it is.
        for name, weight in list(layer.named_parameters(recurse=False)):
            if weight.dtype != dtype:
                setattr(layer, name, nn.Parameter(weight.to(dtype), False))


def move_for_inference(network: nn.Module, device: str, precision: str) -> None:
    """Move a network from the CPU to `device`, and do what `prepare_for_inference` does.

    Its layers are cast first, so that a GPU never has to hold them in float32.
    """
    if device != "cpu":
        cast_frozen_layers(network.requires_grad_(False), precision)
    prepare_for_inference(network.to(device), precision)


def prepare_for_inference(network: nn.Module, precision: str) -> None:
    """Freeze a network, and convert its layers to the form that runs fastest.

    The network must already be on its device, and must then run under `autocast` with the same
    precision.
    """
    network.eval().requires_grad_(False)
    use_onednn, dtype = has_onednn(precision), getattr(torch, precision)
    for layer in network.modules():
        if use_onednn and type(layer) is nn.Linear and layer.weight.is_cpu:
            packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.to(dtype))
            bias = None if layer.bias is None else layer.bias.to(dtype)
            layer.forward = partial(_onednn_linear, packed, bias)  # type: ignore[method-assign]
        elif use_onednn and isinstance(layer, nn.LSTM) and next(layer.parameters()).is_cpu:
            layer.to(dtype)
        else:
            _cast_if_frozen(layer, precision)


def has_onednn(precision: str) -> bool:
    """Whether oneDNN has kernels in this precision for this CPU."""
    if not torch.backends.mkldnn.is_available() or precision == "float16":
        return False
    return precision == "float32" or torch.ops.mkldnn._is_mkldnn_bf16_supported()


def _onednn_linear(weight: Tensor, bias: Tensor | None, values: Tensor) -> Tensor:
    """Apply a linear layer whose weight is packed, with no activation fused into it."""
    return torch.ops.mkldnn._linear_pointwise(values.to(weight.dtype), weight, bias, "none", [], "")
