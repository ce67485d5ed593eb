"""Taking a network's weights out and putting them back, also when FSDP has sharded them.

`torch.distributed.checkpoint.state_dict` would store other tensors than these: it adds a pretrained
model's buffers and the second name of each tied weight, and on a CPU it does not copy. Its
optimiser state is keyed by name, where checkpoints hold an index.
"""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn


def learned(network: nn.Module, *, pretrained: bool) -> dict[str, Tensor]:
    """Return the live tensors that training changes, by name.

    A pretrained network's frozen weights and buffers are left out, since its source holds them.
    """
    if not pretrained:
        return network.state_dict()
    return {name: weight for name, weight in network.named_parameters() if weight.requires_grad}


def local_copies(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return copies on the CPU of the tensors, or of this worker's shards of them."""
    return {name: _cpu_copy(_local(tensor)) for name, tensor in tensors.items()}


def gathered(tensors: Mapping[str, Any], *, keep: bool) -> dict[str, Tensor]:
    """Return unsharded copies on the CPU. Under FSDP all workers must call it, and one `keep`."""
    copies = {}
    for name, tensor in tensors.items():
        whole = tensor.full_tensor() if _is_sharded(tensor) else tensor
        if keep:
            copies[name] = _cpu_copy(whole)
    return copies


def assign(tensors: Mapping[str, Tensor], values: Mapping[str, Tensor]) -> None:
    """Copy `values` from `local_copies` back into a network's live `tensors`."""
    if odd := sorted(tensors.keys() ^ values.keys()):
        raise RuntimeError(f"the saved weights are not this network's; they differ in {odd[0]}")
    with torch.no_grad():
        for name, tensor in tensors.items():
            _local(tensor).copy_(values[name])


def shard_of(whole: Tensor, rank: int, count: int) -> Tensor:
    """Return the rows that FSDP gives to one of `count` workers. A single number stays whole."""
    if not whole.dim():
        return whole
    size = math.ceil(len(whole) / count)
    return whole[rank * size : (rank + 1) * size]


def placed_like(shard: Tensor, like: Any) -> Tensor:
    """Return this worker's `shard` as part of a tensor that is sharded as `like` is."""
    if not _is_sharded(like) or not shard.dim():
        return shard
    from torch.distributed.tensor import DTensor

    layout = {"shape": like.shape, "stride": like.stride()}
    return DTensor.from_local(shard, like.device_mesh, like.placements, **layout)


def are_finite(tensors: Mapping[str, Tensor]) -> bool:
    """Whether this worker's shards of the tensors hold no NaN and no infinity."""
    return all(_local(tensor).isfinite().all() for tensor in tensors.values())


def _cpu_copy(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", copy=True).contiguous()


def _local(tensor: Any) -> Tensor:
    return tensor.to_local() if _is_sharded(tensor) else tensor


def _is_sharded(tensor: Tensor) -> bool:
    # Importing DTensor for `isinstance` would cost a second in stages that only predict.
    return hasattr(tensor, "placements")
