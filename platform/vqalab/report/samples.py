"""Each run's saved scores, summed by test image for the statistics."""

import numpy as np
import pyarrow as pa

from vqalab.metrics.answers import METRICS, credits_of
from vqalab.metrics.scoring import unrounded_metrics
from vqalab.report.influence import pulls_of
from vqalab.report.statistics import Sample
from vqalab.store.ledger import Ledger
from vqalab.store.stage import Stage

_Layout = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The distinct images, each question's place among them, and each one's count of questions."""


class SampleReader:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._image_numbers: dict[str, int] = {}
        self._layouts: dict[tuple[str, str], _Layout] = {}

    def samples(self, score: Stage, seed: int, split_seed: int | None) -> dict[str, Sample]:
        """Of one run, by metric."""
        artefact, questions = self._ledger.artefact(score), score.arguments["labels"].key
        scores, facts, samples = artefact.table("scores"), artefact.facts, {}
        split = (split_seed, questions)
        for metric in facts["metrics"].keys() & METRICS:
            credits = credits_of(scores, metric)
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
