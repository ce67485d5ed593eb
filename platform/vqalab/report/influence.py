"""The influence of each test question on a run's explanation scores.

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
_Columns = dict[str, np.ndarray]
"""By metric, an array with a value for each question."""


def question_influences(
    scores: pa.Table, values: Mapping[str, float], protocol: Mapping[str, str]
) -> _Columns:
    """Return each question's share of each score's error. A metric's shares add up to zero.

    `scores` has a row for each question, and `values` holds the run's unrounded scores.
    """
    task = task_credits(scores, protocol["right_by"]) if "right_by" in protocol else None
    is_counted = np.ones(scores.num_rows, bool)
    if task is not None and (subset := protocol["explanations"]) != "all":
        is_counted = task["is_majority" if subset == "majority" else "credit"].to_numpy() > 0
    columns = {
        name: np.where(is_counted, scores[name].to_numpy(), np.nan)
        for name in ORDER
        if name in values and name in scores.column_names
    }
    shares = {name: _influence_on_mean(column) for name, column in columns.items()}
    if "meteor" in columns:  # METEOR is pooled over the questions, and smaller than their mean
        shares["meteor"] *= values["meteor"] / (np.nanmean(columns["meteor"]) or 1)
    if "bleu4" in columns:
        shares |= _influence_on_bleu(columns, values)
    if "answer_bertscore" in values:
        shares["answer_bertscore"] = _influence_on_mean(scores["answer_bertscore"].to_numpy())
    if "s_e" in values:
        shares["s_e"] = _influence_on_s_e(shares, values)
    if task is not None and "s_t" in values:
        shares["s_t"] = _influence_on_mean(100 * task["credit"].to_numpy())
    if "s_o" in values:
        shares["s_o"] = (values["s_t"] * shares["s_e"] + values["s_e"] * shares["s_t"]) / 100
    return shares


def _influence_on_mean(values: np.ndarray) -> np.ndarray:
    """Return each value's influence on their mean. NaN marks a question that does not count."""
    return np.nan_to_num(values - np.nanmean(values)) / np.isfinite(values).sum()


def _influence_on_bleu(columns: _Columns, values: Mapping[str, float]) -> _Columns:
    """Return the influences on BLEU, a geometric mean of precisions pooled over the questions.

    A sentence's own BLEU is mostly 0, and a poor guide to its influence, but its n-gram precisions
    can be recovered from it.
    """
    shares, relative, lower = {}, [], np.ones(len(columns["bleu1"]))
    for order, name in enumerate(_BLEU, 1):
        product = (columns[name] / 100) ** order  # this multiplies the precisions so far
        precision = np.divide(product, lower, out=0 * product, where=lower > 0)
        relative.append(_influence_on_mean(precision) / (np.nanmean(precision) or 1))
        shares[name], lower = values[name] * np.mean(relative, axis=0), product
    return shares


def _influence_on_s_e(shares: _Columns, values: Mapping[str, float]) -> np.ndarray:
    """Use that 1/S_E is half the mean of 1/x over the n-gram scores, plus half of 1/BERTScore."""
    if not values["s_e"]:
        return 0 * shares["bertscore"]
    weights = dict.fromkeys(NGRAM_PARTS, 0.5 / len(NGRAM_PARTS)) | {"bertscore": 0.5}
    terms = [w * (values["s_e"] / values[name]) ** 2 * shares[name] for name, w in weights.items()]
    return np.sum(terms, axis=0)
