"""All that decides what a UMAE network is and how it is prompted."""

import re
from typing import Literal

from pydantic import Field

from vqalab.decoding.settings import ANSWER, EXPLAIN, JOINT, Task
from vqalab.models.umae.backbones.catalog import BackboneSource
from vqalab.settings import Settings

Finetune = Literal["full", "frozen-vision", "lora", "none"]
TASKS = (ANSWER, EXPLAIN, JOINT)
PLACEHOLDER = re.compile(r"\{(\w*)\}")
TUNED_PROMPTS = {
    ANSWER: "{question} {objects}",
    EXPLAIN: "{question} answer: {answer} {objects}",
    JOINT: "{question} {objects}",
}
PLAIN_PROMPTS = {
    ANSWER: "{objects} {question}",
    EXPLAIN: "{objects} {question} {answer}. this is because",
    JOINT: "{objects} {question} answer, and say why.",
}


class Lora(Settings):
    rank: int = Field(16, ge=1)
    alpha: float = Field(32, gt=0)


class Design(Settings):
    backbone: BackboneSource
    finetune: Finetune
    lora: Lora | None
    prompts: dict[Task, str]
    """A template for each task that it knows."""
    datasets: int
    """How many datasets have a prompt token; with 0, tasks have none either."""
    separator: str | None
    most_objects: int
    max_prompt_tokens: int
