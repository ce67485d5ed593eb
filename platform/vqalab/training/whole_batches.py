"""Finding networks whose result would change if a batch were divided."""

import copy
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd

from vqalab.store.user_code import is_builtin

_ROWS_TRIED = 16
_TOLERANCE = 1e-3  # This is above the rounding error of a GPU's TF32.


def mixes_rows(
    network: nn.Module, losses: Callable[[nn.Module, np.ndarray], Tensor], rows: np.ndarray
) -> bool:
    """Whether a row's loss depends on the others in its batch, as it does under BatchNorm.

    `losses(network, rows)` gives one value for each row. None of our own networks mixes them.
    """
    if is_builtin(type(network).__module__):
        return False
    if any(isinstance(layer, _BatchNorm) for layer in network.modules()):
        return True
    if len(rows) < _ROWS_TRIED:
        return False
    clone = copy.deepcopy(network).train()
    for layer in clone.modules():
        if isinstance(layer, _DropoutNd):
            layer.eval()
    sample = np.random.default_rng(0).choice(rows, _ROWS_TRIED, replace=False)
    with torch.no_grad():
        whole = losses(clone, sample)
        halves = torch.cat([losses(clone, half) for half in np.array_split(sample, 2)])
    return not torch.allclose(whole, halves, rtol=_TOLERANCE, atol=_TOLERANCE)
