"""Signs that a model has not learned, so that its row says little about its method."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from statistics import fmean
from typing import Any

import pyarrow as pa

from vqalab.data.parts import VAL, Part
from vqalab.data.question_types import question_type_of
from vqalab.metrics.answers import answer_scores, credits_of, label_columns, unrounded
from vqalab.models.baselines.prior import Prior, commonest_answers
from vqalab.report.summary import RowSummary
from vqalab.report.table import number
from vqalab.study.plan import Plan


def epoch_notes(facts: Mapping[str, Any]) -> Iterator[str]:
    """Of one trained stage."""
    if facts.get("best_epoch") == 1 and len(facts.get("curve", ())) > 1:
        yield "its first epoch was its best, so it may have learned little"


def learning_notes(plan: Plan, summaries: Sequence[RowSummary]) -> Iterator[str]:
    prior_accuracy = cache(_prior_accuracy)
    for summary in summaries:
        if VAL not in summary.validation or isinstance(summary.row.recipe.model, Prior):
            continue
        by_split = {}
        for cell in summary.cells:
            scored = summary.scored(cell)[VAL]
            evaluator = plan.cache.artefact(scored.score).facts["protocol"]["evaluator"]
            parts = (scored.dataset.split.train, scored.dataset.validation[VAL])
            by_split[cell.model.split_seed] = prior_accuracy(*parts, evaluator)
        if None in by_split.values():
            continue
        accuracy, prior = summary.validation[VAL], fmean(by_split.values())  # type: ignore[arg-type]
        if round(accuracy - prior, 9) <= 0:
            yield (
                f"{summary.row.label} does no better in domain than answering by the question's "
                f"type: {number(accuracy)} against {number(prior)} on validation of "
                f"{summary.data.label}."
            )


def _prior_accuracy(train: Part, validation: Part, evaluator: str) -> float | None:
    """None where only a choice counts, which the prior does not make."""
    if evaluator == "vcr":
        return None
    by_type, overall = commonest_answers(train.select("question", "answer").read())
    labels: pa.Table = validation.select("question", *label_columns(evaluator)).read()
    types = map(question_type_of, labels["question"].to_pylist())
    scores = answer_scores(labels, [by_type.get(name, overall) for name in types], None, evaluator)
    return unrounded(credits_of(scores, "accuracy")["credit"].to_pylist())
