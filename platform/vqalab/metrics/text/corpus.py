"""What every scorer of sentences works on, and what it gives back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np


@dataclass(frozen=True)
class Corpus:
    """Candidates with their questions' references. Many files' candidates can share one corpus."""

    references: Sequence[Sequence[str]]
    """For each question."""
    questions: Sequence[int]
    """For each candidate, as is the next."""
    candidates: Sequence[str]

    def references_of(self, candidate: int) -> Sequence[str]:
        return self.references[self.questions[candidate]]


class Measured(NamedTuple):
    overall: float
    each: Sequence[float] | np.ndarray


class Scorer(Protocol):
    """Does each candidate's own work once, so that any subset of them is then cheap to score."""

    def __call__(self, subset: Sequence[int]) -> dict[str, Measured]:
        """By metric, on a scale of 1. A metric that the subset cannot define is left out."""


def averaging(name: str, values: np.ndarray) -> Scorer:
    def score(subset: Sequence[int]) -> dict[str, Measured]:
        own = values[np.asarray(subset)]
        return {name: Measured(float(own.mean(dtype=np.float64)), own)}

    return score
