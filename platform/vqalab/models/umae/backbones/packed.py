"""Teacher forcing and decoding for BLIP and OFA, whose layers we run ourselves on packed tokens."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from vqalab.decoding.decoder import IncrementalDecoder
from vqalab.models.umae.backbones.attention import (
    CrossAttentionCache,
    FullSelfAttention,
    PackedLayout,
    SelfAttention,
    TreeKVCache,
)
from vqalab.models.umae.backbones.base import Tokens, Vlm


class PackedBackbone(Vlm):
    """An encoder-decoder whose `encode` returns a `CrossAttentionCache`, with a row per prompt."""

    start_token: int
    """This is the decoder's first input."""

    @abstractmethod
    def logits(
        self, tokens: Tensor, attention: SelfAttention, encoded: Any, by_prompt: PackedLayout
    ) -> Tensor:
        """Run the decoder on packed tokens, and return the logits [tokens, vocabulary].

        `by_prompt` puts each token in the row of the encoded prompt that it attends to.
        """

    def teacher_force(
        self, encoded: CrossAttentionCache, prompt_of: np.ndarray, outputs: Sequence[Tokens]
    ) -> Tensor:
        inputs = [[self.start_token, *output[:-1]] for output in outputs]
        prompt_of_token = np.repeat(prompt_of, [len(tokens) for tokens in inputs])
        attention = FullSelfAttention(inputs, self.device, causal=True)
        by_prompt = PackedLayout(prompt_of_token, len(encoded.states), self.device)
        return self.logits(self.pack(inputs), attention, encoded, by_prompt)

    def start_decoding(self, encoded: CrossAttentionCache) -> IncrementalDecoder:
        return _TreeDecoder(self, encoded)


class _TreeDecoder:
    def __init__(self, backbone: PackedBackbone, encoded: CrossAttentionCache) -> None:
        self._backbone, self._encoded = backbone, encoded
        self._cache = TreeKVCache(len(encoded.states), backbone.device)

    def first_logits(self) -> Tensor:
        prompts = self._cache.row_of
        return self.next_logits(prompts, np.full(len(prompts), self._backbone.start_token))

    def next_logits(self, parents: np.ndarray, tokens: np.ndarray) -> Tensor:
        cache, backbone = self._cache, self._backbone
        if (kept_rows := cache.grow(parents)) is not None:
            self._encoded = self._encoded.select(kept_rows)
        return backbone.logits(backbone.as_tensor(tokens), cache, self._encoded, cache.layout)
