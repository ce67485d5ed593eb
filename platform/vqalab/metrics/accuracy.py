"""Each dataset's own rule for one answer's credit, from 0 to 1."""

import math
from collections.abc import Callable, Sequence
from decimal import ROUND_HALF_UP, Decimal
from statistics import mode
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from vqalab.data.text import clean_answer
from vqalab.metrics.normalization import normalize, trim, without_punctuation

_ENOUGH_MATCHES = 3
_RELATIVE_TOLERANCE = 0.05
_LOWEST_SIMILARITY = 0.5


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


def textvqa(prediction: str, references: Sequence[str]) -> float:
    """MMF's and EvalAI's, which always normalises both sides, and splits off a closing 's."""

    def normalized(text: str) -> str:
        return normalize(text.lower().replace(",", "").replace("?", "").replace("'s", " 's"))

    return left_one_out(normalized(prediction), list(map(normalized, references)))


def vizwiz(prediction: str, references: Sequence[str]) -> float:
    """Its authors' evaluator normalises the prediction alone."""
    return left_one_out(normalize(prediction), references)


def exact(prediction: str, references: Sequence[str]) -> float:
    """The commonest reference, but for letter case and a closing full stop."""
    return float(clean_answer(prediction) == mode(map(clean_answer, references)))


def any_exact(prediction: str, references: Sequence[str]) -> float:
    return float(clean_answer(prediction) in map(clean_answer, references))


def relaxed(prediction: str, references: Sequence[str]) -> float:
    """ChartQA's, as Pix2Struct computes it: a number other than 0 may be off by 5%."""
    guess = _number(prediction := prediction.strip())

    def matches(reference: str) -> bool:
        if guess is None or not (target := _number(reference)):
            return prediction.lower() == reference.lower()
        return abs(guess - target) / abs(target) <= _RELATIVE_TOLERANCE

    return float(any(map(matches, references)))


def _number(text: str) -> float | None:
    try:
        return float(text.rstrip("%")) / 100 if text.endswith("%") else float(text)
    except ValueError:
        return None


def anls(prediction: str, references: Sequence[str]) -> float:
    """DocVQA's normalised Levenshtein similarity. Its script takes the lengths before tidying."""

    def similarity(reference: str) -> float:
        tidied = (" ".join(text.lower().split()) for text in (prediction, reference))
        length = max(len(prediction.upper()), len(reference.upper()), 1)
        return 1 - Levenshtein.distance(*tidied) / length

    best = max(map(similarity, references))
    return best if best >= _LOWEST_SIMILARITY else 0.0


Rule = Callable[[str, Sequence[str]], float]


def weighted(
    rule: Rule, prediction: str, references: Sequence[str], weights: Sequence[float] | None
) -> float:
    """Where a table states each answer's credit, the weight of the best that `rule` matches."""
    if not weights or rule in (exact, any_exact):
        return rule(prediction, references)
    return max(w * rule(prediction, [text]) for text, w in zip(references, weights, strict=True))


class Evaluator(NamedTuple):
    official: Rule
    counting: Rule | None
    """Its way of counting matches alone, for texts that are normalised already."""


EVALUATORS = {
    "vqa-2021": Evaluator(credit, left_one_out),
    "vqa-2017": Evaluator(credit_2017, left_one_out),
    "aokvqa": Evaluator(direct_answer, direct_answer),
    "textvqa": Evaluator(textvqa, left_one_out),
    "vizwiz": Evaluator(vizwiz, left_one_out),
    "exact": Evaluator(exact, exact),
    "any": Evaluator(any_exact, any_exact),
    # Normalising would drop the signs and marks that these two read.
    "relaxed": Evaluator(relaxed, None),
    "anls": Evaluator(anls, None),
}


def percentage(credits: Sequence[float]) -> float:
    """The mean on a scale of 100, to two places, with halves rounded up as the evaluator does."""
    mean = Decimal(100 * math.fsum(credits) / len(credits))
    return float(mean.quantize(Decimal("0.01"), ROUND_HALF_UP))
