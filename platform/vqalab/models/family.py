"""What a model family is: typed settings, and the stages that they ask for."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from vqalab.data.dataset import Split
from vqalab.data.image_catalog import ImageCatalog
from vqalab.data.parts import Part
from vqalab.data.shards import Shards
from vqalab.data.word_vectors import VectorSource
from vqalab.decoding.settings import Decoding, Task
from vqalab.errors import InputError
from vqalab.models.predictor import PredictorSpec
from vqalab.settings import Settings
from vqalab.store.files import HashedFile
from vqalab.store.pretrained import Pretrained
from vqalab.store.stage import Stage
from vqalab.training.settings import LARGEST_BATCH, LOOP_VERSION, TrainSettings

Inputs = dict[str, Any]
"""What a stage reads of one part, by name: its rows, tokens, features, saved outputs."""

Route = tuple[Task, ...]
"""The tasks that are decoded, one after another, to get a prediction."""

LABEL_COLUMNS = ("answers", "answer", "weights")


@dataclass(frozen=True)
class Setup:
    """All that a cell gives its family to build stages from."""

    split: Split
    seed: int
    train: Mapping[str, TrainSettings]
    """By the names in `Family.trained_stages`."""
    epoch_divisor: int
    """A search's early rounds train each stage for this fraction of its epochs."""
    features: Callable[[], Shards]
    """Planned on demand, so that a blind model extracts nothing."""
    images: ImageCatalog
    word_vectors: Callable[[str], VectorSource]
    pretrained: Callable[[str], Pretrained]
    file: Callable[[Path], HashedFile]
    """Makes a user's file a stage's argument, keyed by its content."""
    datasets: Sequence[Part]
    """Each trained dataset's own train. A mix's rows have the columns `dataset` and `copy`."""

    def backbone(self) -> dict[str, Any]:
        """How a served model gets the features of a new image."""
        if "files" in (settings := self.features().settings):
            raise InputError("a model on imported regions cannot answer about a new image")
        return settings

    def training_stage(
        self,
        name: str,
        function: str | Callable[..., Any],
        inputs: Callable[[Part], Inputs],
        arguments: Mapping[str, Any],
        *,
        version: int = 1,
        memory_advice: str | None = None,
    ) -> Stage:
        """A stage that calls `function(run, settings, train, validation, **arguments)`."""
        settings = self.train[name]
        train = inputs(self.split.train)
        if not {"features", "pictures"} & train.keys():
            settings = settings.model_copy(update={"questions_per_image": 1})
        data = {"train": train, "validation": [inputs(part) for part in self.split.validation]}
        budget = math.ceil(settings.epochs / self.epoch_divisor)
        return Stage(
            name,
            function,
            {"settings": settings, **data, **arguments},
            version=version + LOOP_VERSION - 1,
            seed=self.seed,
            kind="training",
            budget=budget if budget < settings.epochs else None,
            memory_advice=memory_advice,
        )


@dataclass(frozen=True)
class PredictSetup(Setup):
    """What `Family.predict` gets: the cell's setup, and what is known of the part to predict."""

    dataset: int
    """The index in `datasets` of the part's dataset, or of the one that it is prompted like."""
    format: str
    decoding: Mapping[Task, Decoding]
    """The setting of each task to decode, in order."""


class Family(Settings, ABC):
    """A kind of model. Its fields are the keys of a study's `model` block.

    Its methods only declare stages, so they should not need torch.
    """

    largest_batch: ClassVar[int] = LARGEST_BATCH
    """What `train.batch_size: auto` means on a large dataset."""
    answers_freely: ClassVar[bool] = True
    """False if all of its answers come from train."""

    @abstractmethod
    def trained_stages(self) -> tuple[str, ...]:
        """The names that a study's `train` block can address."""

    def train_defaults(self) -> dict[str, Any]:
        """Where it departs from the defaults of the `train` block."""
        return {}

    def idle_keys(self) -> Collection[str]:
        """Dotted keys that it ignores with its present settings. Grids and searches skip them."""
        return ()

    def routes(self, named: Collection[Task], *, explained: bool = True) -> list[Route]:
        """For a family that generates text; the first gives the row's results.

        `named` are the tasks in the `decode` block; `explained` is whether train has explanations.
        """
        return []

    def caveat(self, setup: Setup, format: str) -> str | None:
        """Why its scores on a dataset of this format may not be those of unseen questions."""
        return None

    def assumes_english(self) -> bool:
        """Whether it reads a question's type or grammar by English rules."""
        return False

    def can_be_served(self) -> bool:
        """Only of the built-in families, since a bundle holds no code."""
        return False

    def served(
        self, setup: PredictSetup, trained: Mapping[str, Stage], part: Part
    ) -> PredictorSpec:
        """A predictor that answers as `predict` does on `part`."""
        raise NotImplementedError

    def component_scores_stage(
        self, setup: Setup, trained: Mapping[str, Stage], part: Part
    ) -> Stage | None:
        """For `parts: true`: a stage whose fact `scores` has a 0–100 score for each title."""
        return None

    def explains(self) -> bool:
        """Whether its predictions also have an `explanation`."""
        return False

    @abstractmethod
    def train(self, setup: Setup) -> dict[str, Stage]:
        """The stages that make up the trained model."""

    @abstractmethod
    def predict(self, setup: PredictSetup, trained: Mapping[str, Stage], part: Part) -> Stage:
        """A stage that saves the table `predictions`, with an `id` and an `answer` per question."""
