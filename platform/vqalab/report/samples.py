"""Each run's saved scores, summed by test image for the statistics."""

from functools import lru_cache

import numpy as np
import pyarrow as pa

from vqalab.data.parts import TEST, Rows
from vqalab.data.slices import Slices, slices_of
from vqalab.metrics.answers import METRICS, credits_of
from vqalab.metrics.scoring import unrounded_metrics
from vqalab.report.influence import pulls_of
from vqalab.report.statistics import Sample
from vqalab.store.cache import StageCache
from vqalab.study.cell_model import ScoredPart

_Layout = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The distinct images, each question's place among them, and each one's count of questions."""


def slice_metric(column: str, value: str) -> str:
    return f"accuracy[{column}={value}]"


def is_slice(metric: str) -> bool:
    return metric.startswith("accuracy[")


def slices_in(scored: ScoredPart) -> Slices:
    """Of a test part. A mix's validation is no longer any one dataset's."""
    columns = scored.dataset.settings.slices if scored.name == TEST else ()
    return _slices(scored.dataset.split.test.select("slices"), columns) if columns else {}


@lru_cache(maxsize=16)
def _slices(rows: Rows, columns: tuple[str, ...]) -> Slices:
    return slices_of(rows.read(), columns)


class SampleReader:
    def __init__(self, cache: StageCache) -> None:
        self._cache = cache
        self._image_numbers: dict[str, int] = {}
        self._layouts: dict[tuple[str, str], _Layout] = {}

    def samples(self, scored: ScoredPart, seed: int, split_seed: int | None) -> dict[str, Sample]:
        """Of one run, by metric."""
        artefact, questions = (
            self._cache.artefact(scored.score),
            scored.scoring.labels(scored.part).key,
        )
        scores, facts, samples = artefact.table("scores"), artefact.facts, {}
        split = (split_seed, questions)
        counted = {
            metric: credits_of(scores, metric) for metric in facts["metrics"].keys() & METRICS
        }
        for column, by_value in slices_in(scored).items():
            for value, rows in by_value.items():
                if (credits := credits_of(scores.take(rows), "accuracy")).num_rows:
                    counted[slice_metric(column, value)] = credits
        for metric, credits in counted.items():
            images, image_of, counts = self._layout(questions, metric, credits)
            totals = np.bincount(image_of, 100 * credits["credit"].to_numpy())
            samples[metric] = Sample(split, seed, images, totals, counts)
        if facts["metrics"].keys() - METRICS:
            values = unrounded_metrics(artefact)
            images, image_of, counts = self._layout(questions, "explanations", scores)
            for metric, pulls in pulls_of(scores, values, facts["protocol"]).items():
                # Credits whose mean is the score, and which vary as it would.
                totals = np.bincount(image_of, values[metric] + len(pulls) * pulls)
                samples[metric] = Sample(split, seed, images, totals, counts)
        return samples

    def _layout(self, questions: str, metric: str, counted: pa.Table) -> _Layout:
        if (questions, metric) not in self._layouts:
            numbers = self._image_numbers
            shown = [numbers.setdefault(i, len(numbers)) for i in counted["image"].to_pylist()]
            layout = np.unique(shown, return_inverse=True, return_counts=True)
            self._layouts[questions, metric] = layout
        return self._layouts[questions, metric]
