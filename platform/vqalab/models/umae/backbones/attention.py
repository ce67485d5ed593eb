"""Attention over tokens that lie end to end, so that no linear layer works on padding."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from vqalab.training.batching import places_in_runs
from vqalab.transfer import to_device

# Not cuDNN's, which builds a plan for each new shape; ours change at every step.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_DROP_AT = 0.6  # dropping finished prompts copies the others, so it waits until this share is left


class Seats:
    """Puts tokens into one padded row for each group that they belong to, and takes them out."""

    def __init__(self, group_of: np.ndarray, groups: int, device: torch.device) -> None:
        order = np.argsort(group_of, kind="stable")
        self.places = np.empty_like(order)
        self.places[order] = places_in_runs(group_of[order])
        self.groups, self.width = groups, int(self.places.max()) + 1
        self._index = to_device(group_of * self.width + self.places, device)

    @classmethod
    def of(cls, sequences: Sequence[Sequence[int]], device: torch.device) -> "Seats":
        lengths = [len(sequence) for sequence in sequences]
        return cls(np.repeat(np.arange(len(lengths)), lengths), len(lengths), device)

    def rows(self, values: Tensor) -> Tensor:
        """[tokens, …] to [groups, width, …], with zeros in the empty seats."""
        seated = values.new_zeros(self.groups * self.width, *values.shape[1:])
        return seated.index_copy_(0, self._index, values).unflatten(0, (self.groups, self.width))

    def taken(self) -> Tensor:
        """[groups, width]"""
        return self.rows(torch.ones_like(self._index, dtype=torch.bool))

    def tokens(self, attended: Tensor) -> Tensor:
        """[groups, heads, width, size] back to [tokens, channels]."""
        return attended.transpose(1, 2).flatten(2).flatten(0, 1).index_select(0, self._index)


@dataclass(frozen=True)
class Heads:
    count: int
    scale: float

    def split(self, rows: Tensor) -> Tensor:
        return rows.unflatten(2, (self.count, -1)).transpose(1, 2)

    def attend(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        allowed: Tensor | None,
        bias: Tensor | None = None,
    ) -> Tensor:
        if queries.is_cpu and queries.dtype == torch.bfloat16:
            # Torch's fused kernel takes two to five times as long here.
            scores = (queries * self.scale) @ keys.mT
            scores = scores if bias is None else scores.add_(bias)
            scores = scores if allowed is None else scores.masked_fill_(~allowed, -torch.inf)
            return scores.softmax(3) @ values
        mask = allowed if bias is None else bias.to(queries.dtype)
        if bias is not None and allowed is not None:
            mask = torch.where(allowed, bias.to(queries.dtype), -torch.inf)
        with sdpa_kernel(_KERNELS):
            return scaled_dot_product_attention(queries, keys, values, mask, scale=self.scale)


class Context(Protocol):
    """What some tokens can see of the text that they belong to."""

    positions: Tensor
    """[tokens]"""
    query_positions: Tensor
    key_positions: Tensor
    """Of a bias's last two axes; the first may be a single position for all queries."""

    def attend(
        self, layer: int, heads: Heads, projected: Sequence[Tensor], bias: Tensor | None = None
    ) -> Tensor:
        """From the tokens' queries, keys and values, each [tokens, channels]."""


class WholeTexts:
    def __init__(
        self, texts: Sequence[Sequence[int]], device: torch.device, *, causal: bool
    ) -> None:
        self.seats = Seats.of(texts, device)
        self.positions = to_device(self.seats.places, device)
        self.query_positions = self.key_positions = torch.arange(self.seats.width, device=device)
        if causal:  # which also hides the padding on the right
            self._allowed = self.query_positions[:, None] >= self.key_positions
        else:
            self._allowed = self.seats.taken()[:, None, None]

    def attend(
        self, layer: int, heads: Heads, projected: Sequence[Tensor], bias: Tensor | None = None
    ) -> Tensor:
        queries, keys, values = (heads.split(self.seats.rows(own)) for own in projected)
        return self.seats.tokens(heads.attend(queries, keys, values, self._allowed, bias))


class GrowingTexts:
    """Each prompt's outputs as a tree. A token's key is stored once and never reordered."""

    def __init__(self, prompts: int, device: torch.device) -> None:
        self._prompts, self._device = prompts, device
        self.prompt_of = np.arange(prompts)
        self._ancestors = torch.zeros(prompts, 0, dtype=torch.bool, device=device)
        self.key_positions = torch.zeros(0, dtype=torch.long, device=device)
        self._stored: dict[int, Tensor] = {}
        self._depth = 0

    def grow(self, parents: np.ndarray) -> np.ndarray | None:
        """Make room for one more token after each of `parents`.

        If it drops prompts that have finished, it returns the earlier numbers of those that stay.
        """
        device, kept = self._device, None
        self.prompt_of = self.prompt_of[parents]
        alive, renumbered = np.unique(self.prompt_of, return_inverse=True)
        if len(alive) <= _DROP_AT * self._prompts:
            kept, self.prompt_of, self._prompts = alive, renumbered, len(alive)
            used = len(self.key_positions)
            self._stored = {n: own[:, alive, :, :used] for n, own in self._stored.items()}
        self.seats = seats = Seats(self.prompt_of, self._prompts, device)
        itself = to_device(seats.places[:, None] == np.arange(seats.width), device)
        self._ancestors = torch.cat([self._ancestors[parents], itself], 1)
        self._allowed = seats.rows(self._ancestors)[:, None]
        self._allowed[..., 0] = True  # every token's ancestor, and something for the empty seats
        self.query_positions = to_device([self._depth], device)
        self.positions = self.query_positions.expand(len(parents))
        new = self.query_positions.expand(seats.width)
        self.key_positions = torch.cat([self.key_positions, new])
        self._depth += 1
        return kept

    def attend(
        self, layer: int, heads: Heads, projected: Sequence[Tensor], bias: Tensor | None = None
    ) -> Tensor:
        queries, *new = (heads.split(self.seats.rows(own)) for own in projected)
        end = len(self.key_positions)
        start, stored = end - self.seats.width, self._stored.get(layer)
        if stored is None or stored.shape[3] < end:
            larger = queries.new_empty(2, *queries.shape[:2], 2 * end, queries.shape[3])
            if stored is not None:
                larger[..., :start, :] = stored[..., :start, :]
            self._stored[layer] = stored = larger
        stored[0, ..., start:end, :], stored[1, ..., start:end, :] = new
        keys, values = stored[..., :end, :]
        return self.seats.tokens(heads.attend(queries, keys, values, self._allowed, bias))


class Memory:
    """States that tokens attend across to. Each row is projected once, for all who read it."""

    def __init__(self, states: Tensor, present: Tensor | None) -> None:
        self.states = states
        """[rows, length, channels]"""
        self._allowed = None if present is None else present[:, None, None]
        self._projected: dict[int, list[Tensor]] = {}

    def only(self, rows: np.ndarray) -> Self:
        own = copy.copy(self)
        own.states = self.states[rows]
        own._allowed = None if self._allowed is None else self._allowed[rows]
        own._projected = {n: [part[rows] for part in both] for n, both in self._projected.items()}
        return own

    def attend(
        self,
        layer: int,
        heads: Heads,
        queries: Tensor,
        seats: Seats,
        projections: Sequence[Callable[[Tensor], Tensor]],
        bias: Tensor | None = None,
    ) -> Tensor:
        """`seats` groups the tokens by the row that they read; `projections` give keys, values."""
        projected = self._projected.get(layer) or [heads.split(f(self.states)) for f in projections]
        if torch.is_inference_mode_enabled():  # where decoding will ask again
            self._projected[layer] = projected = [own.contiguous() for own in projected]
        keys, values = projected
        queries = heads.split(seats.rows(queries))
        return seats.tokens(heads.attend(queries, keys, values, self._allowed, bias))
