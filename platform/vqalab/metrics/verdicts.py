"""Deciding whether a row is better than its baseline, worse or equivalent, with few seeds.

The design is group-sequential. It uses repeated confidence intervals (Jennison and Turnbull, 1989)
whose error is shared out among the looks beforehand (Slud and Wei, 1982). Each look is tested at
its plain share. Pocock's tighter bounds assume a known variance, and with so few seeds they would
be wrong in nearly 6% of comparisons instead of 5%.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from vqalab.metrics.statistics import ALPHA, Estimate, Sample, estimate, forecast_half_width

Verdict = Literal["better", "worse", "equivalent", "undecided"]
MOST_SEEDS = 100
_GROWTH = 1.5
# More seeds are thought unable to move a difference beyond this two-sided interval of theirs.
_REACH_ALPHA = 0.2


@dataclass(frozen=True)
class Decision:
    """What the runs so far say about one difference from a baseline."""

    verdict: Verdict
    seeds: int
    """The number of seeds that it rests on."""
    difference: Estimate
    is_test_too_small: bool = False
    """Whether the test images alone leave it undecided, however the further seeds turn out."""
    more_seeds: int | None = None
    """In a study with fixed seeds, about how many more would decide it if the difference holds."""


@dataclass(frozen=True)
class SequentialTest:
    """The rule for each of a table's `comparisons`. It makes any false claim at most 5% likely.

    One interval decides all verdicts, so a false difference and a false equivalence share that 5%.
    """

    looks: Sequence[int]
    margin: float
    comparisons: int

    def decide(self, pairs: Sequence[Sample]) -> Decision:
        """Judge the paired differences at one look. The interval and p are corrected."""
        tests, seeds = len(self.looks) * self.comparisons, _count_seeds(pairs)
        gap = estimate(pairs, alpha=ALPHA / tests)
        if gap.p is None or gap.half_width is None:  # The test set has a single image.
            return Decision("undecided", seeds, gap, is_test_too_small=True)
        gap = replace(gap, p=min(1.0, tests * gap.p))
        if gap.is_significant:
            return Decision(_direction(gap), seeds, gap)
        if abs(gap.mean) + (gap.half_width or 0) < self.margin:
            return Decision("equivalent", seeds, gap)
        narrowest = forecast_half_width(pairs, self.looks[-1], ALPHA / tests, without="seeds")
        reach = forecast_half_width(pairs, seeds, _REACH_ALPHA, without="test sets")
        may_differ = abs(gap.mean) + reach > narrowest
        may_be_equivalent = max(abs(gap.mean) - reach, 0) + narrowest < self.margin
        return Decision("undecided", seeds, gap, not (may_differ or may_be_equivalent))

    def next_look(self, decision: Decision) -> int | None:
        """Return the number of seeds to go on to, or None if the comparison ends here."""
        if decision.verdict != "undecided" or decision.is_test_too_small:
            return None
        return next((seeds for seeds in self.looks if seeds > decision.seeds), None)


def looks_between(least: int, most: int) -> list[int]:
    """Return the numbers of seeds at which to look. Each look costs power, so they are few."""
    looks = [least]
    while looks[-1] < most:
        seeds = math.ceil(_GROWTH * looks[-1])
        is_nearly_last = seeds * math.sqrt(_GROWTH) > most
        looks.append(most if is_nearly_last else seeds)
    return looks


def decide_fixed(pairs: Sequence[Sample], gap: Estimate, comparisons: int) -> Decision:
    """Judge a study with fixed seeds. `gap` estimates the `pairs`, and its p is corrected."""
    seeds, alpha = _count_seeds(pairs), ALPHA / comparisons
    if gap.is_significant:
        return Decision(_direction(gap), seeds, gap)
    if forecast_half_width(pairs, MOST_SEEDS, alpha, without="seeds") >= abs(gap.mean):
        return Decision("undecided", seeds, gap, is_test_too_small=True)
    totals = range(seeds + 1, MOST_SEEDS + 1)
    enough = bisect_left(
        totals, True, key=lambda n: forecast_half_width(pairs, n, alpha) < abs(gap.mean)
    )
    return Decision(
        "undecided", seeds, gap, more_seeds=enough + 1 if enough < len(totals) else None
    )


def _count_seeds(pairs: Sequence[Sample]) -> int:
    return len({pair.seed for pair in pairs})


def _direction(gap: Estimate) -> Verdict:
    return "better" if gap.mean > 0 else "worse"
