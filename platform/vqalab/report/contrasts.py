"""Main effects and interactions of a factorial design, from paired runs.

An effect is a weighted sum of rows, taken run by run as the table's differences are. So it gets
its interval from the same `estimate`, which counts seeds, splits and test images.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, product
from statistics import fmean
from typing import NamedTuple

from vqalab.metrics.statistics import Estimate, Sample, estimate, holm

Levels = tuple[int | None, ...]
"""A row's value on each axis, as its index there. It is None on an axis that does not reach it."""
_Replicate = tuple[Hashable, int]
"""The test questions and the seed, which runs must share to be paired."""

_ENOUGH_SEEDS = 3
_SIGNS = {1: (-1, 1), 2: (1, -1, -1, 1)}


class Contrast(NamedTuple):
    """The change from the first value of one axis to another, or its interaction with a second."""

    axes: tuple[int, ...]
    levels: tuple[int, ...]
    estimate: Estimate | None
    """It is None if at no setting its rows have all finished on the same test questions."""
    seeds: int
    settings: int
    """How many settings of the other axes it is averaged over."""
    settings_wanted: int


@dataclass(frozen=True)
class Factorial:
    """The runs of one variant at every point of a grid."""

    sizes: Sequence[int]
    """The number of values on each axis."""
    runs: Mapping[Levels, Sequence[Sample]]
    """Every row's finished runs, which may be none."""
    seeds_per_run: int = 1
    least_seeds: int = _ENOUGH_SEEDS
    """How many seeds every row has unless a run failed. Any further ones depend on its scores."""

    def contrasts(self) -> Iterator[Contrast]:
        """Yield the main effects, and then the interactions of pairs. No p is corrected yet."""
        for order in _SIGNS:
            for axes in combinations(range(len(self.sizes)), order):
                for levels in product(*(range(1, self.sizes[axis]) for axis in axes)):
                    corners = list(product(*((0, level) for level in levels)))
                    if groups := self._groups(axes, corners):
                        yield self._contrast(axes, levels, groups)

    def means(self, axes: tuple[int, ...]) -> dict[tuple[int, ...], Estimate]:
        """Return the mean over the other axes at each combination of values on `axes`.

        A combination without any run is left out. The rest are averaged over the same settings,
        so that a failed row does not tilt them against each other.
        """
        corners = [
            corner
            for corner in product(*(range(self.sizes[axis]) for axis in axes))
            if any(self.runs[row] for (row,) in self._groups(axes, [corner]))
        ]
        groups = [rows for rows in self._groups(axes, corners) if all(map(self.runs.get, rows))]
        return dict(zip(corners, map(self._mean, zip(*groups, strict=True)), strict=False))

    def _groups(
        self, axes: tuple[int, ...], corners: Sequence[tuple[int, ...]]
    ) -> list[list[Levels]]:
        """Return the rows at `corners`, for each setting of the others at which `axes` apply."""
        others = [axis for axis in range(len(self.sizes)) if axis not in axes]
        groups = []
        for setting in product(*(range(self.sizes[axis]) for axis in others)):
            points = (dict(zip((*others, *axes), (*setting, *c), strict=True)) for c in corners)
            rows = [row for row in map(self._row_at, points) if row]
            is_reached = all(row[axis] is not None for row in rows for axis in axes)
            if is_reached and len(rows) == len(corners):
                groups.append(rows)
        return groups

    def _row_at(self, point: Mapping[int, int]) -> Levels | None:
        """Return the row at a point. A row stands for every value of an axis that it lacks."""
        for reached in self._reaches:
            row = tuple(point[axis] if has else None for axis, has in enumerate(reached))
            if row in self.runs:
                return row
        return None

    @cached_property
    def _reaches(self) -> list[tuple[bool, ...]]:
        return list(dict.fromkeys(tuple(level is not None for level in row) for row in self.runs))

    @cached_property
    def _by_replicate(self) -> dict[Levels, dict[_Replicate, Sample]]:
        return {row: {(s.split, s.seed): s for s in runs} for row, runs in self.runs.items()}

    def _shared(self, rows: Sequence[Levels]) -> set[_Replicate]:
        return set.intersection(*(set(self._by_replicate[row]) for row in rows))

    def _contrast(
        self, axes: tuple[int, ...], levels: tuple[int, ...], groups: Sequence[Sequence[Levels]]
    ) -> Contrast:
        """Average over the groups, on the runs that they share.

        A group is left out if it would leave the others with under three seeds, since the interval
        of two is three times as wide. A row that stopped early for its scores never is.
        """
        ranked = sorted(((self._shared(rows), rows) for rows in groups), key=lambda g: -len(g[0]))
        replicates = ranked[0][0]
        if not replicates:
            return Contrast(axes, levels, None, 0, 0, len(groups))
        enough, kept = min(_ENOUGH_SEEDS, self.least_seeds, _count_seeds(replicates)), 0
        weights = Counter[Levels]()
        for shared, rows in ranked:
            if _count_seeds(replicates & shared) >= enough:
                replicates, kept = replicates & shared, kept + 1
                weights.update(dict(zip(rows, _SIGNS[len(axes)], strict=True)))
        effect = self._estimate(weights, kept, replicates)
        return Contrast(axes, levels, effect, _count_seeds(replicates), kept, len(groups))

    def _mean(self, rows: Sequence[Levels]) -> Estimate:
        """Return the mean of the table's scores, with the interval of the runs that they share."""
        mean = fmean(self._row_means[row] for row in rows)
        if not (replicates := self._shared(rows)):
            return Estimate(mean)
        return Estimate(mean, self._estimate(Counter(rows), len(rows), replicates).half_width)

    @cached_property
    def _row_means(self) -> dict[Levels, float]:
        return {row: estimate(runs).mean for row, runs in self.runs.items() if runs}

    def _estimate(
        self, weights: Mapping[Levels, int], divisor: int, replicates: set[_Replicate]
    ) -> Estimate:
        sums = []
        for key, first in self._by_replicate[next(iter(weights))].items():
            if key in replicates:
                terms = (w * self._by_replicate[row][key].totals for row, w in weights.items())
                totals = sum(terms, 0 * first.totals) / divisor
                is_fixed = all(self._by_replicate[row][key].is_fixed for row in weights)
                sums.append(replace(first, totals=totals, is_fixed=is_fixed))
        return estimate(sums, self.seeds_per_run)


def corrected(p_values: Sequence[float | None], looks: int = 1) -> list[float | None]:
    """Correct by Holm for the number of effects, and by Bonferroni for the looks at the seeds."""
    return [None if p is None else min(1.0, looks * p) for p in holm(p_values)]


def _count_seeds(replicates: set[_Replicate]) -> int:
    return len({seed for _, seed in replicates})
