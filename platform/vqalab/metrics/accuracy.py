"""Each dataset's own rule for one answer's credit, from 0 to 1."""

import math
from collections.abc import Callable, Sequence
from decimal import ROUND_HALF_UP, Decimal
from typing import NamedTuple

from vqalab.metrics.normalization import normalize, trim, without_punctuation

_ENOUGH_MATCHES = 3


def credit(prediction: str, references: Sequence[str]) -> float:
    """VQA's evaluator since 2021, which normalises only where the references disagree."""
    distinct = set(map(trim, set(references)))
    if len(distinct) > 1:
        return left_one_out(normalize(prediction), list(map(normalize, references)))
    return float(trim(prediction) in distinct)


def credit_2017(prediction: str, references: Sequence[str]) -> float:
    """VQA's earlier evaluator. References lose only punctuation, and only where they disagree."""
    if len(set(references)) > 1:
        references = list(map(without_punctuation, references))
    return left_one_out(normalize(prediction), references)


def left_one_out(prediction: str, references: Sequence[str]) -> float:
    count, matches = len(references), references.count(prediction)
    # Leaving one out of so few would put a full score out of reach.
    if count <= _ENOUGH_MATCHES:
        return matches / count
    # Leaving out a matching reference leaves one match fewer; leaving out another leaves all.
    total = matches * min(matches - 1, _ENOUGH_MATCHES)
    total += (count - matches) * min(matches, _ENOUGH_MATCHES)
    return total / (_ENOUGH_MATCHES * count)


def direct_answer(prediction: str, references: Sequence[str]) -> float:
    """A-OKVQA's, which leaves nothing out and normalises nothing, not even case."""
    return min(1.0, references.count(prediction) / _ENOUGH_MATCHES)


class Evaluator(NamedTuple):
    official: Callable[[str, Sequence[str]], float]
    counting: Callable[[str, Sequence[str]], float]
    """Its way of counting matches alone, for texts that are normalised already."""


EVALUATORS = {
    "vqa-2021": Evaluator(credit, left_one_out),
    "vqa-2017": Evaluator(credit_2017, left_one_out),
    "aokvqa": Evaluator(direct_answer, direct_answer),
}


def percentage(credits: Sequence[float]) -> float:
    """The mean on a scale of 100, to two places, with halves rounded up as the evaluator does."""
    mean = Decimal(100 * math.fsum(credits) / len(credits))
    return float(mean.quantize(Decimal("0.01"), ROUND_HALF_UP))
