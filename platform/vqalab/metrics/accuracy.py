"""Compute one answer's credit, from 0 to 1, exactly as each dataset's evaluator does."""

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
_MIN_SIMILARITY = 0.5


def credit(prediction: str, references: Sequence[str]) -> float:
    """Score as VQA's evaluator has since 2021, normalising only if the references disagree."""
    distinct = set(map(trim, set(references)))
    if len(distinct) > 1:
        return leave_one_out(normalize(prediction), list(map(normalize, references)))
    return float(trim(prediction) in distinct)


def credit_2017(prediction: str, references: Sequence[str]) -> float:
    """Score as VQA's earlier evaluator, where references lose punctuation only if they disagree."""
    if len(set(references)) > 1:
        references = list(map(without_punctuation, references))
    return leave_one_out(normalize(prediction), references)


def leave_one_out(prediction: str, references: Sequence[str]) -> float:
    """Return min(1, matches / 3), averaged over every way of leaving one reference out."""
    count, matches = len(references), references.count(prediction)
    # Leaving one out of so few would put a full score out of reach.
    if count <= _ENOUGH_MATCHES:
        return matches / count
    # Leaving out a matching reference leaves one match fewer; leaving out another leaves all.
    total = matches * min(matches - 1, _ENOUGH_MATCHES)
    total += (count - matches) * min(matches, _ENOUGH_MATCHES)
    return total / (_ENOUGH_MATCHES * count)


def direct_answer(prediction: str, references: Sequence[str]) -> float:
    """Score as A-OKVQA does, which leaves nothing out and normalises nothing, not even case."""
    return min(1.0, references.count(prediction) / _ENOUGH_MATCHES)


def textvqa(prediction: str, references: Sequence[str]) -> float:
    """Score as MMF and EvalAI do, which always normalise both sides and split off a closing 's."""

    def prepare(text: str) -> str:
        return normalize(text.lower().replace(",", "").replace("?", "").replace("'s", " 's"))

    return leave_one_out(prepare(prediction), list(map(prepare, references)))


def vizwiz(prediction: str, references: Sequence[str]) -> float:
    """Score as VizWiz's evaluator does, which normalises the prediction alone."""
    return leave_one_out(normalize(prediction), references)


def exact(prediction: str, references: Sequence[str]) -> float:
    """Give credit for the commonest reference, ignoring case and a closing full stop."""
    return float(clean_answer(prediction) == mode(map(clean_answer, references)))


def any_exact(prediction: str, references: Sequence[str]) -> float:
    """Give credit for any reference, ignoring case and a closing full stop."""
    return float(clean_answer(prediction) in map(clean_answer, references))


def relaxed(prediction: str, references: Sequence[str]) -> float:
    """Score as Pix2Struct does on ChartQA, where a number other than 0 may be off by 5%."""
    prediction = prediction.strip()
    guess = _parse_number(prediction)

    def matches(reference: str) -> bool:
        if guess is None or not (target := _parse_number(reference)):
            return prediction.lower() == reference.lower()
        return abs(guess - target) / abs(target) <= _RELATIVE_TOLERANCE

    return float(any(map(matches, references)))


def _parse_number(text: str) -> float | None:
    try:
        return float(text.rstrip("%")) / 100 if text.endswith("%") else float(text)
    except ValueError:
        return None


def anls(prediction: str, references: Sequence[str]) -> float:
    """Return DocVQA's normalised Levenshtein similarity, whose lengths are taken before tidying."""

    def similarity(reference: str) -> float:
        tidied = (" ".join(text.lower().split()) for text in (prediction, reference))
        length = max(len(prediction.upper()), len(reference.upper()), 1)
        return 1 - Levenshtein.distance(*tidied) / length

    best = max(map(similarity, references))
    return best if best >= _MIN_SIMILARITY else 0.0


CreditRule = Callable[[str, Sequence[str]], float]


def weighted(
    rule: CreditRule, prediction: str, references: Sequence[str], weights: Sequence[float] | None
) -> float:
    """Apply `rule`. If the references have weights, return the best weight that it matches."""
    if not weights or rule in (exact, any_exact):
        return rule(prediction, references)
    return max(w * rule(prediction, [text]) for text, w in zip(references, weights, strict=True))


class Evaluator(NamedTuple):
    """An evaluator's rules for `accuracy` and for `accuracy_normalized`."""

    official: CreditRule
    counting: CreditRule | None
    """Its way of counting matches alone, for texts that are normalised already."""


EVALUATORS = {
    "vqa-2021": Evaluator(credit, leave_one_out),
    "vqa-2017": Evaluator(credit_2017, leave_one_out),
    "aokvqa": Evaluator(direct_answer, direct_answer),
    "textvqa": Evaluator(textvqa, leave_one_out),
    "vizwiz": Evaluator(vizwiz, leave_one_out),
    "exact": Evaluator(exact, exact),
    "any": Evaluator(any_exact, any_exact),
    # Normalising would drop the signs and marks that these two read.
    "relaxed": Evaluator(relaxed, None),
    "anls": Evaluator(anls, None),
}


def percentage(credits: Sequence[float]) -> float:
    """Return the mean as a percentage to two places, rounding halves up as VQA's evaluator does."""
    mean = Decimal(100 * math.fsum(credits) / len(credits))
    return float(mean.quantize(Decimal("0.01"), ROUND_HALF_UP))
