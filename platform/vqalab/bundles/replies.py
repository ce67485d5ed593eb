"""Turns a row of predictions into the reply that a user gets."""

import math
from collections.abc import Mapping
from typing import Any

from vqalab.models.predictor import Query

Reply = dict[str, Any]
"""A model's answer to one question, as JSON. docs/serving.md lists its keys."""

_ANSWER_KEYS = ("answer", "confidence", "choice", "notes", "unknown_words")
_EXPLAIN_KEYS = ("explanation", "explained", "objects", "route", "extracted_concept")
_ATTENTION_DIGITS = 4


def build_reply(row: Mapping[str, Any], query: Query) -> Reply:
    """Return the reply to `query`, given the row that a predictor made for it."""
    keys = _ANSWER_KEYS + _EXPLAIN_KEYS if query.explain else _ANSWER_KEYS
    reply = {key: row[key] for key in keys if row.get(key) is not None}
    ranked = zip(row.get("top_answers", ()), row.get("top_confidences", ()), strict=True)
    reply["alternatives"] = [
        {"answer": answer, "confidence": confidence}
        for answer, confidence in ranked
        if confidence > 0 and answer != row["answer"]
    ]
    if "perplexities" in row:
        pairs = zip(query.choices, row["perplexities"], strict=True)
        reply["perplexities"] = [{"choice": text, "perplexity": value} for text, value in pairs]
    if not query.explain:
        return reply
    if "concepts" in row:
        pairs = zip(row["concepts"], row["concept_probabilities"], strict=True)
        reply["concepts"] = [{"concept": name, "probability": value} for name, value in pairs]
    if row.get("cluster") is not None:
        reply["cluster"] = {"number": row["cluster"], "probability": row["cluster_probability"]}
        reply["cluster"]["answers"] = row["cluster_answers"]
    if "attention" in row:
        # Images are resized to a square, so [side * side] weights become [side, side].
        weights = [round(weight, _ATTENTION_DIGITS) for weight in row["attention"]]
        side = math.isqrt(len(weights))
        reply["attention"] = [weights[start : start + side] for start in range(0, side**2, side)]
    return reply
