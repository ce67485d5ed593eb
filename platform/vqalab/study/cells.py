"""Cells, and the stages that each asks for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TypeVar

from vqalab.data.dataset import Dataset, Split
from vqalab.data.features import FeaturePlanner, Features
from vqalab.data.settings import DataSettings, FeatureSettings
from vqalab.data.word_vectors import DEFAULT_VECTORS, resolve_vectors
from vqalab.metrics.scoring import Scoring
from vqalab.models.family import Setup
from vqalab.store.files import File, hashed
from vqalab.store.ledger import Ledger
from vqalab.store.stage import Stage
from vqalab.study.recipe import Recipe
from vqalab.study.study import Row
from vqalab.training.settings import TrainSettings

_WithPrecision = TypeVar("_WithPrecision", FeatureSettings, TrainSettings)


@dataclass(frozen=True, eq=False)
class Cell:
    """One row at one seed and split seed; or one trial of a search."""

    row: Row
    recipe: Recipe
    seed: int
    split_seed: int | None
    split: Split
    trained: dict[str, Stage]
    predictions: dict[str, Stage]
    """By the part's name, as are the scores."""
    scores: dict[str, Stage]
    leaderboard: Stage | None

    @property
    def goals(self) -> Sequence[Stage]:
        return [*self.scores.values(), *filter(None, [self.leaderboard])]


class CellBuilder:
    """Reads each dataset, and plans each backbone's features, once for all cells."""

    def __init__(self, ledger: Ledger, precision: str) -> None:
        self.ledger, self.precision = ledger, precision
        self._feature_planner = FeaturePlanner(ledger)
        self._word_vectors = cache(partial(resolve_vectors, workspace=ledger.workspace))
        self._file = cache(lambda path: hashed(File(str(path)), ledger.workspace))
        self._dataset = cache(partial(Dataset.read, ledger=ledger))
        self._split = cache(self._new_split)
        self._features = cache(self._new_features)

    def cell(self, row: Row, recipe: Recipe, seed: int, split_seed: int | None) -> Cell:
        return self._build(row, recipe, seed, split_seed, None)

    def trial(
        self, row: Row, recipe: Recipe, seed: int, split_seed: int | None, epoch_divisor: int
    ) -> Cell:
        """A cell that never sees test: it is scored on the validation set that chooses."""
        return self._build(row, recipe, seed, split_seed, epoch_divisor)

    def _build(
        self, row: Row, recipe: Recipe, seed: int, split_seed: int | None, epoch_divisor: int | None
    ) -> Cell:
        recipe = replace(
            recipe,
            features=self._resolved(recipe.features),
            train={name: self._resolved(settings) for name, settings in recipe.train.items()},
        )
        split = self._split(recipe.data, split_seed or 0)
        features = partial(self._features, recipe.data, recipe.features)
        setup = Setup(
            split, seed, recipe.train, epoch_divisor or 1, features, self._word_vectors, self._file
        )
        trained = recipe.model.train(setup)
        parts = split.validation[:1] if epoch_divisor else [split.test, *split.validation]
        predictions = {part.name: recipe.model.predict(setup, trained, part) for part in parts}
        scoring = self._scoring(recipe)
        scores = {part.name: scoring.score_stage(predictions[part.name], part) for part in parts}
        leaderboard = None
        if not epoch_divisor and (part := split.unlabelled):
            leaderboard = scoring.leaderboard_stage(
                recipe.model.predict(setup, trained, part), part
            )
        return Cell(row, recipe, seed, split_seed, split, trained, predictions, scores, leaderboard)

    def _scoring(self, recipe: Recipe) -> Scoring:
        format, name = recipe.data.format, recipe.score.word_vectors
        if format in ("aokvqa", "vcr"):  # which are judged by their choices
            name = name or DEFAULT_VECTORS
        vectors = self._word_vectors(name) if name else None
        return Scoring(format, recipe.score, vectors, recipe.model.explains())

    def _resolved(self, settings: _WithPrecision) -> _WithPrecision:
        if settings.precision != "auto":
            return settings
        return settings.model_copy(update={"precision": self.precision})

    def _new_split(self, data: DataSettings, seed: int) -> Split:
        return self._dataset(data).split(data, seed, self.ledger)

    def _new_features(self, data: DataSettings, settings: FeatureSettings) -> Features:
        return self._feature_planner.plan(settings, self._dataset(data).images)
