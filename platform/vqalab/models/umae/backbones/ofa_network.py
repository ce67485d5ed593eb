"""OFA's encoder and decoder (Wang et al., 2022), named as in its public checkpoints."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from vqalab.models.umae.backbones.attention import Context, CrossAttentionCache, Heads, PackedLayout
from vqalab.models.umae.backbones.ofa_config import OfaConfig
from vqalab.models.umae.backbones.ofa_resnet import ResNetStages


def token_buckets(offsets: Tensor, size: int, longest: int) -> Tensor:
    """For query minus key positions: exact when near, logarithmic beyond half of `size`."""
    half, distance = size // 2, offsets.abs()
    far = (distance.clamp(min=half) / half).log() / math.log((longest - 1) / half) * (half - 1)
    grade = torch.where(distance <= half, distance, half + far.ceil().long())
    return offsets.sign() * grade + size - 1


def image_buckets(rows: Tensor, columns: Tensor, size: int) -> Tensor:
    """[query cells, key cells]"""
    down, across = rows[:, None] - rows + size - 1, columns[:, None] - columns + size - 1
    return down * (2 * size - 1) + across


class EncoderStates(CrossAttentionCache):
    def __init__(self, states: Tensor, present: Tensor, positions: Tensor) -> None:
        super().__init__(states, present)
        self.positions = positions
        """[length, channels]; the decoder's cross-attention is biased by them."""


class _Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.q_proj, self.k_proj = nn.Linear(width, width), nn.Linear(width, width)
        self.v_proj, self.out_proj = nn.Linear(width, width), nn.Linear(width, width)
        self.c_attn = nn.Parameter(torch.ones(heads))

    def projected(self, states: Tensor) -> list[Tensor]:
        return [self.q_proj(states), self.k_proj(states), self.v_proj(states)]

    def output(self, attended: Tensor) -> Tensor:
        gained = attended.unflatten(-1, (len(self.c_attn), -1)) * self.c_attn[:, None]
        return self.out_proj(gained.flatten(-2))


class _Layer(nn.Module):
    def __init__(self, width: int, heads: Heads, inner: int) -> None:
        super().__init__()
        self.heads, self.drop = heads, nn.Dropout(0.0)
        self.self_attn = _Attention(width, heads.count)
        self.self_attn_layer_norm = nn.LayerNorm(width)
        self.self_attn_mid_layer_norm = nn.LayerNorm(width)
        self.final_layer_norm, self.ffn_layer_norm = nn.LayerNorm(width), nn.LayerNorm(inner)
        self.fc1, self.fc2 = nn.Linear(width, inner), nn.Linear(inner, width)

    def attend_to_itself(self, states: Tensor, attend: Callable[[list[Tensor]], Tensor]) -> Tensor:
        attended = attend(self.self_attn.projected(self.self_attn_layer_norm(states)))
        return states + self.drop(self.self_attn_mid_layer_norm(self.self_attn.output(attended)))

    def feed_forward(self, states: Tensor) -> Tensor:
        inner = nn.functional.gelu(self.fc1(self.final_layer_norm(states)))
        return states + self.drop(self.fc2(self.ffn_layer_norm(inner)))


class _EncoderLayer(_Layer):
    def forward(self, states: Tensor, allowed: Tensor, bias: Tensor) -> Tensor:
        def attend(projected: list[Tensor]) -> Tensor:
            queries, keys, values = map(self.heads.split, projected)
            attended = self.heads.attend(queries, keys, values, allowed, bias)
            return attended.transpose(1, 2).flatten(2)

        return self.feed_forward(self.attend_to_itself(states, attend))


class _DecoderLayer(_Layer):
    def __init__(self, width: int, heads: Heads, inner: int, number: int) -> None:
        super().__init__(width, heads, inner)
        self.number = number
        self.cross_attn = _Attention(width, heads.count)
        self.cross_attn_layer_norm = nn.LayerNorm(width)
        self.cross_attn_mid_layer_norm = nn.LayerNorm(width)

    def forward(
        self,
        states: Tensor,
        context: Context,
        bias: Tensor,
        read: CrossAttentionCache,
        readers: PackedLayout,
        cross_bias: Tensor,
    ) -> Tensor:
        attend = partial(context.attend, self.number, self.heads, bias=bias)
        states, own = self.attend_to_itself(states, attend), self.cross_attn
        queries, projections = (
            own.q_proj(self.cross_attn_layer_norm(states)),
            (own.k_proj, own.v_proj),
        )
        attended = read.attend(self.number, self.heads, queries, readers, projections, cross_bias)
        states = states + self.drop(self.cross_attn_mid_layer_norm(own.output(attended)))
        return self.feed_forward(states)


class _Stack(nn.Module):
    def __init__(self, config: OfaConfig, layers: int, heads: int) -> None:
        super().__init__()
        width = config.d_model
        self.config, self.drop = config, nn.Dropout(0.0)
        self.heads = Heads(heads, (2 * width / heads) ** -0.5)
        self.embed_positions = nn.Embedding(config.max_position_embeddings + 2, width)
        self.token_rel_pos_table_list = _tables(layers, 2 * config.token_bucket_size - 1, heads)
        self.layernorm_embedding, self.pos_ln = nn.LayerNorm(width), nn.LayerNorm(width)
        self.layer_norm = nn.LayerNorm(width)

    def positions(self, numbers: Tensor) -> Tensor:
        return self.pos_ln(self.embed_positions(numbers))

    def position_scores(self, queries: Tensor, keys: Tensor) -> Tensor:
        """[rows, heads, queries, keys], from [rows, queries, channels] and [keys, channels]."""
        split = self.heads.split
        return (split(queries) * self.heads.scale) @ split(keys[None]).mT

    def buckets(self, queries: Tensor, keys: Tensor) -> Tensor:
        sizes = self.config.token_bucket_size, self.config.max_position_embeddings
        return token_buckets(queries[:, None] - keys, *sizes)


class Encoder(_Stack):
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

    def patches(self, sights: Tensor) -> Tensor:
        patches = self.image_proj(sights) + self.type_embedding.weight[1]
        return self.patch_layernorm_embedding(patches)

    def forward(
        self, patches: Tensor, columns: int, words: Tensor, present: Tensor
    ) -> EncoderStates:
        """`patches` [prompts, cells, channels] come row by row, and there may be none."""
        device, grid = words.device, self.config.image_bucket_size
        cells = torch.arange(patches.shape[1], device=device)
        numbers = torch.arange(words.shape[1], device=device)
        row, column = cells // columns, cells % columns
        words = self.layernorm_embedding(words + self.type_embedding.weight[0])
        states = self.drop(torch.cat([patches, words], 1))
        present = torch.cat([present.new_ones(patches.shape[:2]), present], 1)
        cell_positions = self.image_pos_ln(self.embed_image_positions(row * grid + column + 1))
        positions = torch.cat([cell_positions, self.positions(numbers)])
        scores = self.position_scores(
            self.pos_q_linear(positions)[None], self.pos_k_linear(positions)
        )
        among_cells, among_words = image_buckets(row, column, grid), self.buckets(numbers, numbers)
        tables = zip(self.image_rel_pos_table_list, self.token_rel_pos_table_list, strict=True)
        for layer, (for_cells, for_words) in zip(self.layers, tables, strict=True):
            bias, first_word = scores.clone(), len(cells)
            bias[..., :first_word, :first_word] += for_cells(among_cells).permute(2, 0, 1)
            bias[..., first_word:, first_word:] += for_words(among_words).permute(2, 0, 1)
            states = layer(states, present[:, None, None], bias)
        return EncoderStates(self.layer_norm(states), present, positions)


class Decoder(_Stack):
    def __init__(self, config: OfaConfig) -> None:
        super().__init__(config, config.decoder_layers, config.decoder_attention_heads)
        width = config.d_model
        self.self_pos_q_linear = nn.Linear(width, width)
        self.self_pos_k_linear = nn.Linear(width, width)
        self.cross_pos_q_linear = nn.Linear(width, width)
        self.cross_pos_k_linear = nn.Linear(width, width)
        self.output_projection = nn.Linear(width, config.vocab_size, bias=False)
        self.layers = nn.ModuleList(
            _DecoderLayer(width, self.heads, config.decoder_ffn_dim, number)
            for number in range(config.decoder_layers)
        )

    def forward(
        self, words: Tensor, context: Context, read: EncoderStates, readers: PackedLayout
    ) -> Tensor:
        queries, keys = context.query_positions, context.key_positions
        scores = self.position_scores(
            self.self_pos_q_linear(self.positions(queries))[None],
            self.self_pos_k_linear(self.positions(keys)),
        )
        cross_bias = self.position_scores(
            readers.rows(self.cross_pos_q_linear(self.positions(context.positions))),
            self.cross_pos_k_linear(read.positions),
        )
        states, buckets = self.drop(self.layernorm_embedding(words)), self.buckets(queries, keys)
        for layer, table in zip(self.layers, self.token_rel_pos_table_list, strict=True):
            bias = scores + table(buckets).permute(2, 0, 1)
            states = layer(states, context, bias, read, readers, cross_bias)
        return self.output_projection(self.layer_norm(states))


def _tables(layers: int, buckets: int, heads: int) -> nn.ModuleList:
    return nn.ModuleList(nn.Embedding(buckets, heads) for _ in range(layers))
