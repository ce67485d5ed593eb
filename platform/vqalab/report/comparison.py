"""Paired differences between prediction files, over the test images."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from vqalab.metrics.answers import credits_of
from vqalab.metrics.evaluation import Evaluation
from vqalab.metrics.statistics import Estimate, Sample, estimate_over_images, holm

_ANSWER_METRICS = ("accuracy", "accuracy_normalized", "multiple_choice")
# BLEU and METEOR pool statistics over the corpus, so they are not means over the questions.
_MEAN_TEXT_METRICS = ("rouge_l", "cider", "spice", "bertscore")


def compare(names: Sequence[str], evaluations: Sequence[Evaluation]) -> list[dict[str, Any]]:
    """Compare each file with the first. Each metric's p is Holm-corrected over the files."""
    rows: list[dict[str, Any]] = [
        {"file": name, "baseline": names[0], "metric": metric, "over": subset, "questions": count}
        | {"difference": gap.mean, "half_width": gap.half_width, "p": gap.p}
        for name, evaluation in zip(names[1:], evaluations[1:], strict=True)
        for metric, subset, count, gap in _differences(evaluation, evaluations[0])
    ]
    for metric in {row["metric"] for row in rows}:
        compared = [row for row in rows if row["metric"] == metric]
        for row, p in zip(compared, holm([row["p"] for row in compared]), strict=True):
            row["p"] = p
    return rows


def _differences(file: Evaluation, base: Evaluation) -> Iterator[tuple[str, str, int, Estimate]]:
    """Yield each metric with the subset that it is over, that subset's size and the difference."""
    for metric in _ANSWER_METRICS:
        if metric in file.metrics and metric in base.metrics:
            ours, theirs = credits_of(file.questions, metric), credits_of(base.questions, metric)
            gaps = 100 * (ours["credit"].to_numpy() - theirs["credit"].to_numpy())
            yield metric, "all", len(gaps), _estimate_gap(ours["image"], gaps)
    if file.subsets and base.subsets:
        # The questions that each file answers rightly differ, so only the common ones are paired.
        is_filtered = "common" in file.subsets and file.protocol["explanations"] != "all"
        subset = "common" if is_filtered else "all"
        first, second = file.subsets[subset], base.subsets[subset]
        for metric in _MEAN_TEXT_METRICS:
            if metric in first.each:
                images = file.questions["image"].take(first.questions)
                gaps = first.each[metric] - second.each[metric]
                yield metric, subset, len(gaps), _estimate_gap(images, gaps)


def _estimate_gap(images: pa.ChunkedArray, gaps: np.ndarray) -> Estimate:
    image_of = images.combine_chunks().dictionary_encode().indices.to_numpy()
    totals, counts = np.bincount(image_of, gaps), np.bincount(image_of)
    return estimate_over_images(Sample(0, 0, np.arange(len(counts)), totals, counts))
