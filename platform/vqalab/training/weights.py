"""Taking a network's weights out and putting them back, also when FSDP has spread them."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn


def learned(network: nn.Module, *, pretrained: bool) -> dict[str, Tensor]:
    """The live tensors that training changes. A pretrained network's others are in its source."""
    if not pretrained:
        return network.state_dict()
    return {name: weight for name, weight in network.named_parameters() if weight.requires_grad}


def gathered(tensors: Mapping[str, Any]) -> dict[str, Tensor]:
    """Whole copies on the CPU. Under FSDP, every worker must call this."""
    wholes = ((name, own.full_tensor() if is_spread(own) else own) for name, own in tensors.items())
    return {name: whole.detach().to("cpu", copy=True).contiguous() for name, whole in wholes}


def assign(tensors: Mapping[str, Tensor], values: Mapping[str, Tensor]) -> None:
    if odd := sorted(tensors.keys() ^ values.keys()):
        raise RuntimeError(f"the saved weights are not this network's; they differ in {odd[0]}")
    with torch.no_grad():
        for name, tensor in tensors.items():
            tensor.copy_(spread_like(values[name], tensor))


def spread_like(whole: Tensor, like: Any) -> Tensor:
    if not is_spread(like) or whole.shape != like.shape:
        return whole
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(whole, like.device_mesh, like.placements, src_data_rank=None)


def are_finite(tensors: Mapping[str, Any]) -> bool:
    """Of this worker's share."""
    shares = (own.to_local() if is_spread(own) else own for own in tensors.values())
    return all(share.isfinite().all() for share in shares)


def is_spread(tensor: Tensor) -> bool:
    return hasattr(tensor, "placements")  # importing DTensor would cost every stage a second
