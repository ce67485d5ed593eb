"""The order in which rows are visited."""

import numpy as np


def shuffle_rows(
    rows: np.ndarray, images: np.ndarray | None, per_image: int, rng: np.random.Generator
) -> np.ndarray:
    """Return `rows` in a random order, in runs of up to `per_image` that show the same image."""
    rows = rng.permutation(rows)
    if images is None or per_image == 1:
        return rows
    rows = by_image(rows, images)
    run_of_row = np.cumsum(places_in_runs(images[rows]) % per_image == 0) - 1
    return rows[np.argsort(rng.permutation(len(rows))[run_of_row], kind="stable")]


def places_in_runs(ordered: np.ndarray) -> np.ndarray:
    """Count the equal values before each sorted value: [4, 4, 4, 7] gives [0, 1, 2, 0]."""
    return np.arange(len(ordered)) - np.searchsorted(ordered, ordered)


def by_image(rows: np.ndarray, images: np.ndarray | None) -> np.ndarray:
    """Return `rows` sorted by their image numbers, or as they are if there are no images."""
    return rows if images is None else rows[np.argsort(images[rows], kind="stable")]


def batches(rows: np.ndarray, size: int) -> list[np.ndarray]:
    """Cut `rows` into batches of `size`, of which the last may be smaller."""
    return [rows[start : start + size] for start in range(0, len(rows), size)]
