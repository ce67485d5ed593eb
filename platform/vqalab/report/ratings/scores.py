"""Mean ratings and their differences, with intervals that count the images and the raters."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vqalab.metrics.statistics import Estimate, Sample, estimate, estimate_over_images


class Ratings(NamedTuple):
    """The ratings of one row's explanations, each of which has at least one."""

    values: np.ndarray
    """[explanations, raters], with NaN where a rater gave none."""
    images: Sequence[str]


def estimate_rating(row: Ratings, baseline: Ratings | None = None) -> Estimate:
    """Return the mean over explanations of their mean rating, less the baseline's if given.

    Two rows share only some questions, and raters may not finish. So the images' variance comes
    from each one's influence on the result, and the raters' from leaving out one at a time. Both
    are handed to `estimate` as stand-in runs, in which raters take the place of seeds.
    """
    terms = [(1, row), (-1, baseline)] if baseline else [(1, row)]
    mean = sum(sign * _mean(ratings.values) for sign, ratings in terms)
    influences = [s * (np.nanmean(r.values, 1) - _mean(r.values)) / len(r.values) for s, r in terms]
    _, image_of = np.unique([image for _, r in terms for image in r.images], return_inverse=True)
    by_image = np.bincount(image_of, np.concatenate(influences))
    count = len(by_image)
    pooled = Sample(0, 0, np.arange(count), mean + count * by_image, np.ones(count))

    raters = np.flatnonzero(np.isfinite(np.concatenate([r.values for _, r in terms])).any(axis=0))
    if len(raters) == 1:  # One rater says nothing of others, so nothing is tested.
        return replace(estimate_over_images(pooled), p=None)
    without = np.array(
        [sum(s * _mean(np.delete(r.values, rater, 1)) for s, r in terms) for rater in raters]
    )
    if np.isnan(without).any():  # One of the two rows has a single rater.
        return Estimate(mean)
    shifts = (len(raters) - 1) * (without.mean() - without)
    return estimate(
        [replace(pooled, seed=n, totals=pooled.totals + s) for n, s in enumerate(shifts)]
    )


def _mean(values: np.ndarray) -> float:
    rated = values[np.isfinite(values).any(axis=1)]
    return float(np.nanmean(rated, axis=1).mean()) if len(rated) else np.nan
