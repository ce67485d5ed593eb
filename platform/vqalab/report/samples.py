"""Reading each run's saved scores, summed by test image for the statistics."""

from functools import lru_cache

import numpy as np
import pyarrow as pa

from vqalab.data.parts import TEST, Rows
from vqalab.data.slices import Slices, slices_of
from vqalab.metrics.answers import METRICS, credits_of
from vqalab.metrics.scoring import unrounded_metrics
from vqalab.report.influence import question_influences
from vqalab.report.statistics import Sample
from vqalab.study.records import CellRecord, ScoreRecord

_ImageGroups = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The distinct images, each question's index among them, and each image's count of questions."""


def slice_metric(column: str, value: str) -> str:
    """Return the metric's name for accuracy on the questions with `value` in `column`."""
    return f"accuracy[{column}={value}]"


def is_slice(metric: str) -> bool:
    return metric.startswith("accuracy[")


def slices_in(part: ScoreRecord) -> Slices:
    """Return a test part's slices. Others get none, as a mix's validation is no one dataset's."""
    if part.part_name != TEST or not part.dataset.settings.slices:
        return {}
    return _read_slices(part.dataset.split.test.select("slices"), part.dataset.settings.slices)


@lru_cache(maxsize=16)
def _read_slices(rows: Rows, columns: tuple[str, ...]) -> Slices:
    return slices_of(rows.read(), columns)


class SampleReader:
    """Reads runs' scores, and gives an image the same number in all of them."""

    def __init__(self) -> None:
        self._image_numbers: dict[str, int] = {}
        self._groups: dict[tuple[str, str], _ImageGroups] = {}

    def read(self, cell: CellRecord, part: ScoreRecord) -> dict[str, Sample]:
        """Return a sample for each metric that the cell has on this part."""
        scores, facts, labels = part.score.table("scores"), part.score.facts, part.labels.key
        credits_by_metric = {m: credits_of(scores, m) for m in facts["metrics"].keys() & METRICS}
        for column, by_value in slices_in(part).items():
            for value, rows in by_value.items():
                if (credits := credits_of(scores.take(rows), "accuracy")).num_rows:
                    credits_by_metric[slice_metric(column, value)] = credits
        samples, split = {}, (cell.split_seed, labels)
        for metric, credits in credits_by_metric.items():
            images, image_of, counts = self._group_by_image(labels, metric, credits)
            totals = np.bincount(image_of, 100 * credits["credit"].to_numpy())
            samples[metric] = Sample(split, cell.seed, images, totals, counts)
        if facts["metrics"].keys() - METRICS:
            values = unrounded_metrics(part.score)
            images, image_of, counts = self._group_by_image(labels, "explanations", scores)
            for metric, influence in question_influences(scores, values, facts["protocol"]).items():
                # These stand-in credits have the score as their mean, and vary as it would.
                totals = np.bincount(image_of, values[metric] + len(influence) * influence)
                samples[metric] = Sample(split, cell.seed, images, totals, counts)
        return samples

    def _group_by_image(self, labels: str, metric: str, questions: pa.Table) -> _ImageGroups:
        if (labels, metric) not in self._groups:
            known = self._image_numbers
            images = [known.setdefault(name, len(known)) for name in questions["image"].to_pylist()]
            groups = np.unique(images, return_inverse=True, return_counts=True)
            self._groups[labels, metric] = groups
        return self._groups[labels, metric]
