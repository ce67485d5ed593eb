"""Summing runs' scores by test image, which is the form in which the statistics take them."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from vqalab.metrics.answers import credits_of
from vqalab.metrics.statistics import Sample


class ScoredRun(NamedTuple):
    """What decides which runs can be paired with this one."""

    split_seed: int | None
    labels_key: str
    """Equal keys mean the same test questions."""
    seed: int
    is_fixed: bool


class ImageGrouper:
    """Sums runs' scores by test image, and gives an image the same number in all of them."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._groups: dict[Hashable, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}

    def answer_sample(
        self, run: ScoredRun, scores: pa.Table, metric: str, subset: str = ""
    ) -> Sample | None:
        """Return the run's sample on a metric of answers, or None if no question has that score."""
        if not (credits := credits_of(scores, metric)).num_rows:
            return None
        return self.sample(run, subset or metric, credits, 100 * credits["credit"].to_numpy())

    def sample(
        self, run: ScoredRun, subset: str, questions: pa.Table, values: np.ndarray
    ) -> Sample:
        """Return one run's sample. Calls with the same split and subset have the same questions."""
        split = run.split_seed, run.labels_key
        if (split, subset) not in self._groups:
            known, names = self._numbers, questions["image"].to_pylist()
            numbers = [known.setdefault(name, len(known)) for name in names]
            self._groups[split, subset] = np.unique(
                numbers, return_inverse=True, return_counts=True
            )
        images, image_of, counts = self._groups[split, subset]
        return Sample(split, run.seed, images, np.bincount(image_of, values), counts, run.is_fixed)
