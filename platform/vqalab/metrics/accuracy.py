"""VQA accuracy."""

import math
from collections.abc import Sequence
from decimal import ROUND_HALF_UP, Decimal

from vqalab.metrics.normalization import normalize, trim

EVALUATOR = "vqa-2021"
_ENOUGH_MATCHES = 3


def credit(prediction: str, references: Sequence[str]) -> float:
    """One question's score, from 0 to 1. Only references that disagree are normalised."""
    trimmed = [trim(reference) for reference in references]
    if len(set(trimmed)) > 1:
        return normalized_credit(prediction, trimmed)
    return float(trim(prediction) == trimmed[0])


def normalized_credit(prediction: str, references: Sequence[str]) -> float:
    """Like `credit`, but the prediction and the references are always normalised."""
    count = len(references)
    matches = list(map(normalize, references)).count(normalize(prediction))
    # Leaving one out of so few would put a full score out of reach.
    if count <= _ENOUGH_MATCHES:
        return matches / count
    # Leaving out a matching reference leaves one match fewer; leaving out another leaves all.
    total = matches * min(matches - 1, _ENOUGH_MATCHES)
    total += (count - matches) * min(matches, _ENOUGH_MATCHES)
    return total / (_ENOUGH_MATCHES * count)


def percentage(credits: Sequence[float]) -> float:
    """The mean on a scale of 100, to two places, with halves rounded up as the evaluator does."""
    mean = Decimal(100 * math.fsum(credits) / len(credits))
    return float(mean.quantize(Decimal("0.01"), ROUND_HALF_UP))
