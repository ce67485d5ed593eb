"""A transformers decoder that reads the image among the prompt's words."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from vqalab.decoding.decoder import Steps
from vqalab.models.umae.backbones.base import Tokens
from vqalab.models.umae.backbones.generic import Generic, Read


class DecoderOnly(Generic):
    def _own_logits(self, inputs: Mapping[str, Tensor]) -> Tensor:
        given: dict[str, Any] = {}
        decoder = self.model.get_decoder()
        with decoder.register_forward_pre_hook(
            lambda _, __, kw: given.update(kw), with_kwargs=True
        ):
            logits = self.model(**inputs, logits_to_keep=1).logits[:, -1]
        # Some models place an image's tokens on a grid. Words go on counting from its end.
        head = len(self._frames[True].head)
        positions = given.get("position_ids")
        self._head_positions = None if positions is None else positions[..., : head + 1]
        return logits

    def read(self, sights: Tensor | None, image_of: np.ndarray, prompts: Sequence[Tokens]) -> Read:
        words, present = self._embedded(sights, image_of, prompts, "left")
        positions = (present.cumsum(1) - 1).clamp(min=0)
        if sights is not None and self._head_positions is not None:
            known = self.tensor(self._head_positions)[..., 0, :]
            within = positions.clamp(max=known.shape[-1] - 1)
            positions = known[..., within] + positions - within
        return Read(words, present, positions)

    def follow(self, read: Read, prompt_of: np.ndarray, outputs: Sequence[Tokens]) -> Tensor:
        assert read.positions is not None
        rows, (tokens, real) = self.tensor(prompt_of), self._padded(outputs)
        positions = read.positions[..., rows, :]
        onwards = torch.arange(1, tokens.shape[1], device=self.device)
        logits = self.model(
            inputs_embeds=torch.cat([read.states[rows], self.prompt_table()(tokens[:, :-1])], 1),
            attention_mask=torch.cat([read.present[rows], torch.ones_like(real[:, 1:])], 1),
            position_ids=torch.cat([positions, positions[..., -1:] + onwards], -1),
            logits_to_keep=tokens.shape[1],
            use_cache=False,
        ).logits
        return logits[real.bool()]

    def steps(self, read: Read) -> Steps:
        return _DecoderSteps(self, read)


class _DecoderSteps:
    def __init__(self, backbone: Generic, read: Read) -> None:
        assert read.positions is not None
        self._backbone, self._words = backbone, read.states
        self._present, self._positions = read.present, read.positions
        self._cache: Any = None

    def first(self) -> Tensor:
        output = self._backbone.model(
            inputs_embeds=self._words,
            attention_mask=self._present,
            position_ids=self._positions,
            cache=self._cache,
            use_cache=True,
            logits_to_keep=1,
        )
        self._cache = output.cache
        return output.logits[:, -1]

    def next(self, parents: np.ndarray, tokens: np.ndarray) -> Tensor:
        backbone, rows = self._backbone, self._backbone.tensor(parents)
        if not np.array_equal(parents, np.arange(len(self._present))):
            self._cache.reorder_cache(rows)
        self._words = backbone.prompt_table()(backbone.tensor(tokens)[:, None])
        self._present = nn.functional.pad(self._present[rows], (0, 1), value=1)
        self._positions = self._positions[..., rows, -1:] + 1
        return self.first()
