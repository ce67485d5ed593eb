"""Taking a network's weights out and putting them back, also when FSDP has sharded them.

`torch.distributed.checkpoint.state_dict` would store other tensors than these: it adds a pretrained
model's buffers and the second name of each tied weight, and on a CPU it does not copy. Its
optimiser state is keyed by name, where checkpoints hold an index.
"""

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


def gathered(tensors: Mapping[str, Any]) -> dict[str, Tensor]:
    """Return unsharded copies on the CPU. Under FSDP, every worker must call this."""
    copies = {}
    for name, tensor in tensors.items():
        whole = tensor.full_tensor() if _is_sharded(tensor) else tensor
        copies[name] = whole.detach().to("cpu", copy=True).contiguous()
    return copies


def assign(tensors: Mapping[str, Tensor], values: Mapping[str, Tensor]) -> None:
    """Copy unsharded `values` into a network's live `tensors`, which must have the same names."""
    if odd := sorted(tensors.keys() ^ values.keys()):
        raise RuntimeError(f"the saved weights are not this network's; they differ in {odd[0]}")
    with torch.no_grad():
        for name, tensor in tensors.items():
            tensor.copy_(shard_like(values[name], tensor))


def shard_like(whole: Tensor, like: Any) -> Tensor:
    """Shard `whole` as `like` is. A tensor of another shape, such as a step count, stays whole."""
    if not _is_sharded(like) or whole.shape != like.shape:
        return whole
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(whole, like.device_mesh, like.placements, src_data_rank=None)


def are_finite(tensors: Mapping[str, Any]) -> bool:
    """Whether this worker's shards of the tensors hold no NaN and no infinity."""
    shards = (t.to_local() if _is_sharded(t) else t for t in tensors.values())
    return all(shard.isfinite().all() for shard in shards)


def _is_sharded(tensor: Tensor) -> bool:
    # Importing DTensor for `isinstance` would cost a second in stages that only predict.
    return hasattr(tensor, "placements")
