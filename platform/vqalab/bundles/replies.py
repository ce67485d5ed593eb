"""From a row of predictions to the reply that a user gets."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

Reply = dict[str, Any]

_ALWAYS = ("answer", "confidence", "choice", "notes")
_EXPLAINING = ("explanation", "explained", "objects", "route", "extracted_concept")
_DIGITS = 4


def reply_of(row: Mapping[str, Any], choices: Sequence[str], *, explain: bool) -> Reply:
    names = (*_ALWAYS, *_EXPLAINING) if explain else _ALWAYS
    reply = {name: row[name] for name in names if row.get(name) is not None}
    others = zip(row.get("top_answers", ()), row.get("top_confidences", ()), strict=True)
    reply["alternatives"] = [
        {"answer": answer, "confidence": confidence}
        for answer, confidence in others
        if confidence > 0 and answer != row["answer"]
    ]
    if "perplexities" in row:
        pairs = zip(choices, row["perplexities"], strict=True)
        reply["perplexities"] = [{"choice": text, "perplexity": value} for text, value in pairs]
    return reply | _shown(row) if explain else reply


def _shown(row: Mapping[str, Any]) -> Reply:
    shown: Reply = {}
    if "concepts" in row:
        pairs = zip(row["concepts"], row["concept_probabilities"], strict=True)
        shown["concepts"] = [{"concept": name, "probability": value} for name, value in pairs]
    if row.get("cluster") is not None:
        shown["cluster"] = {"number": row["cluster"], "probability": row["cluster_probability"]}
        shown["cluster"]["answers"] = row["cluster_answers"]
    if "attention" in row:  # images are made square, and so are their grids
        weights = [round(weight, _DIGITS) for weight in row["attention"]]
        side = math.isqrt(len(weights))
        shown["attention"] = [weights[start : start + side] for start in range(0, side**2, side)]
    return shown
