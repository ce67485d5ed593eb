"""Sending values to a device without waiting for it."""

from typing import Any

import torch
from torch import Tensor


def to_device(values: Any, device: str | torch.device) -> Tensor:
    """Return `values` as a tensor on `device`.

    They reach a GPU through pinned memory, since a copy from pageable memory may wait for all the
    work queued before it.
    """
    tensor = torch.as_tensor(values)
    if not tensor.is_cpu or torch.device(device).type == "cpu":
        return tensor.to(device)
    return tensor.pin_memory().to(device, non_blocking=True)
