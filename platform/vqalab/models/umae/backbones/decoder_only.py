"""A decoder-only model of transformers, such as SmolVLM or Qwen2-VL, run on embeddings.

This is the fast form: no step waits for a GPU, except to choose a token.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from vqalab.decoding.decoder import IncrementalDecoder
from vqalab.models.umae.backbones.base import Tokens
from vqalab.models.umae.backbones.features import Features
from vqalab.models.umae.backbones.generic import GenericBackbone
from vqalab.models.umae.backbones.positions import PromptPositions, continued
from vqalab.models.umae.backbones.processing import Processing


class _DecoderInputs(NamedTuple):
    """The decoder's inputs for some prompts and their images, padded on the left."""

    embeddings: Tensor
    """Its shape is [prompts, length, channels]."""
    mask: Tensor
    positions: Tensor
    """Its shape is […, prompts, length], as some models place a token on several axes."""


class DecoderOnly(GenericBackbone):
    """A decoder that finds the image among the prompt's words. To encode is only to embed."""

    def __init__(self, model: Any, processing: Processing, probe: Image.Image) -> None:
        super().__init__(model, processing, probe)
        self._positions = PromptPositions(model)

    def encode(
        self, features: Features | None, image_of: np.ndarray, prompts: Sequence[Tokens]
    ) -> _DecoderInputs:
        layouts, by_prompt = self._lay_out(features, image_of)
        inputs = self._prompt_inputs(layouts, prompts, "left")
        return _DecoderInputs(
            self._embed(inputs["input_ids"], by_prompt),
            self.as_tensor(inputs["attention_mask"]),
            self.as_tensor(self._positions.of(layouts, prompts)),
        )

    def teacher_force(
        self, encoded: _DecoderInputs, prompt_of: np.ndarray, outputs: Sequence[Tokens]
    ) -> Tensor:
        tokens, mask = self._pad(outputs)
        rows, tokens = self.as_tensor(prompt_of), self.as_tensor(tokens)
        added = tokens.shape[1] - 1
        embeddings = [encoded.embeddings[rows], self.word_embeddings()(tokens[:, :-1])]
        logits = self.model(
            inputs_embeds=torch.cat(embeddings, 1),
            attention_mask=nn.functional.pad(encoded.mask[rows], (0, added), value=1),
            position_ids=continued(encoded.positions[..., rows, :], added),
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
