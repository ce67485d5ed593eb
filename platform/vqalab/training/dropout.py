"""Dropout that is the same on any device, however a batch is divided among workers or passes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from vqalab.devices.transfer import to_device

Dropout = Callable[[Tensor], Tensor]
"""A function that applies dropout to a tensor of shape (rows, ...), for one batch's rows."""

_POOL_BITS = 20
_POOL_SIZE = 2**_POOL_BITS
_MULTIPLIER, _INCREMENT = 6364136223846793005, 1442695040888963407


class MaskPool:
    """Holds one long random mask. A row's mask is a window of it, so no step draws numbers.

    Drawing them is otherwise a third to a half of an attention network's step on a CPU.
    """

    def __init__(self, rate: float, seed: int, device: str = "cpu") -> None:
        self.rate, self.device = rate, device
        order = torch.randperm(_POOL_SIZE, generator=torch.Generator().manual_seed(seed))
        self._mask = to_device((order >= rate * _POOL_SIZE) / (1 - rate), device)
        # Nothing is ever dropped from here, since a CUDA graph may still read it.
        self._repeated: dict[tuple[torch.dtype, int], Tensor] = {}

    def windows(self, starts: Tensor, like: Tensor) -> Tensor:
        """Return a mask of `like`'s shape and type, whose rows begin at `starts` in the pool."""
        width = like.numel() // len(like)
        repeats = 2 + width // _POOL_SIZE
        if (like.dtype, repeats) not in self._repeated:
            self._repeated[like.dtype, repeats] = self._mask.to(like.dtype).repeat(repeats)
        mask = self._repeated[like.dtype, repeats]
        if mask.is_cuda:
            return mask.unfold(0, width, 1)[starts].view(like.shape)
        # NumPy is faster here, with one memcpy a row. It has no bfloat16, so it gets the bits.
        bits = mask.view(torch.int16 if mask.element_size() == 2 else torch.int32).numpy()
        windows = np.ndarray((_POOL_SIZE, width), bits.dtype, bits, strides=bits.strides * 2)
        return torch.from_numpy(windows[starts.numpy()]).view(like.dtype).view(like.shape)


@dataclass
class _RowDropout:
    """Dropout for which each row has a random generator of its own."""

    pool: MaskPool
    states: Tensor

    def __call__(self, values: Tensor) -> Tensor:
        self.states = self.states * _MULTIPLIER + _INCREMENT  # This is Knuth's MMIX generator.
        starts = (self.states >> (64 - _POOL_BITS)) & (_POOL_SIZE - 1)
        return values * self.pool.windows(starts, values)


@dataclass(frozen=True)
class Noise:
    """The source of one step's dropout. The default drops nothing, as evaluation needs."""

    pool: MaskPool | None = None
    seed: int = 0

    def dropout(self, ids: np.ndarray, stream: int = 0) -> Dropout:
        """Return a dropout function whose masks depend only on the step and on each row's id.

        Rows of another kind, such as images, take another `stream`, so that equal ids get
        different masks.
        """
        if self.pool is None or not self.pool.rate:
            return lambda values: values
        states = _split_mix(ids.astype(np.uint64) + np.uint64((self.seed << 32) ^ (stream << 30)))
        return _RowDropout(self.pool, to_device(states.view(np.int64), self.pool.device))


def _split_mix(states: np.ndarray) -> np.ndarray:
    """Scramble each state by a step of SplitMix64."""
    states = states + np.uint64(0x9E3779B97F4A7C15)
    states = (states ^ (states >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    states = (states ^ (states >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return states ^ (states >> np.uint64(31))
