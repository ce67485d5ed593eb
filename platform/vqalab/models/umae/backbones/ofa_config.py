"""OFA's `config.json`, which planning can read without importing torch."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from vqalab.errors import InputError

_BLOCKS = {"resnet50": (3, 4, 6), "resnet101": (3, 4, 23), "resnet152": (3, 8, 36)}
_IMAGE_SIZE_BY_WIDTH = {768: 384, 1024: 480}
STRIDE = 16
"""A patch is this many pixels wide."""


class OfaConfig(BaseModel):
    """The sizes of an OFA model. A flag that our implementation does not follow is refused."""

    d_model: int
    encoder_layers: int
    encoder_attention_heads: int
    encoder_ffn_dim: int
    decoder_layers: int
    decoder_attention_heads: int
    decoder_ffn_dim: int
    vocab_size: int = 59457
    max_position_embeddings: int = 1024
    token_bucket_size: int = 256
    image_bucket_size: int = 42
    resnet_type: Literal["resnet50", "resnet101", "resnet152"] = "resnet101"
    resnet_blocks: tuple[int, int, int] | None = None
    resnet_base_width: int = 64

    activation_function: Literal["gelu"] = "gelu"
    attn_scale_factor: Literal[2] = 2
    encoder_normalize_before: Literal[True] = True
    decoder_normalize_before: Literal[True] = True
    normformer: Literal[True] = True
    layernorm_embedding: Literal[True] = True
    patch_layernorm_embedding: Literal[True] = True
    add_type_embedding: Literal[True] = True
    share_decoder_input_output_embed: Literal[True] = True
    scale_embedding: Literal[False] = False
    entangle_position_embedding: Literal[False] = False

    @classmethod
    def read(cls, folder: Path) -> "OfaConfig":
        """Read and check the configuration of the model in `folder`."""
        file = folder / "config.json"
        try:
            return cls.model_validate_json(file.read_bytes())
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(map(str, first["loc"]))
            raise InputError(f"{file}: {key}: {first['msg']}") from None

    @property
    def blocks(self) -> tuple[int, int, int]:
        """How many blocks each stage of the ResNet has."""
        return self.resnet_blocks or _BLOCKS[self.resnet_type]

    @property
    def image_size(self) -> int:
        """The side of the square images that a model of this width was pretrained on."""
        return _IMAGE_SIZE_BY_WIDTH.get(self.d_model, 256)
