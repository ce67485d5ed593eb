"""What a model family is: typed settings, and the stages that they ask for."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vqalab.data.dataset import Split
from vqalab.data.features import Features
from vqalab.data.parts import Part
from vqalab.data.word_vectors import VectorSource
from vqalab.settings import Settings
from vqalab.store.files import HashedFile
from vqalab.store.stage import Stage
from vqalab.training.settings import TrainSettings

Inputs = dict[str, Any]
"""What a stage reads of one part, by name: its rows, tokens, features, saved outputs."""

LABEL_COLUMNS = ("answers", "answer")


@dataclass(frozen=True)
class Setup:
    """All that a cell gives its family to build stages from."""

    split: Split
    seed: int
    train: Mapping[str, TrainSettings]
    """By the names in `Family.trained_stages`."""
    epoch_divisor: int
    """A search's early rounds train each stage for this fraction of its epochs."""
    features: Callable[[], Features]
    """Planned on demand, so that a blind model extracts nothing."""
    word_vectors: Callable[[str], VectorSource]
    file: Callable[[Path], HashedFile]
    """Makes a user's file a stage's argument, keyed by its content."""

    def training_stage(
        self,
        name: str,
        function: str | Callable[..., Any],
        inputs: Callable[[Part], Inputs],
        arguments: Mapping[str, Any],
        *,
        version: int = 1,
    ) -> Stage:
        """A stage that calls `function(run, settings, train, validation, **arguments)`."""
        settings = self.train[name]
        train = inputs(self.split.train)
        if "features" not in train:
            settings = settings.model_copy(update={"questions_per_image": 1})
        data = {"train": train, "validation": [inputs(part) for part in self.split.validation]}
        budget = math.ceil(settings.epochs / self.epoch_divisor)
        return Stage(
            name,
            function,
            {"settings": settings, **data, **arguments},
            version=version,
            seed=self.seed,
            kind="training",
            budget=budget if budget < settings.epochs else None,
        )


class Family(Settings, ABC):
    """A kind of model. Its fields are the keys of a study's `model` block.

    Its methods only declare stages, so they should not need torch.
    """

    @abstractmethod
    def trained_stages(self) -> tuple[str, ...]:
        """The names that a study's `train` block can address."""

    def explains(self) -> bool:
        """Whether its predictions also have an `explanation`."""
        return False

    @abstractmethod
    def train(self, setup: Setup) -> dict[str, Stage]:
        """The stages that make up the trained model."""

    @abstractmethod
    def predict(self, setup: Setup, trained: Mapping[str, Stage], part: Part) -> Stage:
        """A stage that saves the table `predictions`, with an `id` and an `answer` per question."""
