"""Mixed precision."""

import torch


def autocast(device: str, precision: str) -> torch.autocast:
    mixed = precision != "float32"
    dtype = getattr(torch, precision) if mixed else None
    return torch.autocast(torch.device(device).type, dtype, enabled=mixed)
