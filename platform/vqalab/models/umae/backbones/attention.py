"""Attention over packed tokens, which lie end to end so that no linear layer works on padding.

A packed tensor is [tokens, channels]. It is padded into rows only for attention itself.
"""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import embedding, scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

from vqalab.devices.transfer import to_device
from vqalab.training.batching import places_in_runs

# cuDNN's kernel is left out: it builds a plan for each new shape, and ours change at every step.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
# Dropping finished prompts copies the others, so it waits until only this share is left.
_DROP_AT_SHARE = 0.6


class PackedLayout:
    """Moves packed tokens into padded rows and back. Token `i` belongs in row `row_of[i]`."""

    def __init__(self, row_of: np.ndarray, num_rows: int, device: torch.device) -> None:
        order = np.argsort(row_of, kind="stable")
        self.column_of = np.empty_like(order)
        self.column_of[order] = places_in_runs(row_of[order])
        self.num_rows, self.width = num_rows, int(self.column_of.max()) + 1
        self._index = to_device(row_of * self.width + self.column_of, device)

    @classmethod
    def of(cls, sequences: Sequence[Sequence[int]], device: torch.device) -> Self:
        """Return the layout that gives each sequence a row of its own."""
        lengths = [len(sequence) for sequence in sequences]
        return cls(np.repeat(np.arange(len(lengths)), lengths), len(lengths), device)

    def pad(self, values: Tensor) -> Tensor:
        """Turn [tokens, …] into [rows, width, …], with zeros as padding."""
        padded = values.new_zeros(self.num_rows * self.width, *values.shape[1:])
        return padded.index_copy_(0, self._index, values).unflatten(0, (self.num_rows, self.width))

    def mask(self) -> Tensor:
        """Return a mask [rows, width] that is true for tokens and false for padding."""
        return self.pad(torch.ones_like(self._index, dtype=torch.bool))

    def unpad(self, padded: Tensor) -> Tensor:
        """Turn [rows, width, …] back into [tokens, …]."""
        return padded.flatten(0, 1).index_select(0, self._index)


@dataclass(frozen=True)
class Heads:
    """The heads of an attention layer, and the factor by which their scores are scaled."""

    count: int
    scale: float

    def split(self, rows: Tensor) -> Tensor:
        """Turn [rows, length, channels] into [rows, heads, length, head size]."""
        return rows.unflatten(2, (self.count, -1)).transpose(1, 2)

    def attend(
        self, qkv: Iterable[Tensor], mask: Tensor | None, bias: Tensor | None = None
    ) -> Tensor:
        """Attend with queries, keys and values from `split`, and return [rows, queries, channels].

        `mask` is true where a query may attend to a key, and `bias` is added to the scores.
        """
        queries, keys, values = qkv
        if queries.is_cpu and queries.dtype == torch.bfloat16:
            # Torch's fused kernel takes two to five times as long here.
            scores = (queries * self.scale) @ keys.mT
            scores = scores if bias is None else scores.add_(bias)
            scores = scores if mask is None else scores.masked_fill_(~mask, -torch.inf)
            output = scores.softmax(3) @ values
        elif bias is None:
            output = self._fused(queries, keys, values, mask)
        else:
            arguments = (queries, keys, values, mask, bias.to(queries.dtype))
            if bias.requires_grad and len(bias) < len(queries) and not queries.is_cpu:
                # The kernel takes the mask and the bias as one [rows, heads, queries, keys], which
                # is gigabytes over all layers. The backward pass makes it again instead.
                output = checkpoint(
                    self._fused, *arguments, use_reentrant=False, preserve_rng_state=False
                )
            else:
                output = self._fused(*arguments)
        return output.transpose(1, 2).flatten(2)

    def _fused(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        mask: Tensor | None,
        bias: Tensor | None = None,
    ) -> Tensor:
        if bias is not None:
            mask = bias if mask is None else torch.where(mask, bias, -torch.inf)
        with sdpa_kernel(_KERNELS):
            return scaled_dot_product_attention(queries, keys, values, mask, scale=self.scale)


class SelfAttention(Protocol):
    """Lets packed tokens attend to their own sequence, in every layer of one forward pass."""

    positions: Tensor
    """This holds each token's position in its sequence."""
    query_positions: Tensor
    key_positions: Tensor
    """These are the positions along a bias's last two axes. All queries may share a single one."""

    def attend(
        self, layer: int, heads: Heads, qkv: Sequence[Tensor], bias: Tensor | None
    ) -> Tensor:
        """Attend with queries, keys and values of shape [tokens, channels], like the result."""


class FullSelfAttention:
    """Self-attention over sequences that are known in full: prompts, or teacher-forced outputs."""

    def __init__(self, texts: Sequence[Sequence[int]], device: torch.device, causal: bool) -> None:
        self.layout = PackedLayout.of(texts, device)
        self.positions = to_device(self.layout.column_of, device)
        self.query_positions = self.key_positions = torch.arange(self.layout.width, device=device)
        if causal:  # A causal mask also hides the padding on the right.
            self._mask = self.query_positions[:, None] >= self.key_positions
        else:
            self._mask = self.layout.mask()[:, None, None]

    def attend(
        self, layer: int, heads: Heads, qkv: Sequence[Tensor], bias: Tensor | None
    ) -> Tensor:
        padded = (heads.split(self.layout.pad(packed)) for packed in qkv)
        return self.layout.unpad(heads.attend(padded, self._mask, bias))


class TreeKVCache:
    """Self-attention for decoding, in which outputs with a common prefix share its keys and values.

    The outputs of one prompt form a tree. Its tokens are the columns of one row of the cache, in
    order of depth, and a mask lets each new token attend only to its ancestors. Branches that have
    ended are dropped.
    """

    def __init__(self, num_prompts: int, device: torch.device) -> None:
        self._num_rows, self._device = num_prompts, device
        self.row_of = np.arange(num_prompts)
        """Each of the latest tokens lies in this row, which is its prompt's."""
        self._ancestors = np.zeros((num_prompts, 0), np.int64)
        """This is [latest tokens, depth], and holds the column of each one's ancestors."""
        self._depths = np.zeros(0, np.int64)
        """This holds the depth of each column."""
        self._stored: dict[int, Tensor] = {}
        """Each layer's keys and values are [2, rows, heads, columns, head size]."""

    def grow(self, parents: np.ndarray) -> np.ndarray | None:
        """Make room for one more token after each of the latest tokens that `parents` lists.

        If this drops the rows of finished prompts, return the old indices of the rows that stay.
        """
        device, kept_rows, depth = self._device, None, self._ancestors.shape[1]
        self.row_of, self._ancestors = self.row_of[parents], self._ancestors[parents]
        alive, renumbered = np.unique(self.row_of, return_inverse=True)
        self._old_rows = np.arange(self._num_rows)
        if len(alive) <= _DROP_AT_SHARE * self._num_rows:
            kept_rows = self._old_rows = alive
            self.row_of, self._num_rows = renumbered, len(alive)
        self.layout = layout = PackedLayout(self.row_of, self._num_rows, device)
        self._old_columns = np.pad(self._compact(), ((0, 0), (0, layout.width)))
        self._ancestors = np.column_stack([self._ancestors, len(self._depths) + layout.column_of])
        self._depths = np.append(self._depths, np.full(layout.width, depth))
        mask = np.zeros((self._num_rows, layout.width, len(self._depths)), bool)
        mask[self.row_of[:, None], layout.column_of[:, None], self._ancestors] = True
        mask[..., 0] = True  # The root is every token's ancestor, and padding needs some key.
        self._mask = to_device(mask, device)[:, None]
        self.query_positions = to_device([depth], device)
        self.positions = self.query_positions.expand(len(parents))
        self.key_positions = to_device(self._depths, device)
        self._gather_index: Tensor | None = None
        return kept_rows

    def _compact(self) -> np.ndarray:
        """Keep only the columns that some token descends from, and return where each one was."""
        needed = np.zeros((self._num_rows, len(self._depths)), bool)
        needed[self.row_of[:, None], self._ancestors] = True
        rows, old_columns = needed.nonzero()
        depths, num_depths = self._depths[old_columns], self._ancestors.shape[1]
        # Each depth gets as many columns as the row with the most tokens at that depth needs.
        offsets = places_in_runs(rows * num_depths + depths)
        widths = np.zeros(num_depths, np.int64)
        np.maximum.at(widths, depths, offsets + 1)
        new_columns = (widths.cumsum() - widths)[depths] + offsets
        old_to_new = np.zeros(needed.shape, np.int64)
        old_to_new[rows, old_columns] = new_columns
        self._ancestors = old_to_new[self.row_of[:, None], self._ancestors]
        self._depths = np.repeat(np.arange(num_depths), widths)
        new_to_old = np.zeros((self._num_rows, len(self._depths)), np.int64)
        new_to_old[rows, new_columns] = old_columns
        return new_to_old

    def attend(
        self, layer: int, heads: Heads, qkv: Sequence[Tensor], bias: Tensor | None
    ) -> Tensor:
        queries, keys, values = (heads.split(self.layout.pad(packed)) for packed in qkv)
        if layer in self._stored:
            stored, width = self._rearrange(self._stored[layer]), self.layout.width
            stored[0, ..., -width:, :], stored[1, ..., -width:, :] = keys, values
        else:
            stored = torch.stack([keys, values])
        self._stored[layer] = stored
        return self.layout.unpad(heads.attend([queries, *stored], self._mask, bias))

    def _rearrange(self, stored: Tensor) -> Tensor:
        """Move the previous step's keys and values to this step's rows and columns, in one copy."""
        if self._gather_index is None:
            starts = np.arange(stored.shape[:3].numel()).reshape(stored.shape[:3]) * stored.shape[3]
            index = starts[:, self._old_rows, :, None] + self._old_columns[:, None]
            self._gather_index = to_device(index, self._device)
        return embedding(self._gather_index, stored.flatten(0, 3))


class CrossAttentionCache:
    """An encoder's states [rows, length, channels], for other tokens to attend to.

    Each row is projected to keys and values once, however many sequences attend to it.
    """

    def __init__(self, states: Tensor, mask: Tensor | None) -> None:
        self.states = states
        self._mask = None if mask is None else mask[:, None, None]
        self._stored: dict[int, list[Tensor]] = {}

    def select(self, rows: np.ndarray) -> Self:
        """Return a copy that has only these rows."""
        cache, index = copy.copy(self), to_device(rows, self.states.device)
        cache.states = self.states[index]
        cache._mask = None if self._mask is None else self._mask[index]
        cache._stored = {layer: [k[index], v[index]] for layer, (k, v) in self._stored.items()}
        return cache

    def attend(
        self,
        layer: int,
        heads: Heads,
        queries: Tensor,
        layout: PackedLayout,
        projections: Sequence[nn.Linear],
        bias: Tensor | None = None,
    ) -> Tensor:
        """Attend with packed queries, each to the row that `layout` puts it in.

        `projections` are the two layers that turn the states into keys and values.
        """
        kv = self._stored.get(layer) or [heads.split(linear(self.states)) for linear in projections]
        if torch.is_inference_mode_enabled():  # Decoding will need them again at its next step.
            self._stored[layer] = kv = [tensor.contiguous() for tensor in kv]
        return layout.unpad(heads.attend([heads.split(layout.pad(queries)), *kv], self._mask, bias))
