"""The positions that transformers' `generate` gives the tokens of a decoder-only model."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from vqalab.models.umae.backbones.base import Tokens
from vqalab.models.umae.backbones.processing import Layout


class PromptPositions:
    """Asks the library once for each layout, since some models place an image on a grid."""

    def __init__(self, model: Any) -> None:
        self._ask_library = model._prepare_position_ids_for_generation
        self._known: WeakKeyDictionary[Layout, Tensor] = WeakKeyDictionary()

    def of(self, layouts: Sequence[Layout], prompts: Sequence[Tokens]) -> Tensor:
        """Return the positions […, prompts, length] on the CPU, padded on the left."""
        rows = []
        for layout, prompt in zip(layouts, prompts, strict=True):
            known, start, end = self._of_probe(layout), layout.start, layout.end
            words = known[start] + torch.arange(len(prompt)).view(-1, *[1] * (known.dim() - 1))
            rows.append(torch.cat([known[:start], words, known[end:] + len(prompt) - end + start]))
        return pad_sequence(rows, True, 0, "left").movedim((0, 1), (-2, -1)).contiguous()

    def _of_probe(self, layout: Layout) -> Tensor:
        """Return the positions [tokens, …] of the layout's own tokens."""
        if layout not in self._known:
            inputs = {name: values[None] for name, values in layout.by_token.items()}
            positions = self._ask_library(inputs.pop("input_ids"), inputs | layout.image_inputs)
            self._known[layout] = positions[..., 0, :].movedim(-1, 0)
        return self._known[layout]


def continued(positions: Tensor, count: int) -> Tensor:
    """Append the positions of `count` more tokens to `positions` […, length]."""
    onwards = torch.arange(1, count + 1, device=positions.device)
    return torch.cat([positions, positions[..., -1:] + onwards], -1)
