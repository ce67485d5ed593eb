"""The interface of a model family: typed settings, and the stages that they ask for."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from vqalab.data.dataset import Split
from vqalab.data.image_catalog import ImageCatalog
from vqalab.data.parts import Part
from vqalab.data.settings import DataSettings
from vqalab.data.shards import Shards
from vqalab.data.word_vectors import VectorSource
from vqalab.decoding.settings import Decoding, Task
from vqalab.errors import InputError
from vqalab.models.predictor import Answerer, PredictorSpec
from vqalab.settings import Settings
from vqalab.store.artefact import Artefact
from vqalab.store.bundle_index import BundleIndex
from vqalab.store.files import HashedFile
from vqalab.store.pretrained import Pretrained
from vqalab.store.stage import Stage
from vqalab.store.work_item import ExecutionOptions
from vqalab.training.settings import LARGEST_BATCH, LOOP_VERSION, TrainSettings

Inputs = dict[str, Any]
"""What a stage reads of one part, by name, such as its rows, tokens and features."""

Route = tuple[Task, ...]
"""The tasks that are decoded, one after another, to get a prediction."""

LABEL_COLUMNS = ("answers", "answer", "weights")


class GpuMemory(NamedTuple):
    """The bytes that one worker's GPU is expected to need."""

    training: int | None
    decoding: int
    least: int
    """This is enough for one instance, down to which batches are split when memory runs out."""


@dataclass(frozen=True)
class Setup:
    """All that a cell gives its family to build stages from.

    Attributes:
        split: The data, whose parts are `train`, `validation` (a list) and `test`.
            `part.select(*columns)` makes some columns of a part into a stage's argument.
        seed: The cell's seed.
        seed_index: That seed's position among the study's, from 0.
        train: The `train` block's settings for each name in `Family.trained_stages`.
        epoch_divisor: A search's early rounds divide each stage's epochs by this number.
        features: Returns the images' features as a stage's argument. It is a function so that a
            blind model extracts nothing.
        images: The catalogue of the dataset's image files.
        word_vectors: Returns the word vectors with a given path or hub name.
        pretrained: Returns the pretrained model with a given path or hub name.
        file: Makes a user's file into a stage's argument, which is keyed by its content.
        datasets: The train part of each dataset that is trained on. The rows of a mix of datasets
            have the columns `dataset` and `copy`.
        bundle: The index of the bundle that `Family.source_bundle` names, if any.

    Example:
        def train(self, setup):
            arguments = {"rows": setup.split.train.select("answer"), "notes": setup.file(self.file)}
            return {"counts": Stage("counts", count_answers, arguments, seed=setup.seed)}
    """

    split: Split
    seed: int
    seed_index: int
    train: Mapping[str, TrainSettings]
    epoch_divisor: int
    features: Callable[[], Shards]
    images: ImageCatalog
    word_vectors: Callable[[str], VectorSource]
    pretrained: Callable[[str], Pretrained]
    file: Callable[[Path], HashedFile]
    datasets: Sequence[Part]
    bundle: BundleIndex | None

    def backbone(self) -> dict[str, Any]:
        """Return the settings with which a served model computes a new image's features."""
        settings = self.features().settings
        if "files" in settings:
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
        shares_gpu: bool = False,
    ) -> Stage:
        """Return a stage that trains a network with the settings of the `train` block.

        Args:
            name: One of `Family.trained_stages`.
            function: The stage calls it as `function(run, settings=…, train=…, validation=…,
                **arguments)`.
            inputs: Returns what the function reads of a part. The function gets the result for
                train as `train`, and a list of those for the validation parts as `validation`.
            arguments: The function's other arguments.
            version: A number to raise when a built-in function's results change.
            memory_advice: Which settings to change if the stage runs out of memory.
            shares_gpu: Whether the network is small enough to try on a GPU together with others.

        Returns:
            The stage, which has the cell's seed.

        Example:
            def inputs(part):
                return {"rows": part.select("question", "answer")}

            stage = setup.training_stage("reader", train_reader, inputs, {"size": self.size})
        """
        settings = self.train[name]
        train = inputs(self.split.train)
        if "features" not in train and "pictures" not in train:  # The stage reads no images.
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
            shares_gpu=shares_gpu,
            memory_advice=memory_advice,
        )


@dataclass(frozen=True)
class PredictSetup(Setup):
    """The cell's setup together with what `Family.predict` needs to know about its part."""

    dataset: int
    """The index in `datasets` of the part's dataset, or of the one that it is prompted like."""
    data: DataSettings
    """The settings of the part's dataset."""
    questions: Stage
    """The stage that holds all of that dataset's questions, as they were read."""
    decoding: Mapping[Task, Decoding]
    """The setting of each task to decode, in order."""

    @property
    def format(self) -> str:
        """The format of the part's dataset."""
        return self.data.format


class Family(Settings, ABC):
    """A kind of model. Its fields are the keys of a study's `model` block.

    A subclass defines `trained_stages`, `train` and `predict`. These only declare stages, so they
    should not need torch. For one network over a fixed list of answers, `ClassifierFamily` already
    defines all three.

    Example:
        def answer_all(run, rows, answer):
            ids = rows.read()["id"]
            table = pa.table({"id": ids, "answer": [answer] * len(ids)})
            run.output.save_table("predictions", table)

        class Constant(Family):
            answer: str = "yes"

            def trained_stages(self):
                return ()

            def train(self, setup):
                return {}

            def predict(self, setup, trained, part):
                arguments = {"rows": part.select("id"), "answer": self.answer}
                return Stage("predict", answer_all, arguments)
    """

    largest_batch: ClassVar[int] = LARGEST_BATCH
    """What `train.batch_size: auto` means on a large dataset."""
    answers_freely: ClassVar[bool] = True
    """Whether the model can give an answer that train does not have."""

    @abstractmethod
    def trained_stages(self) -> tuple[str, ...]:
        """Return the names of the stages that a study's `train` block can address."""

    def needs_train(self) -> bool:
        """Whether the model reads the train or validation parts, to learn or for examples.

        If no row of a study does, `setup.split` may have only a test part.
        """
        return True

    def train_defaults(self) -> dict[str, Any]:
        """Return the family's own defaults for the `train` block."""
        return {}

    def idle_keys(self) -> Collection[str]:
        """Return the dotted keys that these settings ignore. Grids and searches skip them."""
        return ()

    def routes(self, named: Collection[Task], *, explained: bool = True) -> list[Route]:
        """Return the routes of a family that generates text. The first gives the row's results.

        `named` are the tasks in the `decode` block; `explained` is whether train has explanations.
        """
        return []

    def default_decoding(self, setup: Setup) -> Decoding | None:
        """Return the setting for tasks that the `decode` block omits, if it is not beam search.

        Its `max_tokens` also applies to the block's entries that name none.
        """
        return None

    def prompt_columns(self) -> tuple[str, ...]:
        """Return the further columns of a table that the model reads, as `Part.prompt_columns`."""
        return ()

    def source_bundle(self) -> str | None:
        """Return the folder of any bundle that the model comes from, for `Setup.bundle`."""
        return None

    def caveat(self, setup: Setup, format: str) -> str | None:
        """Return any reason why scores on this format may not be those of unseen questions."""
        return None

    def gpu_memory(
        self, setup: Setup, options: ExecutionOptions, workers: int, beams: int
    ) -> GpuMemory | None:
        """Estimate for `plan` the memory of a large model, whose search keeps `beams` outputs."""
        return None

    def assumes_english(self) -> bool:
        """Whether the model reads a question's type or grammar by English rules."""
        return False

    def answerer(self, trained: Mapping[str, Artefact], device: str) -> Answerer:
        """Load the trained model to answer new questions. Defining this lets it be exported.

        Args:
            trained: The results of the stages that `train` returned, which a bundle carries.
            device: The torch device to compute on.

        Returns:
            A function of a list of questions, each with its Pillow `image`, `question`, `choices`
            and `columns`. It returns each one's answer: a text, or a dictionary with the `answer`
            and any of `choice`, `explanation` and `confidence`.

        Example:
            def answerer(self, trained, device):
                answer = trained["prior"].facts["answer"]
                return lambda questions: [answer for _ in questions]
        """
        raise NotImplementedError

    def can_be_served(self) -> bool:
        """Whether the model can be exported."""
        return type(self).answerer is not Family.answerer

    def served(
        self, setup: PredictSetup, trained: Mapping[str, Stage], part: Part
    ) -> PredictorSpec:
        """Return how to build a predictor that answers as `predict` does on `part`."""
        return PredictorSpec("own", {"trained": trained})

    def component_scores_stage(
        self, setup: Setup, trained: Mapping[str, Stage], part: Part
    ) -> Stage | None:
        """Return the stage that scores the model's components for `parts: true`, if it has any.

        The stage's fact `scores` maps each component's title to a score from 0 to 100.
        """
        return None

    def explains(self) -> bool:
        """Whether the predictions also have an `explanation` column, which is then scored."""
        return False

    @abstractmethod
    def train(self, setup: Setup) -> dict[str, Stage]:
        """Declare the stages that make up the trained model.

        Args:
            setup: The cell's data, seed and training settings.

        Returns:
            The stages, under any names. `predict` receives this dictionary as `trained`.
        """

    @abstractmethod
    def predict(self, setup: PredictSetup, trained: Mapping[str, Stage], part: Part) -> Stage:
        """Declare the stage that answers the questions of one part.

        Args:
            setup: The cell's data, seed and settings.
            trained: The stages that `train` returned.
            part: The questions to answer.

        Returns:
            A stage that saves the table `predictions`, with an `id` and an `answer` per question.
        """
