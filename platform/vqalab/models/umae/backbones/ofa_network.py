"""OFA's encoder and decoder (Wang et al., 2022), with weights named as in its public checkpoints.

Positions are not added to the embeddings. They bias the attention scores instead, in two ways:
absolute positions through projections of their own, and relative ones through a table per layer.
"""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from vqalab.models.umae.backbones.attention import (
    CrossAttentionCache,
    Heads,
    PackedLayout,
    SelfAttention,
)
from vqalab.models.umae.backbones.ofa_config import OfaConfig
from vqalab.models.umae.backbones.ofa_resnet import ResNetStages


def token_buckets(offsets: Tensor, size: int, max_length: int) -> Tensor:
    """Return the relative-position bucket of each offset, a query's position minus a key's.

    Buckets are exact up to a distance of half of `size`, and logarithmic beyond it.
    """
    half, distance = size // 2, offsets.abs()
    far = (distance.clamp(min=half) / half).log() / math.log((max_length - 1) / half) * (half - 1)
    grade = torch.where(distance <= half, distance, half + far.ceil().long())
    return offsets.sign() * grade + size - 1


def image_buckets(rows: Tensor, columns: Tensor, size: int) -> Tensor:
    """Return the relative-position buckets [queries, keys] of patches at these places in a grid."""
    down, across = rows[:, None] - rows + size - 1, columns[:, None] - columns + size - 1
    return down * (2 * size - 1) + across


class EncoderStates(CrossAttentionCache):
    """The encoder's output, with the position embeddings that bias the attention to it."""

    def __init__(self, states: Tensor, mask: Tensor, positions: Tensor) -> None:
        super().__init__(states, mask)
        self.positions = positions  # [length, channels]


class _Attention(nn.Module):
    """The weights of an attention layer. `c_attn` scales each head's output."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.q_proj, self.k_proj = nn.Linear(width, width), nn.Linear(width, width)
        self.v_proj, self.out_proj = nn.Linear(width, width), nn.Linear(width, width)
        self.c_attn = nn.Parameter(torch.ones(heads))

    def qkv(self, states: Tensor) -> list[Tensor]:
        return [self.q_proj(states), self.k_proj(states), self.v_proj(states)]

    def output(self, attended: Tensor) -> Tensor:
        scaled = attended.unflatten(-1, (len(self.c_attn), -1)) * self.c_attn[:, None]
        return self.out_proj(scaled.flatten(-2))


class _Layer(nn.Module):
    """The self-attention and feed-forward network that encoder and decoder layers both have."""

    def __init__(self, width: int, heads: Heads, inner: int) -> None:
        super().__init__()
        self.heads, self.drop = heads, nn.Dropout(0.0)
        self.self_attn = _Attention(width, heads.count)
        self.self_attn_layer_norm = nn.LayerNorm(width)
        self.self_attn_mid_layer_norm = nn.LayerNorm(width)
        self.final_layer_norm, self.ffn_layer_norm = nn.LayerNorm(width), nn.LayerNorm(inner)
        self.fc1, self.fc2 = nn.Linear(width, inner), nn.Linear(inner, width)

    def self_attend(self, states: Tensor, attend: Callable[[list[Tensor]], Tensor]) -> Tensor:
        attended = attend(self.self_attn.qkv(self.self_attn_layer_norm(states)))
        return states + self.drop(self.self_attn_mid_layer_norm(self.self_attn.output(attended)))

    def feed_forward(self, states: Tensor) -> Tensor:
        inner = nn.functional.gelu(self.fc1(self.final_layer_norm(states)))
        return states + self.drop(self.fc2(self.ffn_layer_norm(inner)))


class _EncoderLayer(_Layer):
    def forward(self, states: Tensor, mask: Tensor, bias: Tensor) -> Tensor:
        def attend(qkv: list[Tensor]) -> Tensor:
            return self.heads.attend(map(self.heads.split, qkv), mask, bias)

        return self.feed_forward(self.self_attend(states, attend))


class _DecoderLayer(_Layer):
    def __init__(self, width: int, heads: Heads, inner: int, index: int) -> None:
        super().__init__(width, heads, inner)
        self.index = index
        self.cross_attn = _Attention(width, heads.count)
        self.cross_attn_layer_norm = nn.LayerNorm(width)
        self.cross_attn_mid_layer_norm = nn.LayerNorm(width)

    def forward(
        self,
        states: Tensor,
        attention: SelfAttention,
        bias: Tensor,
        encoded: CrossAttentionCache,
        by_prompt: PackedLayout,
        cross_bias: Tensor,
    ) -> Tensor:
        index, heads, cross = self.index, self.heads, self.cross_attn
        states = self.self_attend(states, partial(attention.attend, index, heads, bias=bias))
        queries = cross.q_proj(self.cross_attn_layer_norm(states))
        projections = cross.k_proj, cross.v_proj
        attended = encoded.attend(index, heads, queries, by_prompt, projections, cross_bias)
        states = states + self.drop(self.cross_attn_mid_layer_norm(cross.output(attended)))
        return self.feed_forward(states)


class _Stack(nn.Module):
    """The position embeddings and norms that the encoder and the decoder both have."""

    def __init__(self, config: OfaConfig, layers: int, heads: int) -> None:
        super().__init__()
        width = config.d_model
        self.config, self.drop = config, nn.Dropout(0.0)
        self.heads = Heads(heads, (2 * width / heads) ** -0.5)
        self.embed_positions = nn.Embedding(config.max_position_embeddings + 2, width)
        self.token_rel_pos_table_list = _tables(layers, 2 * config.token_bucket_size - 1, heads)
        self.layernorm_embedding, self.pos_ln = nn.LayerNorm(width), nn.LayerNorm(width)
        self.layer_norm = nn.LayerNorm(width)

    def position_states(self, positions: Tensor) -> Tensor:
        return self.pos_ln(self.embed_positions(positions))

    def position_bias(self, queries: Tensor, keys: Tensor) -> Tensor:
        """Turn [rows, queries, channels] and [keys, channels] into [rows, heads, queries, keys]."""
        return (self.heads.split(queries) * self.heads.scale) @ self.heads.split(keys[None]).mT

    def buckets(self, queries: Tensor, keys: Tensor) -> Tensor:
        """Return the relative-position buckets [queries, keys] of words at these positions."""
        sizes = self.config.token_bucket_size, self.config.max_position_embeddings
        return token_buckets(queries[:, None] - keys, *sizes)


class Encoder(_Stack):
    """Encodes an image's patches and a prompt's words as one sequence."""

    def __init__(self, config: OfaConfig) -> None:
        super().__init__(config, config.encoder_layers, config.encoder_attention_heads)
        width, grid, count = config.d_model, config.image_bucket_size, config.encoder_layers
        self.embed_tokens = nn.Embedding(config.vocab_size, width)
        self.embed_images = ResNetStages(config.blocks, config.resnet_base_width)
        self.image_proj = nn.Linear(16 * config.resnet_base_width, width)
        self.type_embedding = nn.Embedding(2, width)
        self.embed_image_positions = nn.Embedding(grid**2 + 1, width)
        self.image_rel_pos_table_list = _tables(count, (2 * grid - 1) ** 2 + 3, self.heads.count)
        self.patch_layernorm_embedding, self.image_pos_ln = nn.LayerNorm(width), nn.LayerNorm(width)
        self.pos_q_linear, self.pos_k_linear = nn.Linear(width, width), nn.Linear(width, width)
        self.layers = nn.ModuleList(
            _EncoderLayer(width, self.heads, config.encoder_ffn_dim) for _ in range(count)
        )

    def embed_patches(self, features: Tensor) -> Tensor:
        """Project the ResNet's features to [images, patches, channels]."""
        patches = self.image_proj(features) + self.type_embedding.weight[1]
        return self.patch_layernorm_embedding(patches)

    def forward(self, patches: Tensor, columns: int, words: Tensor, mask: Tensor) -> EncoderStates:
        """Encode `patches` and `words`, which are each [prompts, length, channels].

        The patches come row by row from a grid with this many `columns`, and there may be none.
        `mask` [prompts, length] is false for the padding among the words.
        """
        grid, num_patches = self.config.image_bucket_size, patches.shape[1]
        patch_index = torch.arange(num_patches, device=words.device)
        word_index = torch.arange(words.shape[1], device=words.device)
        row, column = patch_index // columns, patch_index % columns
        words = self.layernorm_embedding(words + self.type_embedding.weight[0])
        states = self.drop(torch.cat([patches, words], 1))
        mask = torch.cat([mask.new_ones(patches.shape[:2]), mask], 1)
        patch_positions = self.image_pos_ln(self.embed_image_positions(row * grid + column + 1))
        positions = torch.cat([patch_positions, self.position_states(word_index)])
        queries, keys = self.pos_q_linear(positions), self.pos_k_linear(positions)
        absolute_bias = self.position_bias(queries[None], keys)
        patch_buckets = image_buckets(row, column, grid)
        word_buckets = self.buckets(word_index, word_index)
        tables = zip(self.image_rel_pos_table_list, self.token_rel_pos_table_list, strict=True)
        for layer, (patch_table, word_table) in zip(self.layers, tables, strict=True):
            bias = absolute_bias.clone()
            bias[..., :num_patches, :num_patches] += patch_table(patch_buckets).permute(2, 0, 1)
            bias[..., num_patches:, num_patches:] += word_table(word_buckets).permute(2, 0, 1)
            states = layer(states, mask[:, None, None], bias)
        return EncoderStates(self.layer_norm(states), mask, positions)


class Decoder(_Stack):
    """Turns packed word embeddings [tokens, channels] into logits [tokens, vocabulary]."""

    def __init__(self, config: OfaConfig) -> None:
        super().__init__(config, config.decoder_layers, config.decoder_attention_heads)
        width = config.d_model
        self.self_pos_q_linear = nn.Linear(width, width)
        self.self_pos_k_linear = nn.Linear(width, width)
        self.cross_pos_q_linear = nn.Linear(width, width)
        self.cross_pos_k_linear = nn.Linear(width, width)
        self.output_projection = nn.Linear(width, config.vocab_size, bias=False)
        self.layers = nn.ModuleList(
            _DecoderLayer(width, self.heads, config.decoder_ffn_dim, index)
            for index in range(config.decoder_layers)
        )

    def forward(
        self, words: Tensor, attention: SelfAttention, encoded: EncoderStates, layout: PackedLayout
    ) -> Tensor:
        queries, keys = attention.query_positions, attention.key_positions
        absolute_bias = self.position_bias(
            self.self_pos_q_linear(self.position_states(queries))[None],
            self.self_pos_k_linear(self.position_states(keys)),
        )
        cross_bias = self.position_bias(
            layout.pad(self.cross_pos_q_linear(self.position_states(attention.positions))),
            self.cross_pos_k_linear(encoded.positions),
        )
        states, buckets = self.drop(self.layernorm_embedding(words)), self.buckets(queries, keys)
        for layer, table in zip(self.layers, self.token_rel_pos_table_list, strict=True):
            bias = absolute_bias + table(buckets).permute(2, 0, 1)
            states = layer(states, attention, bias, encoded, layout, cross_bias)
        return self.output_projection(self.layer_norm(states))


def _tables(layers: int, buckets: int, heads: int) -> nn.ModuleList:
    """Return a table for each layer, which gives each head's bias for each relative position."""
    return nn.ModuleList(nn.Embedding(buckets, heads) for _ in range(layers))
