"""Teacher forcing and decoding for the encoder-decoders whose layers we run ourselves."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from vqalab.decoding.decoder import Steps
from vqalab.models.umae.backbones.attention import (
    Context,
    CrossAttentionCache,
    PackedLayout,
    TreeKVCache,
    WholeTexts,
)
from vqalab.models.umae.backbones.base import Tokens, Vlm


class PackedBackbone(Vlm):
    start: int
    """The decoder's first input."""

    @abstractmethod
    def logits(
        self, tokens: Tensor, context: Context, read: CrossAttentionCache, readers: PackedLayout
    ) -> Tensor:
        """For the token after each of `tokens`, which `readers` groups by prompt."""

    def follow(
        self, read: CrossAttentionCache, prompt_of: np.ndarray, outputs: Sequence[Tokens]
    ) -> Tensor:
        inputs = [[self.start, *output[:-1]] for output in outputs]
        owners = np.repeat(prompt_of, [len(own) for own in inputs])
        context = WholeTexts(inputs, self.device, causal=True)
        readers = PackedLayout(owners, len(read.states), self.device)
        return self.logits(self.joined(inputs), context, read, readers)

    def steps(self, read: CrossAttentionCache) -> Steps:
        return _Steps(self, read)


class _Steps:
    def __init__(self, backbone: PackedBackbone, read: CrossAttentionCache) -> None:
        self._backbone, self._read = backbone, read
        self._texts = TreeKVCache(len(read.states), backbone.device)

    def first(self) -> Tensor:
        prompts = self._texts.prompt_of
        return self.next(prompts, np.full(len(prompts), self._backbone.start))

    def next(self, parents: np.ndarray, tokens: np.ndarray) -> Tensor:
        texts, backbone = self._texts, self._backbone
        if (kept := texts.grow(parents)) is not None:
            self._read = self._read.only(kept)
        return backbone.logits(backbone.tensor(tokens), texts, self._read, texts.seats)
