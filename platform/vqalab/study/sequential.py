"""Giving a row more seeds while its difference from the baseline is undecided."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from vqalab.data.parts import TEST
from vqalab.metrics.samples import ImageGrouper, ScoredRun
from vqalab.metrics.statistics import Sample, paired
from vqalab.metrics.verdicts import Decision, SequentialTest
from vqalab.store.cache import StageCache
from vqalab.study.cells import Cell
from vqalab.study.rows import Row
from vqalab.study.schema import SequentialSeeds
from vqalab.study.study import Study, TestedRow

FinishedCells = Callable[[Row, int], Sequence[Cell] | None]
"""Returns a row's cells at its first so many seeds, or None unless all of them have finished."""


@dataclass
class Comparison:
    """One row against its baseline, on one dataset."""

    tested: TestedRow
    baseline: TestedRow
    test: SequentialTest
    seeds: int
    """How many seeds it needs of both rows, for its next look or for its last."""
    is_open: bool = True
    decision: Decision | None = None
    """The outcome of its latest look. Rows with different test questions never get one."""


class SeedSchedule:
    """How many seeds each row of a study needs, given the results so far.

    A comparison sees only its own looks, so neither timing nor what is cached can change it.
    """

    def __init__(self, study: Study, seeds: SequentialSeeds, cache: StageCache) -> None:
        self._cache, self._images = cache, ImageGrouper()
        by_place = {(tested.row, tested.block): tested for tested in study.tested_rows}
        per_table = Counter(tested.block for tested in study.tested_rows if tested.baseline)
        self.comparisons = [
            Comparison(
                tested,
                by_place[tested.baseline, tested.block],
                SequentialTest(seeds.looks, seeds.margin, per_table[tested.block]),
                seeds.least,
            )
            for tested in study.tested_rows
            if tested.baseline
        ]

    def seeds_by_row(self) -> Counter[Row]:
        """Return the number of seeds that the comparisons need of each row and ensemble member."""
        counts = Counter[Row]()
        for comparison in self.comparisons:
            for row in (comparison.tested.row, comparison.baseline.row):
                for needed in (row, *row.members):
                    counts[needed] = max(counts[needed], comparison.seeds)
        return counts

    def advance(self, finished: FinishedCells) -> bool:
        """Take each look whose runs have finished, and return whether any needs more seeds."""
        has_grown = False
        for comparison in [comparison for comparison in self.comparisons if comparison.is_open]:
            sides = comparison.tested, comparison.baseline
            ours, theirs = (finished(side.row, comparison.seeds) for side in sides)
            if ours is None or theirs is None:
                continue
            comparison.is_open = False
            if pairs := paired(self._samples(sides[0], ours), self._samples(sides[1], theirs)):
                comparison.decision = comparison.test.decide(pairs)
                if seeds := comparison.test.next_look(comparison.decision):
                    comparison.seeds, comparison.is_open, has_grown = seeds, True, True
        return has_grown

    def _samples(self, tested: TestedRow, cells: Sequence[Cell]) -> list[Sample]:
        """Return each cell's test accuracy, summed by image."""
        samples = []
        for cell in cells:
            scored = next(
                s for s in cell.scored if s.name == TEST and s.dataset.settings == tested.data
            )
            model, labels = cell.model, scored.scoring.labels(scored.part)
            run = ScoredRun(model.split_seed, labels.key, model.seed, tested.row.is_fixed)
            scores = self._cache.artefact(scored.score).table("scores")
            samples.append(self._images.answer_sample(run, scores, "accuracy"))
        # A file of choices or explanations alone has no accuracy.
        return list(filter(None, samples)) if all(samples) else []
