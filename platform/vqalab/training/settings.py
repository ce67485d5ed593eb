"""The `train` block of a study."""

from typing import Literal

from pydantic import Field

from vqalab.settings import Precision, Settings


class TrainSettings(Settings):
    epochs: int = Field(20, ge=1, le=100_000)
    batch_size: int = Field(128, ge=1)
    """Questions per step, over all workers together."""
    questions_per_image: int = Field(4, ge=1)
    """Up to this many of an image's questions enter a batch together and share its work."""
    optimizer: Literal["adam", "sgd", "rmsprop"] = "adam"
    lr: float = Field(1e-3, gt=0)
    weight_decay: float = Field(0.0, ge=0)
    schedule: Literal["cosine", "linear", "constant"] = "cosine"
    lr_decay: float = Field(1.0, gt=0, le=1)
    """Multiplies the rate at every step, on top of the schedule."""
    warmup: float = Field(0.0, ge=0, lt=1)
    """The share of steps over which the rate rises from zero."""
    clip_value: float | None = Field(None, gt=0)
    clip_norm: float | None = Field(None, gt=0)
    dropout: float = Field(0.5, ge=0, lt=1)
    precision: Precision = "auto"
