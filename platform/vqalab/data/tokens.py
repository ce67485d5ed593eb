"""Questions as sequences of word indices."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from vqalab.data.parts import Part, Rows
from vqalab.data.question_types import NO_TYPE, prefix_length
from vqalab.data.text import words
from vqalab.store.artefact import Artefact, Draft
from vqalab.store.stage import Stage
from vqalab.store.work_item import StageRun


@dataclass(frozen=True)
class Sequences:
    """Integer sequences of unequal length, stored end to end in `values`."""

    values: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    @classmethod
    def of(cls, rows: Iterable[Sequence[int]]) -> "Sequences":
        values: list[int] = []
        bounds = [0]
        for row in rows:
            values += row
            bounds.append(len(values))
        return cls(np.array(values, np.int32), np.array(bounds[:-1]), np.array(bounds[1:]))

    @classmethod
    def load(cls, artefact: Artefact, name: str) -> "Sequences":
        return cls(artefact.array(name), *artefact.array(f"{name}-bounds"))

    def save(self, output: Draft, name: str) -> None:
        output.save_array(name, self.values)
        output.save_array(f"{name}-bounds", np.stack([self.starts, self.ends]))

    def __getitem__(self, row: int) -> list[int]:
        return self.values[self.starts[row] : self.ends[row]].tolist()

    def __len__(self) -> int:
        return len(self.starts)

    def padded(
        self, rows: np.ndarray, fill: int = 0, multiple: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `rows` as a matrix of [rows, longest] that is filled on the right, and lengths.

        The matrix's width is rounded up to a `multiple`, and is never zero.
        """
        lengths = self.ends[rows] - self.starts[rows]
        steps = np.arange(round_up(max(lengths.max(), 1), multiple))
        inside = steps < lengths[:, None]
        matrix = np.full(inside.shape, fill, np.int64)
        matrix[inside] = self.values[(self.starts[rows, None] + steps)[inside]]
        return matrix, lengths


@dataclass(frozen=True)
class Tokens:
    """One part's tokenised questions. Its vocabulary is its own, so no part leaks into another."""

    words: list[str]
    """The vocabulary. Word 0 is the empty padding word."""
    full: Sequences
    """Each whole question, as indices into `words`."""
    main: Sequences
    """Each question without its question-type prefix, which GVQA's paper calls Q_main."""

    @classmethod
    def of(cls, questions: Iterable[str]) -> "Tokens":
        index_of = {"": 0}
        rows, prefixes = [], []
        for question in questions:
            question_words = words(question)
            rows.append([index_of.setdefault(word, len(index_of)) for word in question_words])
            prefixes.append(prefix_length(question_words))
        full = Sequences.of(rows)
        return cls(list(index_of), full, Sequences(full.values, full.starts + prefixes, full.ends))

    def type_of(self, row: int) -> str:
        """Return the type of the question in `row`, such as "what color is the"."""
        prefix = self.full.values[self.full.starts[row] : self.main.starts[row]]
        return " ".join(self.words[index] for index in prefix) or NO_TYPE

    @classmethod
    def load(cls, artefact: Artefact) -> "Tokens":
        full, main = (Sequences.load(artefact, name) for name in ("full", "main"))
        return cls(artefact.json("words"), full, main)


def tokens_stage(part: Part) -> Stage:
    """Return the stage that tokenises a part's questions. `Tokens.load` reads its artefact."""
    return Stage("tokens", tokenise, {"rows": part.select("question")})


def tokenise(run: StageRun, rows: Rows) -> None:
    tokens = Tokens.of(rows.read()["question"].to_pylist())
    run.output.save_json("words", tokens.words)
    tokens.full.save(run.output, "full")
    tokens.main.save(run.output, "main")


def words_stage(part: Part) -> Stage:
    """Return the stage that saves a part's vocabulary alone, so that a bundle holds no question."""
    return Stage("words", save_words, {"tokens": tokens_stage(part)})


def save_words(run: StageRun, tokens: Artefact) -> None:
    run.output.save_json("words", tokens.json("words"))


def round_up(size: int, multiple: int) -> int:
    return math.ceil(size / multiple) * multiple
