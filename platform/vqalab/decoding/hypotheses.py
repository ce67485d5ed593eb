"""The partial outputs that the decoder extends, and the rules by which they finish."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from vqalab.decoding.settings import Decoding


class DecodedSequence(NamedTuple):
    """A finished output."""

    tokens: tuple[int, ...]
    """The end token is left out."""
    log_probability: float
    """This is the model's own, before any temperature or truncation."""
    ended: bool
    """This is false if the output was cut off at `max_tokens`."""


@dataclass(slots=True)
class Hypothesis:
    """The tokens that one output has so far, and their total log-probability."""

    row: int
    """This row of the model's latest logits predicts the next token."""
    tokens: tuple[int, ...] = ()
    log_probability: float = 0.0


@dataclass(slots=True)
class DecodingState:
    """The progress of one setting on one prompt. It is over when no hypothesis is left."""

    setting: Decoding
    seed: int
    hypotheses: list[Hypothesis]
    end_tokens: Collection[int]
    finished: list[Hypothesis] = field(default_factory=list)
    """The best output comes first."""

    @property
    def num_candidates(self) -> int:
        """How many continuations leave a full beam, even if every hypothesis can end."""
        return (1 + len(self.end_tokens)) * self.setting.beams

    def extend(self, token: int, log_probability: float) -> None:
        """Take a step of greedy search or sampling, which follow a single hypothesis."""
        (hypothesis,) = self.hypotheses
        hypothesis.tokens += (token,)
        hypothesis.log_probability += log_probability
        if self._stops(hypothesis):
            self.hypotheses, self.finished = [], [hypothesis]

    def extend_beams(self, tokens: np.ndarray, log_probabilities: np.ndarray) -> None:
        """Take a step of beam search, by the rules of transformers.

        Both arguments are [hypotheses, candidates], and hold each one's likeliest next tokens.
        """
        beams = self.setting.beams
        so_far = np.array([parent.log_probability for parent in self.hypotheses], np.float32)
        totals = (log_probabilities + so_far[:, None]).ravel()
        running: list[Hypothesis] = []
        for rank, index in enumerate(np.argsort(-totals, kind="stable")[: self.num_candidates]):
            parent, token = self.hypotheses[index // tokens.shape[1]], int(tokens.flat[index])
            child = Hypothesis(parent.row, (*parent.tokens, token), float(totals[index]))
            if not self._stops(child):
                running.append(child)
            elif rank < beams:
                self.finished.append(child)
        self.finished = sorted(self.finished, key=self._score, reverse=True)[:beams]
        is_full = len(self.finished) == beams
        if running and is_full and self._score(running[0]) <= self._score(self.finished[-1]):
            running = []
        self.hypotheses = running[:beams]

    def outputs(self) -> list[DecodedSequence]:
        """Return the finished outputs, with the best first."""
        return [self._output(hypothesis) for hypothesis in self.finished]

    def _output(self, hypothesis: Hypothesis) -> DecodedSequence:
        tokens, ended = hypothesis.tokens, hypothesis.tokens[-1] in self.end_tokens
        return DecodedSequence(tokens[:-1] if ended else tokens, hypothesis.log_probability, ended)

    def _score(self, hypothesis: Hypothesis) -> float:
        return hypothesis.log_probability / len(hypothesis.tokens) ** self.setting.length_penalty

    def _stops(self, hypothesis: Hypothesis) -> bool:
        tokens = hypothesis.tokens
        return tokens[-1] in self.end_tokens or len(tokens) == self.setting.max_tokens
