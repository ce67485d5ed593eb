"""OFA as a backbone. `ofa_network.py` has its layers."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tokenizers import ByteLevelBPETokenizer
from torch import Tensor, nn

from vqalab.models.umae.backbones.attention import CrossAttentionCache, PackedLayout, SelfAttention
from vqalab.models.umae.backbones.base import Pixels, Tokens, square_pixels
from vqalab.models.umae.backbones.ofa_checkpoint import load_checkpoint
from vqalab.models.umae.backbones.ofa_config import STRIDE, OfaConfig
from vqalab.models.umae.backbones.ofa_network import Decoder, Encoder
from vqalab.models.umae.backbones.packed import PackedBackbone

_BOS, _EOS = 0, 2
_NUM_SPECIAL_TOKENS = 4
_MEAN = _STD = (0.5, 0.5, 0.5)


class Ofa(PackedBackbone):
    """An encoder over a ResNet's patches and the prompt's words, and a decoder on its output."""

    start_token, end_tokens = _BOS, (_EOS,)

    def __init__(self, folder: Path, image_size: int) -> None:
        super().__init__()
        config = OfaConfig.read(folder)
        self.encoder, self.decoder = Encoder(config), Decoder(config)
        self.decoder.output_projection.weight = self.encoder.embed_tokens.weight
        load_checkpoint(self, folder, config)
        self._tokenizer = ByteLevelBPETokenizer(f"{folder}/vocab.json", f"{folder}/merges.txt")
        self.image_size, self.grid_width = image_size, math.ceil(image_size / STRIDE)

    def tokenize(self, text: str) -> list[int]:
        """Tokenize in lower case and after a space, as all of OFA's training text was."""
        return self._tokenizer.encode(f" {text.lower()}").ids

    def detokenize(self, tokens: Tokens, keep_special: bool = False) -> str:
        # The tokenizer passes over image codes and location bins, which it does not know.
        first = 0 if keep_special else _NUM_SPECIAL_TOKENS
        return self._tokenizer.decode([token for token in tokens if token >= first])

    def preprocess(self, image: Image.Image) -> Pixels:
        return square_pixels(image, self.image_size, _MEAN, _STD)

    def encode_images(self, **pixels: Tensor) -> Tensor:
        return self.encoder.embed_images(pixels["pixel_values"]).flatten(2).mT

    def encode(
        self, features: Tensor | None, image_of: np.ndarray, prompts: Sequence[Tokens]
    ) -> CrossAttentionCache:
        prompts = [[_BOS, *prompt, _EOS] for prompt in prompts]
        layout = PackedLayout.of(prompts, self.device)
        words = layout.pad(self.embed_prompt(self.pack(prompts)))
        patches = words[:, :0]  # Without an image there are no patches: [prompts, 0, channels].
        if features is not None:
            patches = self.encoder.embed_patches(features)[self.as_tensor(image_of)]
        return self.encoder(patches, self.grid_width, words, layout.mask())

    def logits(
        self, tokens: Tensor, attention: SelfAttention, encoded: Any, by_prompt: PackedLayout
    ) -> Tensor:
        return self.decoder(self.encoder.embed_tokens(tokens), attention, encoded, by_prompt)

    def vision_modules(self) -> Sequence[nn.Module]:
        return [self.encoder.embed_images]

    def blocks(self) -> Sequence[nn.Module]:
        return [*self.encoder.embed_images.blocks(), *self.encoder.layers, *self.decoder.layers]

    def word_embeddings(self) -> nn.Embedding:
        return self.encoder.embed_tokens
