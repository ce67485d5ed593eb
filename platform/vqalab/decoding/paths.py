"""The sequences that the decoder follows: single paths, and beams."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from vqalab.decoding.settings import Decoding


class Decoded(NamedTuple):
    tokens: tuple[int, ...]
    """Without the end token."""
    log_probability: float
    """Under the model itself, before any temperature or truncation."""
    ended: bool
    """False if it was cut off at `max_tokens`."""


@dataclass(slots=True)
class Path:
    row: int
    """The row of the model's last step that predicts its next token."""
    tokens: tuple[int, ...] = ()
    log_probability: float = 0.0

    def extended(self, token: int, log_probability: float) -> "Path":
        return Path(self.row, (*self.tokens, token), log_probability)


@dataclass(slots=True)
class Search:
    """One setting on one question. It is over when it has no paths."""

    setting: Decoding
    seed: int
    paths: list[Path]
    ends: Collection[int]
    finished: list[tuple[float, Decoded]] = field(default_factory=list)
    """With their scores, the best first."""

    @property
    def candidates_wanted(self) -> int:
        """So many that a full beam is left even if every path can end."""
        return (1 + len(self.ends)) * self.setting.beams

    def take(self, token: int, log_probability: float) -> None:
        (path,) = self.paths
        path = path.extended(token, path.log_probability + log_probability)
        if self._stops(path):
            self.paths, self.finished = [], [(0.0, self._decoded(path))]
        else:
            self.paths = [path]

    def take_best(self, tokens: np.ndarray, log_probabilities: np.ndarray) -> None:
        """A step of beam search, from each path's best tokens, by transformers' rules."""
        beams, length = self.setting.beams, len(self.paths[0].tokens) + 1
        penalty = length**self.setting.length_penalty
        so_far = np.array([path.log_probability for path in self.paths], np.float32)
        totals = (log_probabilities + so_far[:, None]).ravel()
        running: list[Path] = []
        for rank, place in enumerate(np.argsort(-totals, kind="stable")[: self.candidates_wanted]):
            beam, column = divmod(int(place), tokens.shape[1])
            path = self.paths[beam].extended(int(tokens[beam, column]), float(totals[place]))
            if not self._stops(path):
                running.append(path)
            elif rank < beams:
                self.finished.append((path.log_probability / penalty, self._decoded(path)))
        self.finished = sorted(self.finished, key=lambda scored: -scored[0])[:beams]
        is_full = len(self.finished) == beams
        if running and is_full and running[0].log_probability / penalty <= self.finished[-1][0]:
            running = []
        self.paths = running[:beams]

    @property
    def results(self) -> Sequence[Decoded]:
        return [decoded for _, decoded in self.finished]

    def _stops(self, path: Path) -> bool:
        return path.tokens[-1] in self.ends or len(path.tokens) == self.setting.max_tokens

    def _decoded(self, path: Path) -> Decoded:
        ended = path.tokens[-1] in self.ends
        return Decoded(path.tokens[:-1] if ended else path.tokens, path.log_probability, ended)
