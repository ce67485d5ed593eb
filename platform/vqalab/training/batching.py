"""The order in which rows are visited."""

import numpy as np


def shuffled(
    rows: np.ndarray, images: np.ndarray | None, per_image: int, rng: np.random.Generator
) -> np.ndarray:
    """`rows` in a random order, in runs of up to `per_image` that show the same image."""
    rows = rng.permutation(rows)
    if images is None or per_image == 1:
        return rows
    rows = by_image(rows, images)
    run_of = np.cumsum(places_in_runs(images[rows]) % per_image == 0) - 1
    return rows[np.argsort(rng.permutation(len(rows))[run_of], kind="stable")]


def places_in_runs(ordered: np.ndarray) -> np.ndarray:
    """For each of the sorted values, how many equal ones precede it."""
    return np.arange(len(ordered)) - np.searchsorted(ordered, ordered)


def by_image(rows: np.ndarray, images: np.ndarray | None) -> np.ndarray:
    return rows if images is None else rows[np.argsort(images[rows], kind="stable")]


def batches(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
