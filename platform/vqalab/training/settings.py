"""The `train` block of a study."""

from typing import Annotated, Literal, Self

from pydantic import Field

from vqalab.settings import Auto, Precision, Settings
from vqalab.store.keys import AddedLater

LOOP_VERSION = 1
"""Raise this whenever the loop gives other results. It is in every training stage's version."""
LARGEST_BATCH, _SMALLEST_BATCH = 128, 16
_STEPS_PER_EPOCH = 100


class TrainSettings(Settings):
    """How a network is trained. All of these settings are part of a training stage's key."""

    epochs: int = Field(20, ge=1, le=100_000)
    patience: Annotated[int | None, Field(ge=1), AddedLater(None)] = None
    """Training stops once this many epochs have passed without a better validation score."""
    batch_size: Annotated[int | None, Field(ge=1), Auto] = None
    """Questions per step, over all workers together. `auto` follows the size of train."""
    questions_per_image: int = Field(4, ge=1)
    """Up to this many of an image's questions enter a batch together and share its work."""
    optimizer: Literal["adam", "sgd", "rmsprop"] = "adam"
    lr: float = Field(1e-3, gt=0)
    weight_decay: float = Field(0.0, ge=0)
    schedule: Literal["cosine", "linear", "constant"] = "cosine"
    lr_decay: float = Field(1.0, gt=0, le=1)
    """The rate is multiplied by this at every step, on top of the schedule."""
    warmup: float = Field(0.0, ge=0, lt=1)
    """The share of steps over which the rate rises from zero."""
    clip_value: float | None = Field(None, gt=0)
    clip_norm: float | None = Field(None, gt=0)
    dropout: float = Field(0.2, ge=0, lt=1)
    precision: Precision = "auto"

    def sized_for(self, questions: int, largest: int = LARGEST_BATCH) -> Self:
        """Return these settings with a batch size for `auto` that gives an epoch enough steps."""
        if self.batch_size:
            return self
        size = largest
        while size > _SMALLEST_BATCH and size * _STEPS_PER_EPOCH > questions:
            size //= 2
        return self.model_copy(update={"batch_size": size})
