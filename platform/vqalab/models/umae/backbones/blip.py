"""BLIP for question answering, with transformers' weights and modules under our own attention.

The library's attention would project an image's 577 regions again for each of its prompts.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from torch import Tensor, nn

from vqalab.devices.loading import load_whole
from vqalab.models.umae.backbones.attention import (
    CrossAttentionCache,
    FullSelfAttention,
    Heads,
    PackedLayout,
    SelfAttention,
)
from vqalab.models.umae.backbones.base import Pixels, Tokens, square_pixels
from vqalab.models.umae.backbones.packed import PackedBackbone


class Blip(PackedBackbone):
    """A vision transformer, a BERT that attends to it, and a BERT decoder that attends to that."""

    def __init__(self, folder: Path, image_size: int) -> None:
        super().__init__()
        self.model: Any = load_whole(transformers.BlipForQuestionAnswering, folder)
        processor = transformers.BlipProcessor.from_pretrained(folder)
        self._tokenizer, images = processor.tokenizer, processor.image_processor
        self._image_size, self._mean, self._std = image_size, images.image_mean, images.image_std
        config = self.model.config.text_config
        self.start_token, self.end_tokens = config.bos_token_id, (config.sep_token_id,)
        for layer in self.model.vision_model.encoder.layers:
            layer.self_attn.forward = partial(_vision_attention, layer.self_attn)
        for stack in (self.model.text_encoder.encoder, self.model.text_decoder.bert.encoder):
            stack.layer = nn.ModuleList(_TextLayer(layer, n) for n, layer in enumerate(stack.layer))

    def tokenize(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)

    def detokenize(self, tokens: Tokens, keep_special: bool = False) -> str:
        text = self._tokenizer.decode(tokens, skip_special_tokens=not keep_special)
        # WordPiece forgets that these marks stand inside a word.
        return text.replace(" - ", "-").replace(" ' ", "'").replace(" .", ".").replace(" ,", ",")

    def preprocess(self, image: Image.Image) -> Pixels:
        return square_pixels(image, self._image_size, self._mean, self._std)

    def encode_images(self, **pixels: Tensor) -> Tensor:
        return self.model.vision_model(**pixels, interpolate_pos_encoding=True)[0]

    def encode(
        self, features: Tensor | None, image_of: np.ndarray, prompts: Sequence[Tokens]
    ) -> CrossAttentionCache:
        opening, closing = self._tokenizer.cls_token_id, self._tokenizer.sep_token_id
        prompts = [[opening, *prompt, closing] for prompt in prompts]
        attention = FullSelfAttention(prompts, self.device, causal=False)
        if features is None:  # Skipping the cross-attention would break BLIP, not just blind it.
            grey = torch.zeros(1, 3, self._image_size, self._image_size, device=self.device)
            features, image_of = self.encode_images(pixel_values=grey), np.zeros(len(prompts), int)
        image_of_token = np.repeat(image_of, [len(prompt) for prompt in prompts])
        by_image = PackedLayout(image_of_token, len(features), self.device)
        words, images = self.embed_prompt(self.pack(prompts)), _ImageAttention(features, None)
        states = _run_bert(self.model.text_encoder, words, attention, images, by_image)
        return CrossAttentionCache(attention.layout.pad(states), attention.layout.mask())

    def logits(
        self, tokens: Tensor, attention: SelfAttention, encoded: Any, by_prompt: PackedLayout
    ) -> Tensor:
        decoder = self.model.text_decoder
        words = decoder.bert.embeddings.word_embeddings(tokens)
        return decoder.cls(_run_bert(decoder.bert, words, attention, encoded, by_prompt))

    def vision_modules(self) -> Sequence[nn.Module]:
        return [self.model.vision_model]

    def blocks(self) -> Sequence[nn.Module]:
        text_layers = [module for module in self.modules() if isinstance(module, _TextLayer)]
        return [*self.model.vision_model.encoder.layers, *text_layers]

    def word_embeddings(self) -> nn.Embedding:
        return self.model.text_encoder.embeddings.word_embeddings


class _ImageAttention(CrossAttentionCache):
    """Cross-attention to images, which does without keys and values where that is cheaper.

    When few tokens attend to many regions, the key weights are applied to the queries instead,
    and the value weights to the attended regions.
    """

    def attend(
        self,
        layer: int,
        heads: Heads,
        queries: Tensor,
        layout: PackedLayout,
        projections: Sequence[nn.Linear],
        bias: Tensor | None = None,
    ) -> Tensor:
        regions, channels = self.states.shape[1:]
        is_cheaper = layout.width * (heads.count * regions + channels) < regions * channels
        if not is_cheaper or any(type(linear) is not nn.Linear for linear in projections):
            return super().attend(layer, heads, queries, layout, projections)
        # The letters are t for tokens, h for heads, d for a head's size and c for channels.
        key, value = (linear.weight.unflatten(0, (heads.count, -1)) for linear in projections)
        queries = queries.unflatten(1, (heads.count, -1)) * heads.scale
        queries = layout.pad(torch.einsum("thd,hdc->thc", queries, key))  # [images, width, h, c]
        # The keys' bias cancels in the softmax, but FSDP needs each worker to use the same weights.
        scores = queries.flatten(1, 2) @ self.states.mT + 0 * projections[0].bias[0]
        attended = layout.unpad((scores.softmax(2) @ self.states).unflatten(1, (-1, heads.count)))
        return torch.einsum("thc,hdc->thd", attended, value).flatten(1) + projections[1].bias


class _TextLayer(nn.Module):
    """A BERT layer on packed tokens. It takes over the library's modules, under the same names."""

    def __init__(self, layer: Any, index: int) -> None:
        super().__init__()
        self.attention, self.crossattention = layer.attention, layer.crossattention
        self.intermediate, self.output = layer.intermediate, layer.output
        self.index, sizes = index, layer.attention.self
        self.heads = Heads(sizes.num_attention_heads, sizes.attention_head_size**-0.5)

    def forward(
        self, states: Tensor, attention: SelfAttention, encoded: Any, layout: PackedLayout
    ) -> Tensor:
        linears = self.attention.self
        qkv = [linears.query(states), linears.key(states), linears.value(states)]
        states = self.attention.output(attention.attend(self.index, self.heads, qkv, None), states)
        linears = self.crossattention.self
        queries, projections = linears.query(states), (linears.key, linears.value)
        attended = encoded.attend(self.index, self.heads, queries, layout, projections)
        states = self.crossattention.output(attended, states)
        return self.output(self.intermediate(states), states)


def _run_bert(
    bert: Any, words: Tensor, attention: SelfAttention, encoded: Any, layout: PackedLayout
) -> Tensor:
    """Run the encoder or the decoder on embedded words [tokens, channels]."""
    states = words + bert.embeddings.position_embeddings(attention.positions)
    states = bert.embeddings.dropout(bert.embeddings.LayerNorm(states))
    for layer in bert.encoder.layer:
        states = layer(states, attention, encoded, layout)
    return states


def _vision_attention(module: Any, hidden_states: Tensor, **_: Any) -> tuple[Tensor, None]:
    """Stand in for the vision transformer's attention, so that it runs on a fused kernel."""
    heads = Heads(module.num_heads, module.scale)
    qkv = map(heads.split, module.qkv(hidden_states).chunk(3, 2))
    return module.projection(heads.attend(qkv, None)), None
