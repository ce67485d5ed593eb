"""Scores of answers: one row for each question, and their means."""

from collections.abc import Callable, Sequence
from statistics import fmean

import pyarrow as pa
import pyarrow.compute as pc

from vqalab.data.question_types import NUMBER, OTHER, YES_NO
from vqalab.metrics.accuracy import EVALUATORS, percentage
from vqalab.metrics.normalization import normalize
from vqalab.metrics.settings import JUDGED_BY_CHOICE
from vqalab.metrics.stemming import stemmer

LABEL_COLUMNS = (
    "id", "image", "question_type", "answer_type", "difficult",
    "answers", "answer", "raw_answers", "choices", "correct_choice",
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
    columns = {name: labels[name] for name in LABEL_COLUMNS[:5]}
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
    alike = normalizer(labels)
    credits, normalized, majority = [], [], []
    given = iter(answers)
    for batch in labels.select(["answers", "answer"]).to_batches(10_000):
        for references, top, answer in zip(*batch.to_pydict().values(), given, strict=False):
            is_given = answer is not None
            credits.append(official(answer, references) if is_given else 0.0)
            normalized.append(
                counting(alike(answer), [*map(alike, references)]) if is_given else 0.0
            )
            majority.append(is_given and alike(answer) == alike(top))
    columns = {"credit": credits, "credit_normalized": normalized, "is_majority": majority}
    return {name: pa.array(values) for name, values in columns.items()}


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
