"""Explanation scores over subsets of the questions, and e-ViL's summary of them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import harmonic_mean

import numpy as np
import pyarrow as pa

from vqalab.metrics.accuracy import percentage
from vqalab.metrics.text.corpus import Corpus, Measured
from vqalab.metrics.text.scorers import TextProtocol, text_scorer

NGRAM_PARTS = ("meteor", "rouge_l", "cider", "spice")
REPORTED = ("bleu4", *NGRAM_PARTS, "bertscore", "s_t", "s_e", "s_o")
ORDER = ("bleu1", "bleu2", "bleu3", *REPORTED)
NONE_RIGHT = "no question was answered rightly"


@dataclass(frozen=True)
class Explained:
    """One model's output, with an entry for each question."""

    explanations: Sequence[str]
    task: pa.Table | None
    """Its answers' `credit` and `is_majority`, if it gave any."""


@dataclass
class SubsetScores:
    questions: np.ndarray
    unrounded: dict[str, float] = field(default_factory=dict)
    each: dict[str, np.ndarray] = field(default_factory=dict)
    """Each metric's value for each of `questions`."""
    absent: dict[str, str] = field(default_factory=dict)
    """Why a metric is undefined here."""

    @property
    def metrics(self) -> dict[str, float]:
        return {name: percentage([value / 100]) for name, value in self.unrounded.items()}


def explanation_score(metrics: Mapping[str, float]) -> float:
    """e-ViL's S_E. Any zero makes it zero."""
    return harmonic_mean(
        [harmonic_mean([metrics[name] for name in NGRAM_PARTS]), metrics["bertscore"]]
    )


def score_explanations(
    references: Sequence[Sequence[str]],
    models: Sequence[Explained],
    protocol: TextProtocol,
    right: str,
    device: str | None = None,
    *,
    common: bool = True,
) -> list[dict[str, SubsetScores]]:
    """For each model: `all`, its `right` subset and, among several, the `common` right ones."""
    explained = np.flatnonzero([bool(own) for own in references])
    position: dict[tuple[int, str], int] = {}
    for model in models:
        for question in explained.tolist():
            position.setdefault((question, model.explanations[question]), len(position))
    corpus = Corpus(
        references, [question for question, _ in position], [text for _, text in position]
    )

    results = []
    with text_scorer(corpus, protocol, device) as scorer:
        for model, subsets in zip(models, _subsets(models, explained, right), strict=True):
            scored = {}
            for name, questions in subsets.items():
                if name == "common" and not common:
                    continue
                own = [position[q, model.explanations[q]] for q in questions.tolist()]
                task = None if name == "all" else model.task
                scored[name] = _summary(questions, scorer(own) if own else {}, task, protocol)
            results.append(scored)
    return results


def _subsets(
    models: Sequence[Explained], explained: np.ndarray, right: str
) -> Iterator[dict[str, np.ndarray]]:
    column = "is_majority" if right == "majority" else "credit"
    masks = [None if m.task is None else m.task[column].to_numpy()[explained] > 0 for m in models]
    known = [mask for mask in masks if mask is not None]
    for mask in masks:
        subsets = {"all": explained}
        if mask is not None:
            subsets[right] = explained[mask]
        if len(known) == len(models) > 1:
            subsets["common"] = explained[np.all(known, axis=0)]
        yield subsets


def _summary(
    questions: np.ndarray,
    measured: Mapping[str, Measured],
    task: pa.Table | None,
    protocol: TextProtocol,
) -> SubsetScores:
    values = {name: float(own.overall) for name, own in measured.items()}
    absent = {}
    if not len(questions):
        absent = dict.fromkeys([*protocol.metrics, "s_e"], NONE_RIGHT)
    elif lacking := [name for name in (*NGRAM_PARTS, "bertscore") if name not in values]:
        absent["s_e"] = f"lacks {', '.join(lacking)}"
        if "cider" in lacking and "cider" in protocol.metrics:
            absent["cider"] = "its weights need the references of at least two questions"
    else:
        values["s_e"] = explanation_score(values)
    if task is not None:
        values["s_t"] = float(np.nanmean(task["credit"].to_numpy()))
        if "s_e" in values:
            values["s_o"] = values["s_t"] * values["s_e"]
        else:
            absent["s_o"] = "lacks s_e"
    return SubsetScores(
        questions=questions,
        unrounded={name: 100 * values[name] for name in ORDER if name in values},
        each={name: 100 * np.asarray(own.each, float) for name, own in measured.items()},
        absent=absent,
    )
