"""Scoring one file's answers, with notes on how they were read."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from vqalab.data.schema import WRITTEN_ANSWERS, with_clean_answers
from vqalab.data.word_vectors import VectorSource
from vqalab.errors import InputError
from vqalab.metrics.evaluation import (
    Evaluation,
    Predictions,
    evaluate_answers,
)
from vqalab.metrics.hints import collapse_hints
from vqalab.metrics.predictions.file import PredictionFile
from vqalab.metrics.spelling import respelled, spelling_for


@dataclass(frozen=True)
class AnswerScorer:
    labels: pa.Table
    format: str
    evaluator: str
    vectors: VectorSource | None
    is_csv: bool

    def evaluate(self, file: PredictionFile, predictions: Predictions) -> Evaluation:
        labels = self.labels
        spelling = spelling_for(self.format, self.evaluator, is_csv=self.is_csv or file.is_csv)
        if spelling == "clean":  # as in a study
            labels = with_clean_answers(labels)
            labels = labels.select([n for n in labels.column_names if n != WRITTEN_ANSWERS])
        evaluation = evaluate_answers(labels, predictions, self.evaluator, self.vectors, spelling)
        outside = evaluation.counts.get("outside_choices", 0)
        if 2 * outside > labels.num_rows:
            raise InputError(
                f"{file.name}: {outside:,} of its choices are not among the questions' own; give "
                "the choices' letters or texts, or map them with --word-vectors"
            )

        def rescore(answers: Any) -> float:
            again = evaluate_answers(labels, Predictions(answers), self.evaluator, None, spelling)
            return again.metrics.get("accuracy", 0)

        if (
            predictions.answer
            and not predictions.answers_by_choice
            and "accuracy" in evaluation.metrics
        ):
            accuracy = evaluation.metrics["accuracy"]
            evaluation.hints = list(collapse_hints(predictions.answer, labels, accuracy, rescore))
        if spelling == "values" and (answers := predictions.answer):
            pairs = zip(answers, respelled(answers, labels, spelling), strict=True)
            if count := sum(given != read for given, read in pairs):
                evaluation.hints.append(
                    f"{count:,} answers such as 2.0 or TRUE are taken for the reference's spelling "
                    "of that value, since a CSV file has no types."
                )
        for name in ("answer", "explanation"):
            if (texts := getattr(predictions, name)) is not None:
                evaluation.questions = evaluation.questions.append_column(
                    name, pa.array(texts, pa.string())
                )
        return evaluation
