"""Models' distributions over answers, and the one way of combining them, saved or served."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

ALTERNATIVES = 5
DISTRIBUTIONS = "log-probabilities.npy"
# Stands for log 0 in a product, so that where no answer suits all members, those with the fewest
# objections still compete.
_RULED_OUT = -1e5


@dataclass(frozen=True)
class AnswerDistribution:
    answers: tuple[str, ...]
    log_probabilities: np.ndarray
    """[questions, answers]; −∞ where a model rules an answer out."""

    @classmethod
    def of_rows(cls, rows: Sequence[Mapping[str, Any]]) -> "AnswerDistribution":
        """For a model that only lists its best answers. One without confidences is sure."""
        listed = [
            dict(zip(row["top_answers"], row["top_confidences"], strict=True))
            if "top_answers" in row
            else {row["answer"]: row.get("confidence", 1.0)}
            for row in rows
        ]
        answers = sorted({answer for own in listed for answer in own})
        with np.errstate(divide="ignore"):
            values = np.log([[own.get(answer, 0.0) for answer in answers] for own in listed])
        return cls(tuple(answers), values)

    def ranked(self) -> list[dict[str, Any]]:
        """Each question's row of predictions. A tie goes to the answer that sorts first."""
        order = np.argsort(-self.log_probabilities, axis=1, kind="stable")[:, :ALTERNATIVES]
        confidences = np.exp(np.take_along_axis(self.log_probabilities, order, 1))
        rows = []
        for numbers, values in zip(order.tolist(), confidences.tolist(), strict=True):
            count = max(sum(value > 0 for value in values), 1)
            answers = [self.answers[number] for number in numbers[:count]]
            best = {"answer": answers[0], "confidence": values[0]}
            rows.append(best | {"top_answers": answers, "top_confidences": values[:count]})
        return rows

    def probabilities_of(self, answers: Sequence[str]) -> np.ndarray:
        """Of one answer for each question."""
        number_of = {answer: number for number, answer in enumerate(self.answers)}
        numbers = np.array([number_of.get(answer, -1) for answer in answers])
        values = self.log_probabilities[np.arange(len(numbers)), numbers].astype(np.float64)
        return np.where(numbers >= 0, np.exp(values), 0.0)


def combined(
    members: Sequence[AnswerDistribution], weights: Sequence[float] | None
) -> AnswerDistribution:
    """The weighted mean of the probabilities; without `weights`, their normalised product.

    An answer outside a member's vocabulary has no probability there.
    """
    answers, places = _union(tuple(member.answers for member in members))
    aligned = np.full((len(members), len(members[0].log_probabilities), len(answers)), -np.inf)
    for own, member, columns in zip(aligned, members, places, strict=True):
        own[:, columns] = member.log_probabilities
    if weights is None:
        scores = np.maximum(aligned, _RULED_OUT).sum(0)
        shares = np.exp(scores - scores.max(1, keepdims=True))
        shares /= shares.sum(1, keepdims=True)
    else:
        shares = np.tensordot(weights, np.exp(aligned), 1)
    with np.errstate(divide="ignore"):
        return AnswerDistribution(answers, np.log(shares))


@lru_cache(maxsize=16)
def _union(vocabularies: tuple[tuple[str, ...], ...]) -> tuple[tuple[str, ...], list[np.ndarray]]:
    answers = tuple(sorted({answer for own in vocabularies for answer in own}))
    number_of = {answer: number for number, answer in enumerate(answers)}
    return answers, [np.array([number_of[answer] for answer in own]) for own in vocabularies]
