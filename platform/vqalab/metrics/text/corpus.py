"""Define what every scorer of sentences works on, and what it gives back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np


@dataclass(frozen=True)
class Corpus:
    """Candidates with their questions' references. Many files' candidates can share one corpus."""

    references: Sequence[Sequence[str]]
    """The reference sentences of each question."""
    questions: Sequence[int]
    """The index of each candidate's question."""
    candidates: Sequence[str]
    """The generated sentences."""

    def references_of(self, candidate: int) -> Sequence[str]:
        return self.references[self.questions[candidate]]


class TextScore(NamedTuple):
    """One metric's value over a set of candidates, and its value for each of them."""

    overall: float
    each: Sequence[float] | np.ndarray


class SubsetScorer(Protocol):
    """A scorer that has done each candidate's work once, so that any subset is cheap to score."""

    def __call__(self, subset: Sequence[int]) -> dict[str, TextScore]:
        """Score the candidates at these indices, on a scale of 1, without any undefined metric."""


def mean_scorer(name: str, values: np.ndarray) -> SubsetScorer:
    """Return the scorer of a metric that is the mean of its candidates' `values`."""

    def score(subset: Sequence[int]) -> dict[str, TextScore]:
        selected = values[np.asarray(subset)]
        return {name: TextScore(float(selected.mean(dtype=np.float64)), selected)}

    return score
