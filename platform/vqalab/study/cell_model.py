"""The model of a cell or a trial, as the stages that train it, run it and score it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

from vqalab.data.parts import Part
from vqalab.data.seen import overlap_stage, seen_parts
from vqalab.data.settings import FeatureSettings
from vqalab.data.shards import ShardPlanner
from vqalab.data.word_vectors import DEFAULT_VECTORS, recorded_vectors
from vqalab.decoding.settings import ANSWER, EXPLAIN, Decoding, Task
from vqalab.metrics.scoring import Scoring
from vqalab.metrics.settings import JUDGED_BY_CHOICE
from vqalab.metrics.spelling import spelling_for
from vqalab.models.family import PredictSetup, Route, Setup
from vqalab.models.imported.families import Imported
from vqalab.store.bundle_index import BundleIndex
from vqalab.store.planning import PlanContext
from vqalab.store.stage import Stage
from vqalab.study.datasets import CellData, CellDataset, DataBuilder
from vqalab.study.recipe import Recipe
from vqalab.study.rows import Row
from vqalab.training.settings import TrainSettings


@dataclass(frozen=True)
class ScoredPart:
    """The stages that predict one part of one dataset, and score those predictions."""

    dataset: CellDataset
    name: str
    """What the report calls the part, such as `val` or `test`."""
    part: Part
    scoring: Scoring
    predictions: Stage
    score: Stage

    @property
    def makes_choices(self) -> bool:
        """Whether this is the validation set on which epochs and settings are chosen."""
        return self.name in self.dataset.choosing


@dataclass(frozen=True, eq=False)
class CellModel(ABC):
    """A single model or an ensemble, at one seed and one split seed."""

    row: Row
    recipe: Recipe
    seed: int
    split_seed: int | None
    data: CellData
    trained: Mapping[str, Stage]
    """The stages that train or fit it, by name."""
    decoding: Mapping[Task, Decoding]
    """The setting of each task that it decodes. It is empty until a sweep has filled it in."""

    @property
    @abstractmethod
    def members(self) -> Sequence["SingleModel"]:
        """The models of an ensemble. A single model is its only member."""

    @abstractmethod
    def predict(self, dataset: CellDataset, part: Part) -> tuple[Stage, Scoring]:
        """Return the stage that predicts `part`, and how to score its predictions."""

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """Return all of its settings, as JSON."""

    @abstractmethod
    def at_next_seed(self) -> Self:
        """Return the model that another seed would give, with the same data and settings."""

    @property
    def routes(self) -> list[Route]:
        """The sequences of tasks that it decodes. The first gives the row's results."""
        return [()]

    @property
    def scores_explanations(self) -> bool:
        """Whether it writes explanations, and a test part has references to score them by."""
        return False

    @property
    def decoding_as_json(self) -> dict[Task, dict[str, Any]]:
        return {task: setting.for_task(task).given for task, setting in self.decoding.items()}

    def decoded(self, task: Task, setting: Decoding) -> Self:
        """Return the same model with one more task to decode."""
        return replace(self, decoding={**self.decoding, task: setting})

    def score(self, dataset: CellDataset, name: str, part: Part) -> ScoredPart:
        """Declare the stages that predict and score `part`, which the report calls `name`."""
        predictions, scoring = self.predict(dataset, part)
        score = scoring.score_stage(predictions, part)
        return ScoredPart(dataset, name, part, scoring, predictions, score)

    def scoring(self, dataset: CellDataset) -> Scoring:
        """Return how its answers on `dataset` are scored, leaving explanations aside."""
        format, settings, setup = dataset.settings.format, self.recipe.score, self.members[0].setup
        vectors = spelling = None
        if settings.word_vectors or format in JUDGED_BY_CHOICE:
            vectors = setup.word_vectors(settings.word_vectors or DEFAULT_VECTORS)
        if any(member.recipe.model.answers_freely for member in self.members):
            evaluator = settings.evaluator_for(format)
            spelling = spelling_for(format, evaluator, is_csv=dataset.source.is_csv)
        return Scoring(format, settings, vectors, setup.pretrained, spelling)

    def caveat(self, format: str) -> str | None:
        """Say why its scores on a dataset of this format may not be those of unseen questions."""
        caveats = [member.seen_tests.get(format) for member in self.members]
        caveats += [member.recipe.model.caveat(member.setup, format) for member in self.members]
        return next(filter(None, caveats), None)


@dataclass(frozen=True, eq=False)
class SingleModel(CellModel):
    """A model of one family, as against an ensemble."""

    setup: Setup
    seen_tests: Mapping[str, str]
    """By a test set's format, the caveat that the model's bundle has learned from its questions."""

    @property
    def members(self) -> Sequence["SingleModel"]:
        return [self]

    @property
    def routes(self) -> list[Route]:
        explained = self.data.train is None or self.data.train.has_explanations
        return self.recipe.model.routes(self.recipe.decode.named_tasks, explained=explained) or [()]

    @property
    def scores_explanations(self) -> bool:
        tests = [(d, part) for d in self.data.datasets for part in d.tested.values()]
        if self.row.is_imported:
            return any(self.predict(d, part)[1].scores_explanations(part) for d, part in tests)
        explains = self.recipe.model.explains() and self.routes != [(ANSWER,)]
        return explains and any(part.has_explanations for _, part in tests)

    def settings(self) -> dict[str, Any]:
        return self.recipe.as_json()

    def at_next_seed(self) -> Self:
        setup = replace(self.setup, seed=self.seed + 1)
        return replace(self, seed=setup.seed, setup=setup, trained=self.recipe.model.train(setup))

    def predict(self, dataset: CellDataset, part: Part) -> tuple[Stage, Scoring]:
        family, decoding = self.recipe.model, dict(self.decoding)
        if not part.has_explanations:  # No reference could score an explanation.
            decoding.pop(EXPLAIN, None)
        explains = family.explains() and list(decoding) != [ANSWER]
        scoring = replace(self.scoring(dataset), explains=explains, writes_sentences=bool(decoding))
        setup = self.predict_setup(dataset, decoding)
        if isinstance(family, Imported):
            scoring = family.scoring(setup, part, scoring)
        return family.predict(setup, self.trained, part), scoring

    def predict_setup(self, data: CellDataset, decoding: Mapping[Task, Decoding]) -> PredictSetup:
        """Return the training setup with what the family also needs to predict on `data`."""
        return PredictSetup(
            **vars(self.setup),
            dataset=data.number,
            data=data.settings,
            questions=data.source.questions,
            decoding=decoding,
        )


class ModelBuilder:
    """Builds every model of a study, so that each dataset and pretrained model is read once."""

    def __init__(self, context: PlanContext, precision: str, seeds: Sequence[int]) -> None:
        self._context, self._precision, self._seeds = context, precision, seeds
        self._data = cache(partial(DataBuilder, context, ShardPlanner(context)))
        self._word_vectors = cache(partial(recorded_vectors, context=context))
        self._pretrained, self._file = cache(context.snapshot.model), cache(context.snapshot.file)

    def build(
        self, row: Row, recipe: Recipe, seed: int, split_seed: int | None, epoch_divisor: int = 1
    ) -> SingleModel:
        """Declare a model's training. An early trial of a search divides its epochs."""
        folder = recipe.model.source_bundle()
        bundle = BundleIndex.recorded(Path(folder), self._context.snapshot) if folder else None
        columns = (
            bundle.prompt_columns if bundle and row.is_imported else recipe.model.prompt_columns()
        )
        data = self._data(columns).build(recipe.data, split_seed or 0)
        size, largest_batch = data.train.size if data.train else 0, recipe.model.largest_batch
        train = {
            name: self._resolve_precision(settings).sized_for(size, largest_batch)
            for name, settings in recipe.train.items()
        }
        recipe = replace(recipe, features=self._resolve_precision(recipe.features), train=train)
        setup = Setup(
            split=data.split,
            seed=seed,
            seed_index=self._seeds.index(seed),
            train=train,
            epoch_divisor=epoch_divisor,
            features=partial(data.images.features, recipe.features),
            images=data.images,
            word_vectors=self._word_vectors,
            pretrained=self._pretrained,
            file=self._file,
            datasets=[d.split.train for d in data.datasets if d.settings.is_trained],
            bundle=bundle,
        )
        if decoding := recipe.model.default_decoding(setup):
            recipe = replace(recipe, decode=recipe.decode.with_default(decoding))
        trained = recipe.model.train(setup)
        seen_tests = dict(self._seen_tests(bundle, data)) if bundle else {}
        return SingleModel(row, recipe, seed, split_seed, data, trained, {}, setup, seen_tests)

    def _seen_tests(self, bundle: BundleIndex, data: CellData) -> Iterator[tuple[str, str]]:
        """Yield the format and a caveat for each test set that the bundle may have learned from."""
        seen, name = seen_parts(bundle), f"The bundle {bundle.folder.name}"
        for dataset in data.datasets:
            format, label = dataset.settings.format, dataset.settings.label
            for part in dataset.tested.values():
                if seen is None:
                    yield format, f"{name} does not say which questions it learned from"
                elif count := self._context.compute(overlap_stage(seen, part)).facts["count"]:
                    share = f"{count:,} of the {part.size:,} test questions of {label}"
                    yield format, f"{name} learned from {share}, so scores may be high"

    def _resolve_precision[Settings: (FeatureSettings, TrainSettings)](
        self, settings: Settings
    ) -> Settings:
        """Replace `precision: auto` with the precision that the study is pinned to."""
        if settings.precision != "auto":
            return settings
        return settings.model_copy(update={"precision": self._precision})
