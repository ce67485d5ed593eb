"""A decoder-only model of transformers, such as SmolVLM or Qwen2-VL."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from vqalab.decoding.decoder import IncrementalDecoder
from vqalab.models.umae.backbones.base import Tokens
from vqalab.models.umae.backbones.generic import GenericBackbone


class _DecoderInputs(NamedTuple):
    """The decoder's inputs for some prompts and their images, padded on the left."""

    embeddings: Tensor
    """Its shape is [prompts, length, channels]."""
    mask: Tensor
    positions: Tensor
    """Its shape is […, prompts, length], as some models place a token on several axes."""


class DecoderOnly(GenericBackbone):
    """A decoder that finds the image among the prompt's words. To encode is only to embed."""

    def _library_logits(self, inputs: Mapping[str, Tensor]) -> Tensor:
        # Some models place an image's tokens on a grid, so note the positions that the library
        # gives the prefix. The words after it go on counting from its end.
        arguments: dict[str, Any] = {}
        add_hook = self.model.get_decoder().register_forward_pre_hook
        with add_hook(lambda _, __, kwargs: arguments.update(kwargs), with_kwargs=True):
            logits = self.model(**inputs, logits_to_keep=1).logits[:, -1]
        positions, (prefix, _) = arguments.get("position_ids"), self._image_affixes
        self._prefix_positions = None if positions is None else positions[..., : len(prefix) + 1]
        return logits

    def encode(
        self, features: Tensor | None, image_of: np.ndarray, prompts: Sequence[Tokens]
    ) -> _DecoderInputs:
        embeddings, mask = self._embed(features, image_of, prompts, "left")
        positions = (mask.cumsum(1) - 1).clamp(min=0)
        if features is not None and self._prefix_positions is not None:
            known = self.as_tensor(self._prefix_positions)[..., 0, :]
            within = positions.clamp(max=known.shape[-1] - 1)
            positions = known[..., within] + positions - within
        return _DecoderInputs(embeddings, mask, positions)

    def teacher_force(
        self, encoded: _DecoderInputs, prompt_of: np.ndarray, outputs: Sequence[Tokens]
    ) -> Tensor:
        tokens, mask = self._pad(outputs)
        rows, tokens = self.as_tensor(prompt_of), self.as_tensor(tokens)
        positions = encoded.positions[..., rows, :]
        onwards = torch.arange(1, tokens.shape[1], device=self.device)
        embeddings = [encoded.embeddings[rows], self.word_embeddings()(tokens[:, :-1])]
        logits = self.model(
            inputs_embeds=torch.cat(embeddings, 1),
            attention_mask=nn.functional.pad(encoded.mask[rows], (0, len(onwards)), value=1),
            position_ids=torch.cat([positions, positions[..., -1:] + onwards], -1),
            logits_to_keep=tokens.shape[1],
            use_cache=False,
        ).logits
        return logits[self._index(mask)]

    def start_decoding(self, encoded: _DecoderInputs) -> IncrementalDecoder:
        return _CachedDecoder(self, encoded)


class _CachedDecoder:
    """Decodes with the library's own cache of keys and values."""

    def __init__(self, backbone: DecoderOnly, encoded: _DecoderInputs) -> None:
        self._backbone = backbone
        self._embeddings, self._mask, self._positions = encoded
        self._cache: Any = None

    def first_logits(self) -> Tensor:
        return self._step(self._embeddings)

    def next_logits(self, parents: np.ndarray, tokens: np.ndarray) -> Tensor:
        backbone, rows = self._backbone, self._backbone.as_tensor(parents)
        if not np.array_equal(parents, np.arange(len(self._mask))):
            self._cache.reorder_cache(rows)
        self._mask = nn.functional.pad(self._mask[rows], (0, 1), value=1)
        self._positions = self._positions[..., rows, -1:] + 1
        return self._step(backbone.word_embeddings()(backbone.as_tensor(tokens)[:, None]))

    def _step(self, embeddings: Tensor) -> Tensor:
        output = self._backbone.model(
            inputs_embeds=embeddings,
            attention_mask=self._mask,
            position_ids=self._positions,
            cache=self._cache,
            use_cache=True,
            logits_to_keep=1,
        )
        self._cache = output.cache
        return output.logits[:, -1]
