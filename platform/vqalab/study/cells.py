"""Cells, and the stages that each asks for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TypeVar

from vqalab.data.dataset import Dataset, Split
from vqalab.data.features import FeaturePlanner, Features
from vqalab.data.parts import Part
from vqalab.data.settings import DataSettings, FeatureSettings
from vqalab.data.word_vectors import resolve_vectors
from vqalab.metrics.scoring import score_stage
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

    @property
    def goals(self) -> Sequence[Stage]:
        return list(self.scores.values())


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
        return self._build(row, recipe, seed, split_seed, 1, lambda s: [s.test, *s.validation])

    def trial(
        self, row: Row, recipe: Recipe, seed: int, split_seed: int | None, epoch_divisor: int
    ) -> Cell:
        """A cell that never sees test: it is scored on the validation set that chooses."""
        return self._build(row, recipe, seed, split_seed, epoch_divisor, lambda s: s.validation[:1])

    def _build(
        self,
        row: Row,
        recipe: Recipe,
        seed: int,
        split_seed: int | None,
        epoch_divisor: int,
        scored: Callable[[Split], Sequence[Part]],
    ) -> Cell:
        recipe = replace(
            recipe,
            features=self._resolved(recipe.features),
            train={name: self._resolved(settings) for name, settings in recipe.train.items()},
        )
        split = self._split(recipe.data, split_seed or 0)
        features = partial(self._features, recipe.data, recipe.features)
        setup = Setup(
            split, seed, recipe.train, epoch_divisor, features, self._word_vectors, self._file
        )
        trained = recipe.model.train(setup)
        parts = scored(split)
        predictions = {part.name: recipe.model.predict(setup, trained, part) for part in parts}
        scores = {part.name: score_stage(predictions[part.name], part) for part in parts}
        return Cell(row, recipe, seed, split_seed, split, trained, predictions, scores)

    def _resolved(self, settings: _WithPrecision) -> _WithPrecision:
        if settings.precision != "auto":
            return settings
        return settings.model_copy(update={"precision": self.precision})

    def _new_split(self, data: DataSettings, seed: int) -> Split:
        return self._dataset(data).split(data, seed, self.ledger)

    def _new_features(self, data: DataSettings, settings: FeatureSettings) -> Features:
        return self._feature_planner.plan(settings, self._dataset(data).images)
