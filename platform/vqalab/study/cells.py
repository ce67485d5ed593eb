"""The stages that fill one entry of a study's table."""

from collections.abc import Sequence

from vqalab.data.parts import Part
from vqalab.store.cache import StageCache
from vqalab.store.stage import Stage
from vqalab.study.cell_model import CellModel, ScoredPart
from vqalab.study.datasets import CellDataset
from vqalab.study.document import Document
from vqalab.study.sweeps import DecodingSweeper


class Cell:
    """A model with its scores on validation and test.

    The scores are declared once the model's decoding settings are chosen, so that a test-only
    dataset is decoded with those settings alone.
    """

    def __init__(
        self,
        model: CellModel,
        search_values: Document | None = None,
        *,
        score_components: bool = False,
    ) -> None:
        self.model, self.sweeper = model, DecodingSweeper(model, with_test=True)
        self.search_values = search_values or {}
        """The settings that a search has chosen for it."""
        self.scored: list[ScoredPart] = []
        self.leaderboards: dict[CellDataset, Stage] = {}
        """The stage that writes the answers to each unlabelled part, for submission."""
        self.component_scores: dict[CellDataset, Stage] = {}
        """With `parts: true`, the stage that scores the model's components separately."""
        if score_components:
            family, setup = model.recipe.model, model.members[0].setup
            for dataset in model.data.datasets:
                for part in dataset.tested.values():
                    if stage := family.component_scores_stage(setup, model.trained, part):
                        self.component_scores[dataset] = stage

    @property
    def goals(self) -> Sequence[Stage]:
        """The stages that must have results before the cell is finished."""
        scored = [*self.sweeper.scored, *self.scored]
        return [
            *(part.score for part in scored),
            *self.leaderboards.values(),
            *self.component_scores.values(),
            # The report and bundles read these too, so a rerun must repair them.
            *self.model.trained.values(),
            *(part.predictions for part in scored),
        ]

    def advance(self, cache: StageCache) -> None:
        """Take in the sweeps that have finished, and declare the stages that follow from them."""
        self.sweeper.advance(cache)
        model = self.sweeper.chosen
        if self.scored or model is None:
            return
        self.model, self.scored = model, _reported_scores(model)
        # An oracle cannot answer without the labels, and an imported row is only tested.
        if model.row.combine == "oracle" or model.row.is_imported:
            return
        for dataset in model.data.datasets:
            for part in dataset.unlabelled.values():
                predictions, scoring = model.predict(dataset, part)
                self.leaderboards[dataset] = scoring.leaderboard_stage(predictions, part)

    def is_deterministic(self) -> bool:
        """Whether another seed would give the very same predictions, as with an untuned model."""
        members = self.model.members
        is_seeded = any(stage.seed is not None for m in members for stage in m.trained.values())
        if is_seeded or self.sweeper.sweeps:  # A sweep's choice may rest on a sampled setting.
            return False
        # A seed may also act through a stage's arguments, as it does by drawing a prompt's shots.
        other = self.model.at_next_seed()
        return all(
            other.predict(scored.dataset, scored.part)[0].key == scored.predictions.key
            for scored in self.scored
        )

    def check(self) -> None:
        """Declare every kind of stage once, so that bad input shows before any sweep has run."""
        for route in self.model.routes:
            model = self.model
            for task in route:
                self.sweeper.sweep(model, task)
                model = model.decoded(task, model.recipe.decode.of(task)[0])
            _reported_scores(model)


def _reported_scores(model: CellModel) -> list[ScoredPart]:
    """Declare the scores on the test and validation parts of every tested dataset."""
    datasets = model.data.datasets
    # In a purely zero-shot study, only the training sets can choose the model to export.
    is_zero_shot = not any(dataset.tested and dataset.validation for dataset in datasets)

    def parts(dataset: CellDataset) -> dict[str, Part]:
        if model.row.is_imported:
            return dataset.tested
        if dataset.tested:
            return dataset.tested | dataset.validation
        return dataset.choosing if is_zero_shot else {}

    return [model.score(d, name, part) for d in datasets for name, part in parts(d).items()]
