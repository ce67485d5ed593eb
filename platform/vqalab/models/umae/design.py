"""All that decides what a UMAE network is and how it is prompted."""

import re
from typing import Literal

from pydantic import Field

from vqalab.decoding.settings import ANSWER, EXPLAIN, JOINT, Task
from vqalab.models.umae.backbones.catalog import BackboneSource
from vqalab.settings import Settings

Finetune = Literal["full", "frozen-vision", "lora", "none"]
PLACEHOLDER = re.compile(r"\{(\w*)\}")
TUNED_PROMPTS = {
    ANSWER: "{question} {objects}",
    EXPLAIN: "{question} answer: {answer} {objects}",
    JOINT: "{question} {objects}",
}
"""A finetuned model learns to tell these tasks apart by a token before the prompt."""
UNTUNED_PROMPTS = {
    ANSWER: "{objects} {question}",
    EXPLAIN: "{objects} {question} {answer}. this is because",
    JOINT: "{objects} {question} answer, and say why.",
}
"""An untuned model must be asked in plain words."""


class Lora(Settings):
    """The size of LoRA's adapters. Their output is scaled by `alpha / rank`."""

    rank: int = Field(16, ge=1)
    alpha: float = Field(32, gt=0)


class Design(Settings):
    """The settings that training, decoding and serving one network must agree on."""

    backbone: BackboneSource
    finetune: Finetune
    lora: Lora | None
    prompts: dict[Task, str]
    """There is a template for each task that the network knows."""
    datasets: int
    """This many datasets have a prompt token. With 0, the tasks have none either."""
    separator: str | None
    """This stands between Q→AE's answer and explanation, if the network knows that task."""
    most_objects: int
    """A prompt lists at most this many objects."""
    max_prompt_tokens: int
