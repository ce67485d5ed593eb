"""Making transformers build its attention masks without waiting for a GPU.

In every forward pass, the library reads the padding mask back to see whether it can do without it.
"""

from typing import Any

from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

_NAME = "sdpa_without_waits"


def mask_without_waiting(model: Any) -> None:
    """Have the text layers of a model always apply a padding mask that is on a GPU."""
    AttentionInterface.register(_NAME, sdpa_attention_forward)
    AttentionMaskInterface.register(_NAME, _mask)
    text_model = model.get_decoder()  # An encoder-decoder's two halves share their config.
    if isinstance(text_model, PreTrainedModel) and text_model.config._attn_implementation == "sdpa":
        text_model.set_attn_implementation(_NAME)


def _mask(*, attention_mask: Tensor | None = None, **options: Any) -> Tensor | None:
    if attention_mask is not None and not attention_mask.is_cpu:
        options |= {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
    return sdpa_mask(attention_mask=attention_mask, **options)
