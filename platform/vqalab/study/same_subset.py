"""Comparing explanations on just the questions that every row answers rightly."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from vqalab.data.parts import TEST
from vqalab.store.stage import Stage
from vqalab.study.cell_model import ScoredPart
from vqalab.study.cells import Cell


@dataclass(frozen=True, eq=False)
class SameSubset:
    """The stage that compares the cells which explain one dataset's test questions at one seed."""

    dataset: str
    cells: Sequence[Cell]
    stage: Stage

    @property
    def goals(self) -> Sequence[Stage]:
        return [self.stage]


def same_subsets(cells: Sequence[Cell]) -> Iterator[SameSubset]:
    """Yield a comparison for each group of cells with the same seed, questions and scoring."""
    groups: dict[tuple[str, int, str], dict[Cell, ScoredPart]] = defaultdict(dict)
    seeds = dict.fromkeys(cell.model.seed for cell in cells)
    for cell in cells:
        for scored in cell.scored:
            explains = scored.scoring.scores_explanations(scored.part)
            if scored.name == TEST and explains and scored.scoring.has_answers:
                for seed in seeds if cell.model.row.is_fixed else [cell.model.seed]:
                    key = (scored.dataset.settings.label, seed, scored.score.batch_key)
                    groups[key][cell] = scored
    for (dataset, *_), group in groups.items():
        first, *others = group.values()
        if others:
            predictions = [scored.predictions for scored in group.values()]
            stage = first.scoring.same_subset_stage(predictions, first.part)
            yield SameSubset(dataset, list(group), stage)
