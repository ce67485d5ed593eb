"""All that decides what a UMAE network is and how it is prompted."""

from typing import Annotated, Literal

from pydantic import Field

from vqalab.models.prompting.templates import Prompts
from vqalab.models.umae.backbones.catalog import BackboneSource
from vqalab.settings import Settings
from vqalab.store.keys import AddedLater

Finetune = Literal["full", "frozen-vision", "lora", "none"]
Bits = Annotated[Literal[4] | None, AddedLater(None)]
"""With 4, the frozen matrices of the text blocks are kept in 4 bits."""


class Lora(Settings):
    """The size of LoRA's adapters. Their output is scaled by `alpha / rank`."""

    rank: int = Field(16, ge=1)
    alpha: float = Field(32, gt=0)


class Design(Prompts):
    """The settings that training, decoding and serving one network must agree on.

    There is a prompt for each task that the network knows.
    """

    backbone: BackboneSource
    finetune: Finetune
    lora: Lora | None
    datasets: int
    """This many datasets have a prompt token. With 0, the tasks have none either."""
    separator: str | None
    """This stands between Q→AE's answer and explanation, if the network knows that task."""
    max_prompt_tokens: int
    bits: Bits = None
