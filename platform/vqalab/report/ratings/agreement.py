"""Krippendorff's alpha for ordered ratings, of which any may be missing (Krippendorff, 2011)."""

from collections.abc import Sequence

import numpy as np

from vqalab.metrics.statistics import ALPHA

_RESAMPLES, _SEED = 2000, 0


def ordinal_alpha(ratings: np.ndarray) -> float | None:
    """Return alpha for [units, raters] ranks from 0, with NaN where a rater gave none.

    It is None if no unit has two ratings, or if all of those are the same.
    """
    alpha = float(_alpha(_coincidences(ratings).sum(axis=0)))
    return None if np.isnan(alpha) else alpha


def alpha_interval(ratings: np.ndarray, images: Sequence[str]) -> tuple[float, float] | None:
    """Return alpha's 95% interval, by resampling the images that the units are about."""
    by_unit = _coincidences(ratings)
    names, image_of = np.unique(images, return_inverse=True)
    by_image = np.zeros((len(names), *by_unit.shape[1:]))
    np.add.at(by_image, image_of, by_unit)
    by_image = by_image[by_image.any(axis=(1, 2))]
    if (count := len(by_image)) < 2:
        return None
    draws = np.random.default_rng(_SEED).multinomial(count, [1 / count] * count, _RESAMPLES)
    alphas = _alpha(np.tensordot(draws, by_image, 1))
    if np.isnan(alphas).all():
        return None
    low, high = np.nanquantile(alphas, [ALPHA / 2, 1 - ALPHA / 2])
    return float(low), float(high)


def _coincidences(ratings: np.ndarray) -> np.ndarray:
    """Return each unit's pairs of ratings as [units, ranks, ranks], with each rating worth one."""
    ranks = np.arange(np.nanmax(ratings, initial=0) + 1)
    counts = (ratings[:, :, None] == ranks).sum(axis=1)
    pairs = counts[:, :, None] * (counts[:, None, :] - np.eye(len(ranks)))
    return pairs / np.maximum(counts.sum(axis=1) - 1, 1)[:, None, None]


def _alpha(coincidences: np.ndarray) -> np.ndarray:
    """Return one minus observed over expected disagreement, for [..., ranks, ranks] matrices."""
    totals = coincidences.sum(axis=-1)
    midranks = totals.cumsum(axis=-1) - totals / 2
    distances = (midranks[..., :, None] - midranks[..., None, :]) ** 2
    observed = (coincidences * distances).sum(axis=(-2, -1))
    expected = (totals[..., :, None] * totals[..., None, :] * distances).sum(axis=(-2, -1))
    with np.errstate(invalid="ignore"):
        return 1 - (totals.sum(axis=-1) - 1) * observed / expected
