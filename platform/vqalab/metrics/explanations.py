"""Score explanations over subsets of the questions, and summarise them as e-ViL does.

e-ViL's S_T is the task score, S_E the explanation score, and S_O their product.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import harmonic_mean
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from vqalab.metrics.accuracy import percentage
from vqalab.metrics.text.corpus import Corpus, TextScore, mean_scorer
from vqalab.metrics.text.scorers import TextProtocol, text_scorer

NGRAM_PARTS = ("meteor", "rouge_l", "cider", "spice")
REPORTED = ("bleu4", *NGRAM_PARTS, "bertscore", "s_t", "s_e", "s_o")
ORDER = ("bleu1", "bleu2", "bleu3", *REPORTED)
NONE_RIGHT = "no question was answered rightly"


class ModelExplanations(NamedTuple):
    """One model's explanation of each question, and how well it answered that question."""

    texts: Sequence[str]
    task: pa.Table | None
    """Its answers' `credit` and `is_majority`, if it gave any."""
    bertscores: np.ndarray | None
    """Each text's BERTScore, if the protocol has that metric."""


@dataclass
class SubsetScores:
    """One model's explanation scores over a subset of the questions, on a scale of 100."""

    questions: np.ndarray
    """The rows of the questions in the subset."""
    unrounded: dict[str, float]
    each: dict[str, np.ndarray]
    """Each metric's value for each of `questions`."""
    absent: dict[str, str]
    """The reason for each metric that is undefined on this subset."""

    @property
    def metrics(self) -> dict[str, float]:
        return {name: percentage([value / 100]) for name, value in self.unrounded.items()}


def explanation_score(metrics: Mapping[str, float]) -> float:
    """Return e-ViL's S_E. It is a harmonic mean, so any zero makes it zero."""
    ngram_score = harmonic_mean([metrics[name] for name in NGRAM_PARTS])
    return harmonic_mean([ngram_score, metrics["bertscore"]])


def score_explanations(
    references: Sequence[Sequence[str]],
    models: Sequence[ModelExplanations],
    protocol: TextProtocol,
    right: str,
    *,
    common: bool,
) -> list[dict[str, SubsetScores]]:
    """Return each model's scores by subset of the questions that have reference explanations.

    The subsets are `all`; the model's rightly answered questions, under the name `right` (which is
    "right" or "majority"); and, with `common`, those that all of several models answer rightly.
    """
    explained = np.flatnonzero(list(map(bool, references)))
    # An explanation that several models give for the same question is scored once.
    pairs = dict.fromkeys((q, model.texts[q]) for model in models for q in explained.tolist())
    index_of = {pair: index for index, pair in enumerate(pairs)}
    corpus = Corpus(references, [question for question, _ in pairs], [text for _, text in pairs])

    results = []
    with text_scorer(corpus, protocol) as scorer:
        for model, subsets in zip(models, _subsets(models, explained, right, common), strict=True):
            by_subset = {}
            for name, questions in subsets.items():
                candidates = [index_of[q, model.texts[q]] for q in questions.tolist()]
                scores = scorer(candidates) if candidates else {}
                if candidates and model.bertscores is not None:
                    scores |= mean_scorer("bertscore", model.bertscores)(questions.tolist())
                task = None if name == "all" else model.task
                by_subset[name] = _summarize(questions, scores, task, protocol)
            results.append(by_subset)
    return results


def _subsets(
    models: Sequence[ModelExplanations], explained: np.ndarray, right: str, common: bool
) -> Iterator[dict[str, np.ndarray]]:
    """Yield, for each model, the rows of the questions in each of its subsets."""
    column = "is_majority" if right == "majority" else "credit"
    masks = [None if m.task is None else m.task[column].to_numpy()[explained] > 0 for m in models]
    known = [mask for mask in masks if mask is not None]
    for mask in masks:
        subsets = {"all": explained}
        if mask is not None:
            subsets[right] = explained[mask]
        if common and len(known) == len(models) > 1:
            subsets["common"] = explained[np.all(known, axis=0)]
        yield subsets


def _summarize(
    questions: np.ndarray,
    scores: Mapping[str, TextScore],
    task: pa.Table | None,
    protocol: TextProtocol,
) -> SubsetScores:
    """Add S_E and, given the answers' credits in `task`, S_T and S_O; or say why one is absent."""
    values = {name: float(score.overall) for name, score in scores.items()}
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
        each={name: 100 * np.asarray(score.each, float) for name, score in scores.items()},
        absent=absent,
    )
