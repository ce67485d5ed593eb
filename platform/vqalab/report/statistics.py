"""Intervals and tests that count seed, split and test-image variance."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

ALPHA = 0.05
_SMALLEST_P = 1e-12


@dataclass(frozen=True)
class Sample:
    """One run's scores, summed by test image. Runs on one split list the same images."""

    split: Hashable
    seed: int
    images: np.ndarray
    """Numbers that mean the same image in every split."""
    totals: np.ndarray
    counts: np.ndarray

    @property
    def mean(self) -> float:
        return float(self.totals.sum() / self.counts.sum())


class _Source(NamedTuple):
    variance: float
    degrees_of_freedom: int


@dataclass(frozen=True)
class Estimate:
    mean: float
    half_width: float | None = None
    """Of the 95% interval. One run alone has none."""
    standard_error: float | None = None
    p: float | None = None
    """For a true mean of zero. One seed says nothing of other seeds, so it has none."""
    split_standard_error: float | None = None
    """Of the splits' means alone, as the GVQA paper reports it."""


def estimate(samples: Sequence[Sample], seeds_per_run: int = 1) -> Estimate:
    """The mean over seeds, then over splits.

    Each source of variance keeps its own t quantile (Banerjee, 1961). Pooling their degrees of
    freedom would call too many differences significant when there are only three seeds.
    With `seeds_per_run` above one, each run averages that many of the same seeds, going round.
    """
    by_split: dict[Hashable, list[Sample]] = defaultdict(list)
    for sample in samples:
        by_split[sample.split].append(sample)
    means = {split: float(np.mean([s.mean for s in runs])) for split, runs in by_split.items()}
    mean = float(np.mean(list(means.values())))

    residuals = defaultdict(list)
    for sample in samples:
        residuals[sample.seed].append(sample.mean - means[sample.split])
    replicated = any(len(runs) > 1 for runs in by_split.values())
    seeds = _spread([float(np.mean(own)) for own in residuals.values()]) if replicated else None
    if seeds and seeds_per_run > 1:
        count = len(residuals)
        if count <= seeds_per_run:  # every run is then the same one
            return Estimate(mean)
        # Runs that share members differ less than independent ones, by this factor on average.
        shrinkage = (count - seeds_per_run) / (seeds_per_run * (count - 1))
        seeds = seeds._replace(variance=seeds.variance / shrinkage)
    splits = _spread(list(means.values()))
    images = _image_source(list(by_split.values()))
    if images is None or (seeds is None and splits is None):
        return Estimate(mean)
    sources = [source for source in (seeds, splits, images) if source is not None]
    return Estimate(
        mean=mean,
        half_width=_half_width(sources, ALPHA),
        standard_error=math.sqrt(sum(source.variance for source in sources)),
        p=_p_value(mean, sources) if seeds is not None else None,
        split_standard_error=math.sqrt(splits.variance) if splits is not None else None,
    )


def estimate_over_images(sample: Sample) -> Estimate:
    """For fixed predictions, where only the choice of test images can vary."""
    if (images := _image_source([[sample]])) is None:
        return Estimate(sample.mean)
    error = math.sqrt(images.variance)
    return Estimate(
        sample.mean, _half_width([images], ALPHA), error, _p_value(sample.mean, [images])
    )


def estimate_over_runs(values: Sequence[float]) -> Estimate:
    """For a score that is no mean over questions, so that only its runs can tell its variance."""
    mean, runs = float(np.mean(values)), _spread(values)
    return (
        Estimate(mean, _half_width([runs], ALPHA), math.sqrt(runs.variance))
        if runs
        else Estimate(mean)
    )


def paired(samples: Sequence[Sample], baseline: Sequence[Sample]) -> list[Sample]:
    """The differences between runs with the same test questions and seed."""
    partner = {(sample.split, sample.seed): sample for sample in baseline}
    return [
        replace(sample, totals=sample.totals - other.totals)
        for sample in samples
        if (other := partner.get((sample.split, sample.seed))) is not None
    ]


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Holm's correction. A comparison without a p-value still counts towards the family."""
    corrected: list[float | None] = [None] * len(p_values)
    floor = 0.0
    known = sorted((p, index) for index, p in enumerate(p_values) if p is not None)
    for rank, (p, index) in enumerate(known):
        corrected[index] = floor = max(floor, min(1.0, (len(p_values) - rank) * p))
    return corrected


def _spread(values: Sequence[float]) -> _Source | None:
    if len(values) < 2:
        return None
    return _Source(float(np.var(values, ddof=1)) / len(values), len(values) - 1)


def _image_source(splits: Sequence[Sequence[Sample]]) -> _Source | None:
    """A cluster-robust variance: an image's questions stand or fall together, in every split."""
    pulls = []
    for runs in splits:
        totals, counts = np.mean([run.totals for run in runs], axis=0), runs[0].counts
        pulls.append((totals - counts * totals.sum() / counts.sum()) / counts.sum() / len(splits))
    _, image = np.unique(np.concatenate([runs[0].images for runs in splits]), return_inverse=True)
    by_image = np.bincount(image, np.concatenate(pulls))
    count = len(by_image)
    if count < 2:
        return None
    return _Source(float(by_image @ by_image) * count / (count - 1), count - 1)


def _half_width(sources: Sequence[_Source], alpha: float) -> float:
    return math.sqrt(sum(stdtrit(df, alpha / 2) ** 2 * variance for variance, df in sources))


def _p_value(mean: float, sources: Sequence[_Source]) -> float:
    """The level at which the interval just reaches zero. SciPy's solvers are slow to import."""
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
