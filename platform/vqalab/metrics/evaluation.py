"""Scoring several models' predictions on one split, for `vqalab score` and for studies alike."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vqalab.data.schema import count_unresolved_choices, with_column
from vqalab.data.word_vectors import VectorSource
from vqalab.metrics import answers as answer_scoring
from vqalab.metrics.accuracy import percentage
from vqalab.metrics.answers import Texts
from vqalab.metrics.choices import as_spelled, count_outside, nearest_choices
from vqalab.metrics.explanations import Explained, SubsetScores, score_explanations
from vqalab.metrics.spelling import Spelling, respelled
from vqalab.metrics.text.corpus import Corpus
from vqalab.metrics.text.scorers import TextProtocol, text_scorer
from vqalab.store.pretrained import Pretrained

COLUMNS = ("answer", "choice", "explanation")


@dataclass(frozen=True)
class Predictions:
    """One model's, in the order of the questions. A field is None if the model never gave it."""

    answer: Texts | None = None
    choice: Texts | None = None
    explanation: Texts | None = None
    answers_by_choice: bool = False
    """Whether a question with choices is answered rightly just when it is chosen rightly."""


@dataclass
class Evaluation:
    questions: pa.Table
    """Each question's own values."""
    metrics: dict[str, float]
    protocol: dict[str, Any]
    counts: dict[str, int]
    absent: dict[str, str] = field(default_factory=dict)
    """Why a metric that one might expect is not there."""
    subsets: dict[str, SubsetScores] = field(default_factory=dict)
    hints: list[str] = field(default_factory=list)
    """On how its answers were read, and why its accuracy may be lower than they deserve."""

    def as_json(self) -> dict[str, Any]:
        subsets = {
            name: {"count": len(own.questions), "metrics": own.metrics, "unrounded": own.unrounded}
            for name, own in self.subsets.items()
        }
        return {
            "metrics": self.metrics,
            "protocol": self.protocol,
            "counts": self.counts,
            "absent": self.absent,
            "explanations": subsets,
            "accuracy_by_question_type": answer_scoring.accuracy_by_question_type(self.questions),
        }


def chosen_by(
    predictions: Predictions, choices: pa.ChunkedArray, vectors: VectorSource | None
) -> tuple[Texts | None, str | None]:
    """The choice that the model made or that its answer maps to, and how; or why there is none."""
    texts = predictions.choice or predictions.answer
    if texts is None or not pc.max(pc.list_value_length(choices)).as_py():
        return None, None
    lists = choices.to_pylist()
    if not predictions.choice:  # a stated choice is compared as it is, as A-OKVQA's evaluator does
        texts = list(map(as_spelled, texts, lists))
    others = count_outside(texts, lists)
    if not others or (predictions.choice and vectors is None):
        return texts, "given"
    if vectors is None:
        remedy = "--word-vectors, or a study's score.word_vectors, would map them"
        return None, f"{others:,} answers are not among their choices; {remedy}"
    name = getattr(vectors, "file", vectors).name  # type: ignore[union-attr]
    return nearest_choices(texts, lists, vectors), f"word vectors ({name})"


def evaluate_answers(
    labels: pa.Table,
    predictions: Predictions,
    evaluator: str,
    vectors: VectorSource | None,
    spelling: Spelling | None = None,
) -> Evaluation:
    chosen, how = chosen_by(predictions, labels["choices"], vectors)
    if chosen and not predictions.choice:
        hard = labels["difficult"].to_pylist()
        if any(text is None and left_out for text, left_out in zip(chosen, hard, strict=True)):
            chosen, how = None, "the difficult questions, which it counts, have no answer"
    if chosen and (unresolved := count_unresolved_choices(labels)):
        chosen, how = None, f"the answers of {unresolved:,} questions are not among their choices"
    answers = predictions.answer
    answers = respelled(answers, labels, spelling) if spelling and answers else answers
    scores = answer_scoring.answer_scores(labels, answers, chosen, evaluator)
    if chosen and predictions.answers_by_choice:
        for name in {"credit", "credit_normalized"}.intersection(scores.column_names):
            scores = with_column(scores, name, pc.coalesce(scores["choice_credit"], scores[name]))
    if predictions.choice and predictions.answer and vectors and chosen:
        mapped, _ = chosen_by(Predictions(predictions.answer), labels["choices"], vectors)
        credits = answer_scoring.choice_credits(labels, mapped or ())
        scores = scores.append_column("vector_credit", credits)
    metrics = answer_scoring.answer_metrics(scores)
    evaluation = Evaluation(
        scores, metrics, {"evaluator": evaluator}, {"questions": labels.num_rows}
    )
    for metric in metrics.keys() & {"accuracy", "multiple_choice"}:
        evaluation.counts[metric] = answer_scoring.credits_of(scores, metric).num_rows
    if chosen is not None:
        evaluation.protocol["choice_mapping"] = how
        if outside := count_outside(chosen, labels["choices"].to_pylist()):
            evaluation.counts["outside_choices"] = outside
        evaluation.questions = scores.append_column("choice", pa.array(chosen, pa.string()))
    elif how:
        evaluation.absent["multiple_choice"] = how
    if "accuracy_normalized" in metrics and answer_scoring.is_stemmed(labels):
        evaluation.protocol["stemming"] = "in accuracy_normalized, by this split's raw answers"
    return evaluation


def add_explanation_scores(
    evaluations: Sequence[Evaluation],
    explanations: Sequence[Texts],
    references: Sequence[Sequence[str]],
    protocol: TextProtocol,
    subset: str,
    device: str | None = None,
    *,
    common: bool = True,
) -> None:
    """`subset` gives the headline metrics; a model without answers gets those of `all`."""
    tables = [evaluation.questions for evaluation in evaluations]
    task = answer_scoring.task_metric(tables, evaluations[0].protocol["evaluator"])
    models = [
        Explained([text or "" for text in texts], answer_scoring.task_credits(table, task))
        for table, texts in zip(tables, explanations, strict=True)
    ]
    right = "majority" if subset == "majority" else "right"
    results = score_explanations(references, models, protocol, right, device, common=common)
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
        if model := protocol.bertscore_model:
            evaluation.protocol["bertscore_model"] = model.name
        for metric, values in subsets["all"].each.items():
            _add_column(evaluation, metric, subsets["all"].questions, values)


def add_answer_bertscore(
    evaluations: Sequence[Evaluation],
    answers: Sequence[Texts],
    labels: pa.Table,
    model: Pretrained,
    device: str | None = None,
) -> None:
    """For answers that are sentences, which almost never match exactly."""
    references = [list(dict.fromkeys(own)) for own in labels["answers"].to_pylist()]
    every = np.arange(len(references))
    texts = [text or "" for own in answers for text in own]
    corpus = Corpus(references, np.tile(every, len(answers)).tolist(), texts)
    with text_scorer(
        corpus,
        TextProtocol(metrics=("bertscore",), tokenizer="none", bertscore_model=model),
        device,
    ) as scorer:
        for number, evaluation in enumerate(evaluations):
            overall, each = scorer((every + number * len(every)).tolist())["bertscore"]
            evaluation.metrics["answer_bertscore"] = percentage([overall])
            evaluation.protocol["bertscore_model"] = model.name
            _add_column(evaluation, "answer_bertscore", every, 100 * np.asarray(each))


def _add_column(evaluation: Evaluation, name: str, rows: np.ndarray, values: np.ndarray) -> None:
    column = np.full(evaluation.questions.num_rows, np.nan)
    column[rows] = values
    evaluation.questions = evaluation.questions.append_column(
        name, pa.array(column, from_pandas=True)
    )
