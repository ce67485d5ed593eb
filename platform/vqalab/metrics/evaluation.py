"""Score models' predictions on one split, for `vqalab score` and for studies alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vqalab.data.schema import count_unresolved_choices, with_column
from vqalab.data.word_vectors import VectorSource
from vqalab.metrics.accuracy import percentage
from vqalab.metrics.answers import (
    Texts,
    accuracy_by_question_type,
    answer_metrics,
    answer_scores,
    choice_credits,
    credits_of,
    is_stemmed,
    task_credits,
    task_metric,
)
from vqalab.metrics.choices import as_spelled, find_outside, nearest_choices
from vqalab.metrics.explanations import ModelExplanations, SubsetScores, score_explanations
from vqalab.metrics.spelling import Spelling, respell
from vqalab.metrics.text.corpus import Corpus
from vqalab.metrics.text.scorers import TextProtocol
from vqalab.store.pretrained import Pretrained


@dataclass(frozen=True)
class Predictions:
    """One model's texts, in the questions' order. A field is None if the model never gave it."""

    answer: Texts | None = None
    choice: Texts | None = None
    explanation: Texts | None = None
    answers_by_choice: bool = False
    """Whether a question with choices is answered rightly just when it is chosen rightly."""
    bertscores: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The BERTScore of each `answer` or `explanation`, where it was computed beforehand."""


@dataclass
class Evaluation:
    """One model's scores on one split."""

    predictions: Predictions
    questions: pa.Table
    """A row for each question, with its credits and its other scores."""
    metrics: dict[str, float]
    protocol: dict[str, Any]
    """What decided the scores, such as the evaluator and how answers were mapped to choices."""
    counts: dict[str, int]
    """How many questions there are, and how many each kind of metric is over."""
    absent: dict[str, str] = field(default_factory=dict)
    """The reason for each metric that one might expect but that is not there."""
    subsets: dict[str, SubsetScores] = field(default_factory=dict)
    """The explanations' scores over each subset of the questions, such as `all` and `right`."""
    hints: list[str] = field(default_factory=list)
    """Notes on how the answers were read, and why accuracy may be lower than they deserve."""

    def add_column(self, name: str, values: pa.Array) -> None:
        self.questions = self.questions.append_column(name, values)

    def as_json(self) -> dict[str, Any]:
        subsets = {
            name: {"count": len(s.questions), "metrics": s.metrics, "unrounded": s.unrounded}
            for name, s in self.subsets.items()
        }
        return {
            "metrics": self.metrics,
            "protocol": self.protocol,
            "counts": self.counts,
            "absent": self.absent,
            "explanations": subsets,
            "accuracy_by_question_type": accuracy_by_question_type(self.questions),
        }


def resolve_choices(
    predictions: Predictions, choices: pa.ChunkedArray, vectors: VectorSource | None
) -> tuple[Texts | None, str | None]:
    """Return the choices that the model made, or that its answers map to.

    The second value says how they were found. If there are none, it says why, or is None too where
    there was nothing to choose.
    """
    texts = predictions.choice or predictions.answer
    if texts is None or not pc.max(pc.list_value_length(choices)).as_py():
        return None, None
    options = choices.to_pylist()
    # A stated choice is compared as it is, as A-OKVQA's evaluator does.
    if not predictions.choice:
        texts = list(map(as_spelled, texts, options))
    outside = find_outside(texts, options)
    if not outside or (predictions.choice and vectors is None):
        return texts, "given"
    if vectors is None:
        remedy = "--word-vectors, or a study's score.word_vectors, would map them"
        return None, f"{len(outside):,} answers are not among their choices; {remedy}"
    name = getattr(vectors, "file", vectors).name  # type: ignore[union-attr]
    return nearest_choices(texts, options, vectors), f"word vectors ({name})"


def evaluate_answers(
    labels: pa.Table,
    predictions: Predictions,
    evaluator: str,
    vectors: VectorSource | None,
    spelling: Spelling | None,
) -> Evaluation:
    """Score one model's answers and choices against the references in `labels`."""
    chosen, how = resolve_choices(predictions, labels["choices"], vectors)
    if chosen and not predictions.choice:
        pairs = zip(chosen, labels["difficult"].to_pylist(), strict=True)
        if any(choice is None and is_difficult for choice, is_difficult in pairs):
            chosen, how = None, "the difficult questions, which it counts, have no answer"
    if chosen and (unresolved := count_unresolved_choices(labels)):
        chosen, how = None, f"the answers of {unresolved:,} questions are not among their choices"

    answers = predictions.answer
    if answers and spelling:
        answers = respell(answers, labels, spelling)
    scores = answer_scores(labels, answers, chosen, evaluator)
    if chosen and predictions.answers_by_choice:
        for name in {"credit", "credit_normalized"}.intersection(scores.column_names):
            scores = with_column(scores, name, pc.coalesce(scores["choice_credit"], scores[name]))
    if chosen and predictions.choice and predictions.answer and vectors:
        mapped, _ = resolve_choices(Predictions(predictions.answer), labels["choices"], vectors)
        scores = scores.append_column("vector_credit", choice_credits(labels, mapped or ()))

    metrics = answer_metrics(scores)
    counts = {"questions": labels.num_rows}
    for metric in metrics.keys() & {"accuracy", "multiple_choice"}:
        counts[metric] = credits_of(scores, metric).num_rows
    evaluation = Evaluation(predictions, scores, metrics, {"evaluator": evaluator}, counts)
    if chosen is not None:
        evaluation.protocol["choice_mapping"] = how
        if outside := find_outside(chosen, labels["choices"].to_pylist()):
            evaluation.counts["outside_choices"] = len(outside)
        evaluation.add_column("choice", pa.array(chosen, pa.string()))
    elif how:
        evaluation.absent["multiple_choice"] = how
    if "accuracy_normalized" in metrics and is_stemmed(labels):
        evaluation.protocol["stemming"] = "in accuracy_normalized, by this split's raw answers"
    return evaluation


def add_explanation_scores(
    evaluations: Sequence[Evaluation],
    references: Sequence[Sequence[str]],
    protocol: TextProtocol,
    subset: str,
    device: str | None = None,
    *,
    common: bool = True,
) -> None:
    """Score the models' explanations, and add the results to their evaluations.

    The scores over `subset` become the headline metrics; a model without answers gets those over
    `all`. With `common`, several models are also scored on the questions that all answer rightly.
    """
    task = task_metric([e.questions for e in evaluations], evaluations[0].protocol["evaluator"])
    predictions = [evaluation.predictions for evaluation in evaluations]
    values_by_model: Sequence[np.ndarray | None] = [None] * len(evaluations)
    if model := protocol.bertscore_model:
        values_by_model = bertscores(predictions, "explanation", references, model, device)
    models = [
        ModelExplanations(_fill_blanks(p.explanation), task_credits(e.questions, task), values)
        for e, p, values in zip(evaluations, predictions, values_by_model, strict=True)
    ]
    right = "majority" if subset == "majority" else "right"
    results = score_explanations(references, models, protocol, right, common=common)
    for evaluation, subsets in zip(evaluations, results, strict=True):
        headline = subset if subset in subsets else "all"
        evaluation.subsets = subsets
        evaluation.metrics |= subsets[headline].metrics
        evaluation.absent |= subsets[headline].absent
        evaluation.counts["explanations"] = len(subsets[headline].questions)
        evaluation.protocol |= {"explanations": headline, "tokenizer": protocol.tokenizer}
        if right in subsets:
            evaluation.protocol["right_by"] = task
        if headline == "all":
            evaluation.absent["s_o"] = "it is defined over rightly answered questions only"
        if model:
            evaluation.protocol["bertscore_model"] = model.name
        for metric, values in subsets["all"].each.items():
            # A question without reference explanations gets a null.
            column = np.full(len(references), np.nan)
            column[subsets["all"].questions] = values
            evaluation.add_column(metric, pa.array(column, from_pandas=True))


def add_answer_bertscore(
    evaluations: Sequence[Evaluation],
    labels: pa.Table,
    model: Pretrained,
    device: str | None = None,
) -> None:
    """Add the BERTScore of answers that are sentences, which almost never match exactly."""
    predictions = [evaluation.predictions for evaluation in evaluations]
    by_model = bertscores(predictions, "answer", labels["answers"].to_pylist(), model, device)
    for evaluation, values in zip(evaluations, by_model, strict=True):
        evaluation.metrics["answer_bertscore"] = percentage([float(values.mean())])
        evaluation.protocol["bertscore_model"] = model.name
        evaluation.add_column("answer_bertscore", pa.array(100 * values, from_pandas=True))


def bertscores(
    predictions: Sequence[Predictions],
    name: str,
    references: Sequence[Sequence[str]],
    model: Pretrained,
    device: str | None,
) -> list[np.ndarray]:
    """Return each model's BERTScore on each question, for its `answer` or its `explanation`.

    A question without references scores 0.
    """
    if all(name in predicted.bertscores for predicted in predictions):
        return [predicted.bertscores[name] for predicted in predictions]
    from vqalab.metrics.text.bertscore import bertscore

    texts = [list(enumerate(_fill_blanks(getattr(predicted, name)))) for predicted in predictions]
    # A text that several models give for the same question is scored once.
    pairs = list({pair: None for by_model in texts for pair in by_model if references[pair[0]]})
    distinct = [list(dict.fromkeys(group)) for group in references]
    corpus = Corpus(distinct, [question for question, _ in pairs], [text for _, text in pairs])
    value_of = dict(zip(pairs, bertscore(corpus, model, device), strict=True))
    return [np.array([value_of.get(pair, 0.0) for pair in by_model]) for by_model in texts]


def _fill_blanks(texts: Texts | None) -> list[str]:
    return [text or "" for text in texts or ()]
