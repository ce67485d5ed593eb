"""BLIP for question answering: transformers' weights and modules, under our own attention.

The library's would project an image's 577 regions again for each of its prompts.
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
    Context,
    CrossAttentionCache,
    Heads,
    PackedLayout,
    WholeTexts,
)
from vqalab.models.umae.backbones.base import Tokens, square_pixels
from vqalab.models.umae.backbones.packed import PackedBackbone


class Blip(PackedBackbone):
    def __init__(self, folder: Path, image_size: int) -> None:
        super().__init__()
        self.model: Any = load_whole(transformers.BlipForQuestionAnswering, folder)
        processor = transformers.BlipProcessor.from_pretrained(folder)
        self._tokenizer, images = processor.tokenizer, processor.image_processor
        self._resizing = (image_size, images.image_mean, images.image_std)
        config = self.model.config.text_config
        self.start, self.ends = config.bos_token_id, (config.sep_token_id,)
        for layer in self.model.vision_model.encoder.layers:
            layer.self_attn.forward = partial(_fused_attention, layer.self_attn)
        for stack in self._stacks:
            layers = stack.encoder.layer
            stack.encoder.layer = nn.ModuleList(_TextLayer(own, n) for n, own in enumerate(layers))

    @property
    def _stacks(self) -> tuple[Any, Any]:
        return self.model.text_encoder, self.model.text_decoder.bert

    def prompt_tokens(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)

    def text(self, tokens: Tokens) -> str:
        text = self._tokenizer.decode(tokens, skip_special_tokens=True)
        # WordPiece forgets that these marks stand inside a word.
        return text.replace(" - ", "-").replace(" ' ", "'").replace(" .", ".").replace(" ,", ",")

    def pixels(self, image: Image.Image) -> dict[str, Tensor]:
        return square_pixels(image, *self._resizing)

    def see(self, **pixels: Tensor) -> Tensor:
        return self.model.vision_model(**pixels, interpolate_pos_encoding=True)[0]

    def read(
        self, sights: Tensor | None, image_of: np.ndarray, prompts: Sequence[Tokens]
    ) -> CrossAttentionCache:
        opening, closing = self._tokenizer.cls_token_id, self._tokenizer.sep_token_id
        prompts = [[opening, *prompt, closing] for prompt in prompts]
        context = WholeTexts(prompts, self.device, causal=False)
        if sights is None:  # without its cross-attention BLIP is not blind but broken
            side = self._resizing[0]
            blank = torch.zeros(1, 3, side, side, device=self.device)
            sights, image_of = self.see(pixel_values=blank), np.zeros(len(prompts), int)
        owners = np.repeat(image_of, [len(prompt) for prompt in prompts])
        image, readers = _Image(sights, None), PackedLayout(owners, len(sights), self.device)
        words = self.embed_prompt(self.joined(prompts))
        states = _run(self.model.text_encoder, words, context, image, readers)
        return CrossAttentionCache(context.seats.rows(states), context.seats.taken())

    def logits(
        self, tokens: Tensor, context: Context, read: CrossAttentionCache, readers: PackedLayout
    ) -> Tensor:
        decoder = self.model.text_decoder
        words = decoder.bert.embeddings.word_embeddings(tokens)
        return decoder.cls(_run(decoder.bert, words, context, read, readers))

    def vision(self) -> Sequence[nn.Module]:
        return [self.model.vision_model]

    def blocks(self) -> Sequence[nn.Module]:
        text = (layer for stack in self._stacks for layer in stack.encoder.layer)
        return [*self.model.vision_model.encoder.layers, *text]

    def prompt_table(self) -> nn.Embedding:
        return self.model.text_encoder.embeddings.word_embeddings


class _Image(CrossAttentionCache):
    def attend(
        self,
        layer: int,
        heads: Heads,
        queries: Tensor,
        seats: PackedLayout,
        projections: Sequence[Any],
        bias: Tensor | None = None,
    ) -> Tensor:
        """Where few tokens read many regions, it is cheaper to project the tokens instead."""
        regions, channels = self.states.shape[1:]
        is_cheaper = seats.width * (heads.count * regions + channels) < regions * channels
        if not is_cheaper or any(type(own) is not nn.Linear for own in projections):
            return super().attend(layer, heads, queries, seats, projections)
        key, value = (own.weight.unflatten(0, (heads.count, -1)) for own in projections)
        queries = queries.unflatten(1, (heads.count, -1)) * heads.scale
        wanted = seats.rows(torch.einsum("thd,hdc->thc", queries, key))  # [images, seats, heads, c]
        # The keys' bias cancels in the softmax, but FSDP needs each worker to use the same weights.
        scores = wanted.flatten(1, 2) @ self.states.mT + 0 * projections[0].bias[0]
        seen = (scores.softmax(2) @ self.states).unflatten(1, (-1, heads.count)).transpose(1, 2)
        seen = seats.tokens(seen).unflatten(1, (heads.count, -1))
        return torch.einsum("thc,hdc->thd", seen, value).flatten(1) + projections[1].bias


class _TextLayer(nn.Module):
    """Takes over a BERT layer's parts, under their own names."""

    def __init__(self, layer: Any, number: int) -> None:
        super().__init__()
        self.attention, self.crossattention = layer.attention, layer.crossattention
        self.intermediate, self.output = layer.intermediate, layer.output
        self.number, own = number, layer.attention.self
        self.heads = Heads(own.num_attention_heads, own.attention_head_size**-0.5)

    def forward(
        self, states: Tensor, context: Context, memory: CrossAttentionCache, readers: PackedLayout
    ) -> Tensor:
        own = self.attention.self
        projected = [own.query(states), own.key(states), own.value(states)]
        states = self.attention.output(context.attend(self.number, self.heads, projected), states)
        own = self.crossattention.self
        queries, projections = own.query(states), (own.key, own.value)
        attended = memory.attend(self.number, self.heads, queries, readers, projections)
        states = self.crossattention.output(attended, states)
        return self.output(self.intermediate(states), states)


def _run(
    stack: Any, words: Tensor, context: Context, memory: CrossAttentionCache, readers: PackedLayout
) -> Tensor:
    embeddings = stack.embeddings
    states = words + embeddings.position_embeddings(context.positions)
    states = embeddings.dropout(embeddings.LayerNorm(states))
    for layer in stack.encoder.layer:
        states = layer(states, context, memory, readers)
    return states


def _fused_attention(module: Any, hidden_states: Tensor, **_: Any) -> tuple[Tensor, None]:
    heads = Heads(module.num_heads, module.scale)
    queries, keys, values = map(heads.split, module.qkv(hidden_states).chunk(3, 2))
    attended = heads.attend(queries, keys, values, None)
    return module.projection(attended.transpose(1, 2).flatten(2)), None
