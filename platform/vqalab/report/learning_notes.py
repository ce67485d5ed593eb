"""Notes on models that have not learned, whose rows say little about their methods."""

from collections.abc import Iterator, Sequence
from functools import cache
from statistics import fmean

from vqalab.data.parts import VAL, Part
from vqalab.data.question_types import question_type_of
from vqalab.metrics.answers import answer_scores, credits_of, label_columns, unrounded
from vqalab.models.baselines.prior import Prior, commonest_answers
from vqalab.report.summary import RowSummary
from vqalab.report.table import number


def learning_notes(summaries: Sequence[RowSummary]) -> Iterator[str]:
    """Name the rows that do no better on validation than each question type's commonest answer."""
    prior_accuracy = cache(_prior_accuracy)
    for summary in summaries:
        if VAL not in summary.validation or isinstance(summary.row.recipe.model, Prior):
            continue
        scored = {cell.split_seed: cell.scored_on(summary.data)[VAL] for cell in summary.cells}
        evaluator = next(iter(scored.values())).score.facts["protocol"]["evaluator"]
        if evaluator == "vcr":  # only a choice counts there, and the prior makes none
            continue
        datasets = (part.dataset for part in scored.values())
        prior = fmean(prior_accuracy(d.split.train, d.validation[VAL], evaluator) for d in datasets)
        accuracy = summary.validation[VAL]
        if round(accuracy - prior, 9) <= 0:
            yield (
                f"{summary.row.label} does no better in domain than answering by the question's "
                f"type: {number(accuracy)} against {number(prior)} on validation of "
                f"{summary.data.label}."
            )


def _prior_accuracy(train: Part, validation: Part, evaluator: str) -> float:
    by_type, overall = commonest_answers(train.select("question", "answer").read())
    labels = validation.select("question", *label_columns(evaluator)).read()
    types = map(question_type_of, labels["question"].to_pylist())
    scores = answer_scores(labels, [by_type.get(name, overall) for name in types], None, evaluator)
    return unrounded(credits_of(scores, "accuracy")["credit"].to_pylist())
