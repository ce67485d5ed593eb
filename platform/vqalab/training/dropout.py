"""Dropout that on a CPU is cheap, and the same however a batch is divided among workers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

Dropout = Callable[[Tensor], Tensor]
"""A function that applies dropout to a tensor of shape (rows, ...), for one batch's rows."""

_POOL_BITS = 20
_MULTIPLIER, _INCREMENT = 6364136223846793005, 1442695040888963407


class MaskPool:
    """Holds one long random mask. A row's mask is a window of it, so no step draws numbers.

    Drawing them is otherwise a third to a half of an attention network's step on a CPU.
    """

    def __init__(self, rate: float, seed: int) -> None:
        self.rate = rate
        generator = torch.Generator().manual_seed(seed)
        size = 2**_POOL_BITS
        self._mask = (torch.randperm(size, generator=generator) >= rate * size) / (1 - rate)
        self._repeated: dict[torch.dtype, np.ndarray] = {}

    def windows(self, starts: np.ndarray, like: Tensor) -> Tensor:
        """Return a mask of `like`'s shape and type, whose rows begin at `starts` in the pool."""
        size, width = len(self._mask), like.numel() // len(like)
        raw = self._repeated.get(like.dtype)
        if raw is None or len(raw) < size + width:
            mask = self._mask.to(like.dtype).repeat(2 + width // size)
            # NumPy has no bfloat16, so it gets the mask's bits as integers.
            raw = mask.view(torch.int16 if mask.element_size() == 2 else torch.int32).numpy()
            self._repeated[like.dtype] = raw
        # NumPy gathers from overlapping windows with one memcpy a row.
        rows = np.ndarray((size, width), raw.dtype, raw, strides=raw.strides * 2)[starts]
        return torch.from_numpy(rows).view(like.dtype).view(like.shape)


@dataclass(frozen=True)
class Noise:
    """The source of one step's dropout. The default drops nothing, as evaluation needs."""

    pool: MaskPool | None = None
    seed: int = 0

    @property
    def rate(self) -> float:
        return self.pool.rate if self.pool else 0.0

    def dropout(self, ids: np.ndarray, stream: int = 0) -> Dropout:
        """Return a dropout function whose masks depend only on the step and on each row's id.

        Rows of another kind, such as images, take another `stream`, so that equal ids get
        different masks.
        """
        pool = self.pool
        if pool is None or not pool.rate:
            return lambda values: values
        states = _split_mix(ids.astype(np.uint64) + np.uint64((self.seed << 32) ^ (stream << 30)))

        def drop(values: Tensor) -> Tensor:
            nonlocal states
            if values.is_cuda:  # There, drawing is fused and nearly free.
                return torch.nn.functional.dropout(values, pool.rate)
            states = states * _MULTIPLIER + _INCREMENT  # This is Knuth's MMIX generator.
            return values * pool.windows(states >> (64 - _POOL_BITS), values)

        return drop


def _split_mix(states: np.ndarray) -> np.ndarray:
    """Scramble each state by a step of SplitMix64."""
    states = states + np.uint64(0x9E3779B97F4A7C15)
    states = (states ^ (states >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    states = (states ^ (states >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return states ^ (states >> np.uint64(31))
