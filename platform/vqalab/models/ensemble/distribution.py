"""Models' distributions over answers, and the one way of combining them, saved or served."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

ALTERNATIVES = 5
"""How many of a question's best answers its prediction lists."""
DISTRIBUTIONS = "log-probabilities.npy"
# This stands for log 0 in a product, so that where no answer suits all members, those with the
# fewest objections still compete.
_RULED_OUT = -1e5


@dataclass(frozen=True)
class AnswerDistribution:
    """One model's probabilities of its answers, for a batch of questions."""

    answers: tuple[str, ...]
    log_probabilities: np.ndarray
    """An array [questions, answers], which is −∞ where the model rules an answer out."""

    @classmethod
    def of_rows(cls, rows: Sequence[Mapping[str, Any]]) -> "AnswerDistribution":
        """Return the distribution of a model whose predictions list only its best answers.

        An answer without a confidence has probability 1.
        """
        listed = [
            dict(zip(row["top_answers"], row["top_confidences"], strict=True))
            if "top_answers" in row
            else {row["answer"]: row.get("confidence", 1.0)}
            for row in rows
        ]
        answers = sorted({answer for row in listed for answer in row})
        with np.errstate(divide="ignore"):
            values = np.log([[row.get(answer, 0.0) for answer in answers] for row in listed])
        return cls(tuple(answers), values)

    def ranked(self) -> list[dict[str, Any]]:
        """Return each question's row of predictions. A tie goes to the earlier answer."""
        order = np.argsort(-self.log_probabilities, axis=1, kind="stable")[:, :ALTERNATIVES]
        confidences = np.exp(np.take_along_axis(self.log_probabilities, order, 1))
        rows = []
        for indices, values in zip(order.tolist(), confidences.tolist(), strict=True):
            count = max(sum(value > 0 for value in values), 1)
            answers = [self.answers[index] for index in indices[:count]]
            best = {"answer": answers[0], "confidence": values[0]}
            rows.append(best | {"top_answers": answers, "top_confidences": values[:count]})
        return rows

    def probabilities_of(self, answers: Sequence[str]) -> np.ndarray:
        """Return the probability of one given answer for each question."""
        index_of = {answer: index for index, answer in enumerate(self.answers)}
        indices = np.array([index_of.get(answer, -1) for answer in answers])
        values = self.log_probabilities[np.arange(len(indices)), indices].astype(np.float64)
        return np.where(indices >= 0, np.exp(values), 0.0)


def combined(
    members: Sequence[AnswerDistribution], weights: Sequence[float] | None
) -> AnswerDistribution:
    """Return the members' weighted mean, or without `weights` their normalised product.

    An answer outside a member's vocabulary has no probability there.
    """
    answers, positions = _union(tuple(member.answers for member in members))
    aligned = np.full((len(members), len(members[0].log_probabilities), len(answers)), -np.inf)
    for layer, member, columns in zip(aligned, members, positions, strict=True):
        layer[:, columns] = member.log_probabilities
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
    """Return all answers in sorted order, and where each vocabulary's answers lie among them."""
    answers = tuple(sorted(set().union(*vocabularies)))
    index_of = {answer: index for index, answer in enumerate(answers)}
    return answers, [np.array([index_of[answer] for answer in names]) for names in vocabularies]
