"""Paired differences between prediction files, over the test images."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from vqalab.metrics.answers import credits_of
from vqalab.metrics.evaluation import Evaluation
from vqalab.report.statistics import Estimate, Sample, estimate_over_images, holm

_ANSWER_METRICS = ("accuracy", "accuracy_normalized", "multiple_choice")
# BLEU and METEOR pool statistics over the corpus, so they are not means of anything.
_MEANS = ("rouge_l", "cider", "spice", "bertscore")


def compare(names: Sequence[str], evaluations: Sequence[Evaluation]) -> list[dict[str, Any]]:
    """Each file against the first. p is Holm-corrected over the files, for each metric."""
    rows = [
        {"file": name, "baseline": names[0], "metric": metric, "over": over, "questions": count}
        | {"difference": gap.mean, "half_width": gap.half_width, "p": gap.p}
        for name, evaluation in zip(names[1:], evaluations[1:], strict=True)
        for metric, over, count, gap in _differences(evaluation, evaluations[0])
    ]
    for metric in {row["metric"] for row in rows}:
        family: list[dict[str, Any]] = [row for row in rows if row["metric"] == metric]
        for row, p in zip(family, holm([row["p"] for row in family]), strict=True):
            row["p"] = p
    return rows


def _differences(own: Evaluation, base: Evaluation) -> Iterator[tuple[str, str, int, Estimate]]:
    for metric in _ANSWER_METRICS:
        if metric in own.metrics and metric in base.metrics:
            ours, theirs = (credits_of(each.questions, metric) for each in (own, base))
            gaps = 100 * (ours["credit"].to_numpy() - theirs["credit"].to_numpy())
            yield metric, "all", len(gaps), _estimate(ours["image"], gaps)
    if own.subsets and base.subsets:
        # Each file's own right answers are another set of questions, and cannot be paired.
        filtered = "common" in own.subsets and own.protocol["explanations"] != "all"
        over = "common" if filtered else "all"
        first, second = own.subsets[over], base.subsets[over]
        for metric in (metric for metric in _MEANS if metric in first.each):
            images = own.questions["image"].take(first.questions)
            gaps = first.each[metric] - second.each[metric]
            yield metric, over, len(gaps), _estimate(images, gaps)


def _estimate(images: pa.ChunkedArray, gaps: np.ndarray) -> Estimate:
    image_of = images.combine_chunks().dictionary_encode().indices.to_numpy()
    counts = np.bincount(image_of)
    return estimate_over_images(
        Sample(0, 0, np.arange(len(counts)), np.bincount(image_of, gaps), counts)
    )
