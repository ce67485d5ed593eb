"""How far each test question pulls a run's explanation scores.

These scores are no plain means over the test set: each run has its own rightly answered questions,
and S_E combines several means. The delta method makes them sums over the questions all the same,
so that their intervals and differences count the test images as accuracy's do.
"""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from vqalab.metrics.answers import task_credits
from vqalab.metrics.explanations import NGRAM_PARTS, ORDER

_BLEU = ("bleu1", "bleu2", "bleu3", "bleu4")


def pulls_of(
    scores: pa.Table, values: Mapping[str, float], protocol: Mapping[str, str]
) -> dict[str, np.ndarray]:
    """By metric, each question's share of the score's error; they add up to zero.

    `scores` has each question's own values, and `values` the run's unrounded scores.
    """
    task = task_credits(scores, protocol["right_by"]) if "right_by" in protocol else None
    counts = np.ones(scores.num_rows, bool)
    if task is not None and (subset := protocol["explanations"]) != "all":
        counts = task["is_majority" if subset == "majority" else "credit"].to_numpy() > 0
    each = {
        name: np.where(counts, scores[name].to_numpy(), np.nan)
        for name in ORDER
        if name in values and name in scores.column_names
    }
    pulls = {name: _pulls_on_mean(column) for name, column in each.items()}
    if "meteor" in each:  # pooled over the questions, it is smaller than their mean
        pulls["meteor"] *= values["meteor"] / (np.nanmean(each["meteor"]) or 1)
    if "bleu4" in each:
        pulls |= _pulls_on_bleu(each, values)
    if "answer_bertscore" in values:
        pulls["answer_bertscore"] = _pulls_on_mean(scores["answer_bertscore"].to_numpy())
    if "s_e" in values:
        pulls["s_e"] = _pulls_on_s_e(pulls, values)
    if task is not None and "s_t" in values:
        pulls["s_t"] = _pulls_on_mean(100 * task["credit"].to_numpy())
    if "s_o" in values:
        pulls["s_o"] = (values["s_t"] * pulls["s_e"] + values["s_e"] * pulls["s_t"]) / 100
    return pulls


def _pulls_on_mean(values: np.ndarray) -> np.ndarray:
    """A question that does not count is NaN."""
    return np.nan_to_num(values - np.nanmean(values)) / np.isfinite(values).sum()


def _pulls_on_bleu(
    each: Mapping[str, np.ndarray], values: Mapping[str, float]
) -> dict[str, np.ndarray]:
    """BLEU is a geometric mean of precisions that are pooled over the questions.

    A sentence's own BLEU is mostly 0, and a poor guide to its pull; but it gives its precisions.
    """
    pulls, relative, lower = {}, [], np.ones(len(each["bleu1"]))
    for order, name in enumerate(_BLEU, 1):
        product = (each[name] / 100) ** order
        precision = np.divide(product, lower, out=0 * product, where=lower > 0)
        relative.append(_pulls_on_mean(precision) / (np.nanmean(precision) or 1))
        pulls[name], lower = values[name] * np.mean(relative, axis=0), product
    return pulls


def _pulls_on_s_e(pulls: Mapping[str, np.ndarray], values: Mapping[str, float]) -> np.ndarray:
    """1/S_E is half the mean of 1/x over the n-gram scores, plus half of 1/BERTScore."""
    if not values["s_e"]:
        return 0 * pulls["bertscore"]
    weights = dict.fromkeys(NGRAM_PARTS, 0.5 / len(NGRAM_PARTS)) | {"bertscore": 0.5}
    terms = [w * (values["s_e"] / values[name]) ** 2 * pulls[name] for name, w in weights.items()]
    return np.sum(terms, axis=0)
