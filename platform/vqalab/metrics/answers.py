"""Scores of answers: one row for each question, and their means."""

from collections.abc import Callable, Iterator, Sequence
from itertools import repeat
from statistics import fmean

import pyarrow as pa
import pyarrow.compute as pc

from vqalab.data.question_types import NUMBER, OTHER, YES_NO
from vqalab.data.schema import WRITTEN_ANSWERS
from vqalab.data.slices import Slices
from vqalab.metrics.accuracy import EVALUATORS, percentage, weighted
from vqalab.metrics.normalization import normalize
from vqalab.metrics.settings import JUDGED_BY_CHOICE, VQA_EVALUATORS
from vqalab.metrics.stemming import stemmer

_LABEL_COLUMNS = (
    "id", "image", "question_type", "answer_type", "difficult",
    "answers", "answer", "raw_answers", "choices", "correct_choice", "weights",
)  # fmt: skip
ANSWER_TYPE_METRICS = {
    "accuracy_yes_no": YES_NO,
    "accuracy_number": NUMBER,
    "accuracy_other": OTHER,
}
_COLUMNS = {
    "accuracy": "credit",
    "accuracy_normalized": "credit_normalized",
    **dict.fromkeys(ANSWER_TYPE_METRICS, "credit"),
    "multiple_choice": "choice_credit",
    "multiple_choice_vectors": "vector_credit",
}
METRICS = tuple(_COLUMNS)
_Mean = Callable[[Sequence[float]], float]
Texts = Sequence[str | None]
"""One for each question; None where a file gave none, which scores 0."""


def answer_scores(
    labels: pa.Table, answers: Texts | None, chosen: Texts | None, evaluator: str
) -> pa.Table:
    """Each question's `credit` and `credit_normalized` for `answers`, and `choice_credit`."""
    columns = {name: labels[name] for name in _LABEL_COLUMNS[:5]}
    if chosen is not None:
        columns["choice_credit"] = choice_credits(labels, chosen)
    if evaluator == "vcr":  # whose own accuracy is that of the choice
        columns |= {"credit": columns["choice_credit"]} if chosen is not None else {}
    elif answers is not None:
        columns |= _direct_credits(labels, answers, evaluator)
    return pa.table(columns)


def choice_credits(labels: pa.Table, chosen: Texts) -> pa.Array:
    given = labels.select(["choices", "correct_choice"]).to_pydict().values()
    triples = zip(chosen, *given, strict=True)
    credits = [None if right < 0 else float(pick == own[right]) for pick, own, right in triples]
    return pa.array(credits, pa.float64())


def _direct_credits(labels: pa.Table, answers: Texts, evaluator: str) -> dict[str, pa.Array]:
    official, counting = EVALUATORS[evaluator]
    alike, given = normalizer(labels), iter(answers)
    credits, normalized, majority = [], [], []
    for references, top, weights in _references(labels):
        if (answer := next(given)) is None:
            credits.append(0.0)
            normalized.append(0.0)
            majority.append(False)
            continue
        credits.append(weighted(official, answer, references, weights))
        if counting:
            normalized.append(weighted(counting, alike(answer), [*map(alike, references)], weights))
        majority.append(alike(answer) == alike(top))
    columns = {"credit": credits, "credit_normalized": normalized, "is_majority": majority}
    if not counting:
        del columns["credit_normalized"]
    return {name: pa.array(values) for name, values in columns.items()}


def _references(labels: pa.Table) -> Iterator[tuple[list[str], str, list[float] | None]]:
    """Each question's answers as written where `labels` have those, its commonest, and weights."""
    names = [WRITTEN_ANSWERS if WRITTEN_ANSWERS in labels.column_names else "answers", "answer"]
    optional = {"weights"}.intersection(labels.column_names)
    for batch in labels.select([*names, *optional]).to_batches(10_000):
        columns = batch.to_pydict()
        yield from zip(*map(columns.get, names), columns.get("weights", repeat(None)), strict=False)


def label_columns(evaluator: str) -> tuple[str, ...]:
    """VQA's evaluators get a table's answers cleaned. The others have rules of their own."""
    return (*_LABEL_COLUMNS, *(() if evaluator in VQA_EVALUATORS else [WRITTEN_ANSWERS]))


def is_stemmed(labels: pa.Table) -> bool:
    lengths = [pc.list_value_length(labels[name]) for name in ("answers", "raw_answers")]
    return pc.all(pc.equal(*lengths)).as_py()


def normalizer(labels: pa.Table) -> Callable[[str], str]:
    """What `accuracy_normalized` does to predictions and references alike."""
    if not is_stemmed(labels):
        return normalize
    return stemmer(
        *(pc.list_flatten(labels[name]).to_pylist() for name in ("raw_answers", "answers"))
    )


def credits_of(scores: pa.Table, metric: str) -> pa.Table:
    """The `image` and `credit` of each question that `metric` averages over."""
    column = _COLUMNS[metric]
    if column not in scores.column_names:
        return pa.table({"image": [], "credit": []})
    counted = pc.is_valid(scores[column])
    if metric.startswith("accuracy"):
        counted = pc.and_not(counted, scores["difficult"])
    if metric in ANSWER_TYPE_METRICS:
        counted = pc.and_(counted, pc.equal(scores["answer_type"], ANSWER_TYPE_METRICS[metric]))
    return pa.table({"image": scores["image"], "credit": scores[column]}).filter(counted)


def answer_metrics(scores: pa.Table, mean: _Mean = percentage) -> dict[str, float]:
    credits = {metric: credits_of(scores, metric)["credit"].to_pylist() for metric in METRICS}
    return {metric: mean(own) for metric, own in credits.items() if own}


def unrounded(credits: Sequence[float]) -> float:
    return 100 * fmean(credits)


def accuracy_by_question_type(scores: pa.Table, mean: _Mean = percentage) -> dict[str, float]:
    if "credit" not in scores.column_names:
        return {}
    groups = scores.filter(pc.invert(scores["difficult"])).group_by("question_type")
    lists = groups.aggregate([("credit", "list")]).sort_by("question_type").to_pydict()
    return dict(zip(lists["question_type"], map(mean, lists["credit_list"]), strict=True))


def accuracy_by_slice(scores: pa.Table, slices: Slices) -> dict[str, dict[str, float]]:
    """A file of choices alone has no accuracy, and is sliced by its choices."""
    metric = "accuracy" if "credit" in scores.column_names else "multiple_choice"
    return {
        column: {
            value: percentage(credits)
            for value, rows in by_value.items()
            if (credits := credits_of(scores.take(rows), metric)["credit"].to_pylist())
        }
        for column, by_value in slices.items()
    }


def task_metric(tables: Sequence[pa.Table], evaluator: str) -> str:
    """Which metric is S_T, and decides whose explanation counts. One rule serves all `tables`.

    On A-OKVQA and VCR that is the choice, as in e-ViL and UMAE, if every model made one.
    """
    answered = [
        own.column_names for own in tables if {"credit", "choice_credit"} & {*own.column_names}
    ]
    all_chose = all("choice_credit" in columns for columns in answered)
    prefers_choice = evaluator in JUDGED_BY_CHOICE or not all("credit" in c for c in answered)
    return "multiple_choice" if all_chose and prefers_choice else "accuracy"


def task_credits(scores: pa.Table, metric: str) -> pa.Table | None:
    """Each question's `credit`, which is null where `metric` leaves it out, and `is_majority`."""
    if _COLUMNS[metric] not in scores.column_names:
        return None
    credit = scores[_COLUMNS[metric]]
    if metric == "multiple_choice" or "is_majority" not in scores.column_names:
        return pa.table({"credit": credit, "is_majority": pc.greater(credit.fill_null(0), 0)})
    hard = scores["difficult"]
    return pa.table(
        {
            "credit": pc.if_else(hard, None, credit),
            "is_majority": pc.and_not(scores["is_majority"], hard),
        }
    )
