"""Intervals and tests that count seed, split and test-image variance."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

ALPHA = 0.05
_SMALLEST_P = 1e-12


@dataclass(frozen=True)
class Sample:
    """One run's scores, summed by test image. Runs on one split list the same images."""

    split: Hashable
    seed: int
    images: np.ndarray
    """The images' numbers. A number means the same image in every split."""
    totals: np.ndarray
    """The sum of the scores of each image's questions."""
    counts: np.ndarray
    """The number of each image's questions."""
    is_fixed: bool = False
    """Whether it is of given predictions, which no seed changes and which alone are judged."""

    @property
    def mean(self) -> float:
        return float(self.totals.sum() / self.counts.sum())


class _Variance(NamedTuple):
    """The variance that one source (seeds, splits or images) adds to a mean."""

    variance: float
    degrees_of_freedom: int


@dataclass(frozen=True)
class Estimate:
    """A mean, with as much as its runs can tell of its uncertainty."""

    mean: float
    half_width: float | None = None
    """Half the width of the 95% interval. One run alone has none."""
    standard_error: float | None = None
    p: float | None = None
    """The p-value for a true mean of zero. One seed says nothing of others, so it has none."""
    split_standard_error: float | None = None
    """The standard error of the splits' means alone, as the GVQA paper reports it."""

    @property
    def is_significant(self) -> bool:
        return self.p is not None and self.p < ALPHA


def estimate(samples: Sequence[Sample], seeds_per_run: int = 1, alpha: float = ALPHA) -> Estimate:
    """Return the mean over seeds and then over splits, with its interval at the level `alpha`.

    Each source of variance keeps its own t quantile (Banerjee, 1961). Pooling their degrees of
    freedom would call too many differences significant when there are only three seeds.
    With `seeds_per_run` above one, each run is an ensemble of that many seeds, taken cyclically.
    """
    mean, seeds, splits, images = _mean_and_variances(samples)
    if seeds and seeds_per_run > 1:
        count = seeds.degrees_of_freedom + 1
        if count <= seeds_per_run:  # every run is then the same one
            return Estimate(mean)
        # Runs that share members differ less than independent ones, by this factor on average.
        shrinkage = (count - seeds_per_run) / (seeds_per_run * (count - 1))
        seeds = seeds._replace(variance=seeds.variance / shrinkage)
    if images is None or (seeds is None and splits is None):
        return Estimate(mean)
    sources = [source for source in (seeds, splits, images) if source is not None]
    return Estimate(
        mean=mean,
        half_width=_half_width(sources, alpha),
        standard_error=math.sqrt(sum(source.variance for source in sources)),
        p=_p_value(mean, sources) if seeds is not None else None,
        split_standard_error=math.sqrt(splits.variance) if splits is not None else None,
    )


def forecast_half_width(
    samples: Sequence[Sample],
    count: int,
    alpha: float,
    without: Literal["seeds", "test sets"] | None = None,
) -> float:
    """Predict the interval's half width at `count` seeds, from samples with at least two.

    `without` leaves out the variance between seeds, or that between splits and test images.
    """
    _, seeds, splits, images = _mean_and_variances(samples)
    assert seeds and images, "a forecast needs two seeds and two images"
    so_far = seeds.degrees_of_freedom + 1
    sources = [] if without == "seeds" else [_Variance(seeds.variance * so_far / count, count - 1)]
    if without != "test sets":
        # A part of an image's score is each run's own luck, which more seeds average away.
        alone = (
            _image_variance([[s] for s in runs]) for runs in _grouped(samples, "seed").values()
        )
        single = np.mean([variance.variance for variance in alone if variance])
        luck = max(single - images.variance, 0) / (1 - 1 / so_far)
        lasting = max(images.variance - luck / so_far, 0)
        sources += filter(None, [images._replace(variance=lasting + luck / count), splits])
    return _half_width(sources, alpha)


def estimate_over_images(sample: Sample) -> Estimate:
    """Estimate the score of fixed predictions, where only the choice of test images can vary."""
    if (images := _image_variance([[sample]])) is None:
        return Estimate(sample.mean)
    return Estimate(sample.mean, _half_width([images], ALPHA), p=_p_value(sample.mean, [images]))


def estimate_over_runs(values: Sequence[float]) -> Estimate:
    """Estimate a score that is no mean over questions, so that only its runs tell its variance."""
    mean, runs = float(np.mean(values)), _variance_of_mean(values)
    return Estimate(mean, _half_width([runs], ALPHA) if runs else None)


def paired(samples: Sequence[Sample], baseline: Sequence[Sample]) -> list[Sample]:
    """Return the differences between runs with the same test questions and seed.

    A fixed run is paired with each of the other side's, whose seeds then give all the variance.
    """
    partners = _grouped(baseline, "split")
    return [
        replace(
            other if sample.is_fixed else sample,
            totals=sample.totals - other.totals,
            is_fixed=sample.is_fixed and other.is_fixed,
        )
        for sample in samples
        for other in partners.get(sample.split, ())
        if sample.seed == other.seed or sample.is_fixed or other.is_fixed
    ]


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Apply Holm's correction. A comparison without a p-value still counts as one."""
    corrected: list[float | None] = [None] * len(p_values)
    floor = 0.0
    known = sorted((p, index) for index, p in enumerate(p_values) if p is not None)
    for rank, (p, index) in enumerate(known):
        corrected[index] = floor = max(floor, min(1.0, (len(p_values) - rank) * p))
    return corrected


def _mean_and_variances(
    samples: Sequence[Sample],
) -> tuple[float, _Variance | None, _Variance | None, _Variance | None]:
    """Return the mean, and the variances that seeds, splits and images add to it where known."""
    by_split = _grouped(samples, "split")
    means = {split: float(np.mean([s.mean for s in runs])) for split, runs in by_split.items()}
    seeds = None
    if all(sample.is_fixed for sample in samples):
        seeds = _Variance(0.0, 1)
    elif any(len(runs) > 1 for runs in by_split.values()):
        by_seed = _grouped(samples, "seed").values()
        residuals = [float(np.mean([s.mean - means[s.split] for s in runs])) for runs in by_seed]
        seeds = _variance_of_mean(residuals)
    splits, images = _variance_of_mean([*means.values()]), _image_variance([*by_split.values()])
    return float(np.mean([*means.values()])), seeds, splits, images


def _grouped(samples: Sequence[Sample], field: str) -> dict[Hashable, list[Sample]]:
    groups = defaultdict(list)
    for sample in samples:
        groups[getattr(sample, field)].append(sample)
    return groups


def _variance_of_mean(values: Sequence[float]) -> _Variance | None:
    if len(values) < 2:
        return None
    return _Variance(float(np.var(values, ddof=1)) / len(values), len(values) - 1)


def _image_variance(splits: Sequence[Sequence[Sample]]) -> _Variance | None:
    """Return a cluster-robust variance: an image's questions vary together, in every split."""
    influences = []
    for runs in splits:
        totals, counts = np.mean([run.totals for run in runs], axis=0), runs[0].counts
        residuals = totals - counts * totals.sum() / counts.sum()
        influences.append(residuals / counts.sum() / len(splits))
    _, image = np.unique(np.concatenate([runs[0].images for runs in splits]), return_inverse=True)
    by_image = np.bincount(image, np.concatenate(influences))
    count = len(by_image)
    if count < 2:
        return None
    return _Variance(float(by_image @ by_image) * count / (count - 1), count - 1)


def _half_width(sources: Sequence[_Variance], alpha: float) -> float:
    from scipy.special import stdtrit  # Planning imports this module, and seldom needs SciPy.

    return math.sqrt(sum(stdtrit(df, alpha / 2) ** 2 * variance for variance, df in sources))


def _p_value(mean: float, sources: Sequence[_Variance]) -> float:
    """Return the level at which the interval just reaches zero.

    It bisects the level's logarithm by hand, because importing SciPy's `brentq` takes 0.28 s,
    which would add nearly a fifth to the 1.5 s of a rerun that computes nothing.
    """
    if abs(mean) < _SMALLEST_P:
        return 1.0
    low, high = math.log(_SMALLEST_P), 0.0
    for _ in range(40):
        middle = (low + high) / 2
        if _half_width(sources, math.exp(middle)) > abs(mean):
            low = middle
        else:
            high = middle
    return math.exp(high)
