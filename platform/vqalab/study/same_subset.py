"""Comparing explanations on just the questions that every row answers rightly."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from vqalab.data.parts import TEST
from vqalab.metrics.scoring import same_subset_stage
from vqalab.store.stage import Stage
from vqalab.study.cells import Cell


@dataclass(frozen=True)
class SameSubset:
    """The explaining rows' cells on one dataset's test questions, at one seed."""

    dataset: str
    cells: Sequence[Cell]
    stage: Stage

    @property
    def goals(self) -> Sequence[Stage]:
        return [self.stage]


def same_subsets(cells: Iterable[Cell]) -> list[SameSubset]:
    groups = defaultdict(list)
    for cell in cells:
        for own in cell.scored:
            if own.part == TEST and "explanations" in own.score.arguments:
                groups[own.member.settings.label, cell.seed, own.score.company].append((cell, own))
    return [
        SameSubset(
            dataset, [cell for cell, _ in group], same_subset_stage([o.score for _, o in group])
        )
        for (dataset, *_), group in groups.items()
        if len(group) > 1
    ]
