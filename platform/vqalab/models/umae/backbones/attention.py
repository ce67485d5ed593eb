"""Attention over tokens that lie end to end, so that no linear layer works on padding."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import embedding, scaled_dot_product_attention

from vqalab.devices.transfer import to_device
from vqalab.training.batching import places_in_runs

# Not cuDNN's, which builds a plan for each new shape; ours change at every step.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_DROP_AT = 0.6  # dropping finished prompts copies the others, so it waits until this share is left


class PackedLayout:
    """Puts tokens into one padded row for each group that they belong to, and takes them out."""

    def __init__(self, group_of: np.ndarray, groups: int, device: torch.device) -> None:
        order = np.argsort(group_of, kind="stable")
        self.places = np.empty_like(order)
        self.places[order] = places_in_runs(group_of[order])
        self.groups, self.width = groups, int(self.places.max()) + 1
        self._index = to_device(group_of * self.width + self.places, device)

    @classmethod
    def of(cls, sequences: Sequence[Sequence[int]], device: torch.device) -> "PackedLayout":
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
        self.seats = PackedLayout.of(texts, device)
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


class TreeKVCache:
    """Each prompt's outputs as a tree, in which a shared beginning has one key for each token.

    A prompt's keys lie in one row, in order of depth. Those of ended branches are dropped.
    """

    def __init__(self, prompts: int, device: torch.device) -> None:
        self._prompts, self._device = prompts, device
        self.prompt_of = np.arange(prompts)
        self._ancestors = np.zeros((prompts, 0), np.int64)  # each token's column at each depth
        self._depths = np.zeros(0, np.int64)  # of each column
        self._stored: dict[int, Tensor] = {}

    def grow(self, parents: np.ndarray) -> np.ndarray | None:
        """Make room for one more token after each of `parents`.

        If it drops prompts that have finished, it returns the earlier numbers of those that stay.
        """
        device, kept, depth = self._device, None, self._ancestors.shape[1]
        self.prompt_of, self._ancestors = self.prompt_of[parents], self._ancestors[parents]
        alive, renumbered = np.unique(self.prompt_of, return_inverse=True)
        self._earlier_rows = np.arange(self._prompts)
        if len(alive) <= _DROP_AT * self._prompts:
            kept = self._earlier_rows = alive
            self.prompt_of, self._prompts = renumbered, len(alive)
        self.seats = seats = PackedLayout(self.prompt_of, self._prompts, device)
        self._earlier_columns = np.pad(self._close_up(), ((0, 0), (0, seats.width)))
        self._ancestors = np.column_stack([self._ancestors, len(self._depths) + seats.places])
        self._depths = np.append(self._depths, np.full(seats.width, depth))
        allowed = np.zeros((self._prompts, seats.width, len(self._depths)), bool)
        allowed[self.prompt_of[:, None], seats.places[:, None], self._ancestors] = True
        allowed[..., 0] = True  # every token's ancestor, and something for the empty seats
        self._allowed = to_device(allowed, device)[:, None]
        self.query_positions = to_device([depth], device)
        self.positions = self.query_positions.expand(len(parents))
        self.key_positions = to_device(self._depths, device)
        self._carried: Tensor | None = None
        return kept

    def _close_up(self) -> np.ndarray:
        """Keep only the columns that some token descends from. Returns where each one was."""
        needed = np.zeros((self._prompts, len(self._depths)), bool)
        needed[self.prompt_of[:, None], self._ancestors] = True
        rows, earlier = needed.nonzero()
        depths, depth_count = self._depths[earlier], self._ancestors.shape[1]
        places = places_in_runs(rows * depth_count + depths)
        widths = np.zeros(depth_count, np.int64)
        np.maximum.at(widths, depths, places + 1)
        columns = (widths.cumsum() - widths)[depths] + places
        moved = np.zeros(needed.shape, np.int64)
        moved[rows, earlier] = columns
        self._ancestors = moved[self.prompt_of[:, None], self._ancestors]
        self._depths = np.repeat(np.arange(depth_count), widths)
        origins = np.zeros((self._prompts, len(self._depths)), np.int64)
        origins[rows, columns] = earlier
        return origins

    def attend(
        self, layer: int, heads: Heads, projected: Sequence[Tensor], bias: Tensor | None = None
    ) -> Tensor:
        queries, *new = (heads.split(self.seats.rows(own)) for own in projected)
        if layer in self._stored:
            stored, width = self._carried_over(self._stored[layer]), self.seats.width
            stored[0, ..., -width:, :], stored[1, ..., -width:, :] = new
        else:
            stored = torch.stack(new)
        self._stored[layer] = stored
        keys, values = stored
        return self.seats.tokens(heads.attend(queries, keys, values, self._allowed, bias))

    def _carried_over(self, stored: Tensor) -> Tensor:
        """The last step's [2, prompts, heads, columns, size] in this step's layout, in one copy."""
        if self._carried is None:
            starts = np.arange(stored.shape[:3].numel()).reshape(stored.shape[:3]) * stored.shape[3]
            vectors = starts[:, self._earlier_rows, :, None] + self._earlier_columns[:, None]
            self._carried = to_device(vectors, self._device)
        return embedding(self._carried, stored.flatten(0, 3))


class CrossAttentionCache:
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
        seats: PackedLayout,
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
