"""OFA as a backbone."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from tokenizers import ByteLevelBPETokenizer
from torch import Tensor, nn

from vqalab.models.umae.backbones.attention import Context, CrossAttentionCache, PackedLayout
from vqalab.models.umae.backbones.base import Tokens, square_pixels
from vqalab.models.umae.backbones.ofa_checkpoint import load_checkpoint
from vqalab.models.umae.backbones.ofa_config import STRIDE, OfaConfig
from vqalab.models.umae.backbones.ofa_network import Decoder, Encoder
from vqalab.models.umae.backbones.packed import PackedBackbone

_OPENING, _CLOSING = 0, 2
_SPECIAL_TOKENS = 4
_HALF = (0.5, 0.5, 0.5)


class Ofa(PackedBackbone):
    start, ends = _OPENING, (_CLOSING,)

    def __init__(self, folder: Path, image_size: int) -> None:
        super().__init__()
        config = OfaConfig.read(folder)
        self.encoder, self.decoder = Encoder(config), Decoder(config)
        self.decoder.output_projection.weight = self.encoder.embed_tokens.weight
        load_checkpoint(self, folder, config)
        self._tokenizer = ByteLevelBPETokenizer(
            str(folder / "vocab.json"), str(folder / "merges.txt")
        )
        self.image_size, self.columns = image_size, math.ceil(image_size / STRIDE)

    def prompt_tokens(self, text: str) -> list[int]:
        """In lower case and after a space, as all of OFA's training text was."""
        return self._tokenizer.encode(f" {text.lower()}").ids

    def text(self, tokens: Tokens) -> str:
        # The tokeniser passes over image codes and location bins, which it does not know.
        return self._tokenizer.decode([token for token in tokens if token >= _SPECIAL_TOKENS])

    def pixels(self, image: Image.Image) -> dict[str, Tensor]:
        return square_pixels(image, self.image_size, _HALF, _HALF)

    def see(self, **pixels: Tensor) -> Tensor:
        return self.encoder.embed_images(pixels["pixel_values"]).flatten(2).mT

    def read(
        self, sights: Tensor | None, image_of: np.ndarray, prompts: Sequence[Tokens]
    ) -> CrossAttentionCache:
        prompts = [[_OPENING, *prompt, _CLOSING] for prompt in prompts]
        seats = PackedLayout.of(prompts, self.device)
        words = seats.rows(self.embed_prompt(self.joined(prompts)))
        patches = words[:, :0]
        if sights is not None:
            patches = self.encoder.patches(sights)[self.tensor(image_of)]
        return self.encoder(patches, self.columns, words, seats.taken())

    def logits(
        self, tokens: Tensor, context: Context, read: CrossAttentionCache, readers: PackedLayout
    ) -> Tensor:
        return self.decoder(self.encoder.embed_tokens(tokens), context, read, readers)

    def vision(self) -> Sequence[nn.Module]:
        return [self.encoder.embed_images]

    def blocks(self) -> Sequence[nn.Module]:
        return [*self.encoder.embed_images.blocks(), *self.encoder.layers, *self.decoder.layers]

    def prompt_table(self) -> nn.Embedding:
        return self.encoder.embed_tokens
