"""The stage that scores saved predictions."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from vqalab.data.parts import Part, Rows
from vqalab.data.question_types import NUMBER, OTHER, YES_NO
from vqalab.errors import DeadEndError
from vqalab.metrics.accuracy import EVALUATOR, credit, normalized_credit, percentage
from vqalab.store.artefact import Artefact
from vqalab.store.job import Run
from vqalab.store.stage import Stage

ANSWER_TYPE_METRICS = {
    "accuracy_yes_no": YES_NO,
    "accuracy_number": NUMBER,
    "accuracy_other": OTHER,
}
METRICS = ("accuracy", "accuracy_normalized", *ANSWER_TYPE_METRICS)


def score_stage(predictions: Stage, part: Part) -> Stage:
    labels = part.select("id", "image", "answers", "question_type", "answer_type")
    return Stage("score", score_predictions, {"predictions": predictions, "labels": labels})


def score_predictions(run: Run, predictions: Artefact, labels: Rows) -> dict[str, Any]:
    questions = labels.read()
    predicted = predictions.table("predictions", ["id", "answer"]).sort_by("id")
    if not predicted["id"].equals(questions["id"]):
        raise DeadEndError("the predictions must have each question's id exactly once")
    answers = iter(predicted["answer"].to_pylist())
    official, normalized = [], []
    for batch in questions.select(["answers"]).to_batches(10_000):
        for references, answer in zip(batch["answers"].to_pylist(), answers, strict=False):
            official.append(credit(answer, references))
            normalized.append(normalized_credit(answer, references))
    scores = questions.drop_columns("answers")
    scores = scores.append_column("credit", pa.array(official))
    scores = scores.append_column("credit_normalized", pa.array(normalized))
    run.output.save_table("scores", scores)

    metrics = {}
    for metric in METRICS:
        if credits := credits_of(scores, metric)["credit"].to_pylist():
            metrics[metric] = percentage(credits)
    return {"metrics": metrics, "protocol": {"evaluator": EVALUATOR}}


def credits_of(scores: pa.Table, metric: str) -> pa.Table:
    """The `image` and `credit` of each question that `metric` averages over."""
    if metric in ANSWER_TYPE_METRICS:
        scores = scores.filter(pc.equal(scores["answer_type"], ANSWER_TYPE_METRICS[metric]))
    column = "credit_normalized" if metric == "accuracy_normalized" else "credit"
    return pa.table({"image": scores["image"], "credit": scores[column]})
