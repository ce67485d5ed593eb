"""Score answers question by question, and average those credits into metrics.

Throughout, `labels` is a table of questions with their references, and `scores` is the table of
credits that `answer_scores` makes from it.
"""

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
from vqalab.metrics.stemming import learn_stemmer

_QUESTION_COLUMNS = ("id", "image", "question_type", "answer_type", "difficult")
_REFERENCE_COLUMNS = ("answers", "answer", "raw_answers", "choices", "correct_choice", "weights")
ANSWER_TYPE_METRICS = {
    "accuracy_yes_no": YES_NO,
    "accuracy_number": NUMBER,
    "accuracy_other": OTHER,
}
_COLUMN_BY_METRIC = {
    "accuracy": "credit",
    "accuracy_normalized": "credit_normalized",
    **dict.fromkeys(ANSWER_TYPE_METRICS, "credit"),
    "multiple_choice": "choice_credit",
    "multiple_choice_vectors": "vector_credit",
}
METRICS = tuple(_COLUMN_BY_METRIC)
_Mean = Callable[[Sequence[float]], float]
Texts = Sequence[str | None]
"""There is one text for each question. It is None where a file gave none, which scores 0."""


def answer_scores(
    labels: pa.Table, answers: Texts | None, chosen: Texts | None, evaluator: str
) -> pa.Table:
    """Return a row for each question, with the credit for its answer and for its chosen choice.

    Answers give `credit`, `credit_normalized` and `is_majority`; choices give `choice_credit`.
    """
    columns = {name: labels[name] for name in _QUESTION_COLUMNS}
    if chosen is not None:
        columns["choice_credit"] = choice_credits(labels, chosen)
        if evaluator == "vcr":  # VCR's accuracy is that of the choice.
            columns["credit"] = columns["choice_credit"]
    if answers is not None and evaluator != "vcr":
        columns |= _answer_credits(labels, answers, evaluator)
    return pa.table(columns)


def choice_credits(labels: pa.Table, chosen: Texts) -> pa.Array:
    """Return 1 for each right choice, 0 for a wrong one, and null where there is no right one."""
    columns = labels.select(["choices", "correct_choice"]).to_pydict().values()
    rows = zip(chosen, *columns, strict=True)
    credits = [None if i < 0 else float(choice == choices[i]) for choice, choices, i in rows]
    return pa.array(credits, pa.float64())


def _answer_credits(labels: pa.Table, answers: Texts, evaluator: str) -> dict[str, pa.Array]:
    official, counting = EVALUATORS[evaluator]
    canonical = _normalizer_for(labels)
    credits, normalized, is_majority = [], [], []
    for answer, (references, majority, weights) in zip(answers, _references(labels), strict=True):
        if answer is None:
            credits.append(0.0)
            normalized.append(0.0)
            is_majority.append(False)
            continue
        credits.append(weighted(official, answer, references, weights))
        answer = canonical(answer)
        if counting:
            normalized.append(weighted(counting, answer, [*map(canonical, references)], weights))
        is_majority.append(answer == canonical(majority))
    columns = {"credit": credits, "credit_normalized": normalized, "is_majority": is_majority}
    if not counting:
        del columns["credit_normalized"]
    return {name: pa.array(values) for name, values in columns.items()}


def _references(labels: pa.Table) -> Iterator[tuple[list[str], str, list[float] | None]]:
    """Yield each question's answers (as written, if known), its commonest one, and the weights."""
    column = WRITTEN_ANSWERS if WRITTEN_ANSWERS in labels.column_names else "answers"
    for batch in labels.to_batches(10_000):
        weights = batch["weights"].to_pylist() if "weights" in batch.column_names else repeat(None)
        answers, majorities = batch[column].to_pylist(), batch["answer"].to_pylist()
        yield from zip(answers, majorities, weights, strict=False)


def label_columns(evaluator: str) -> tuple[str, ...]:
    """Return the columns that scoring reads.

    VQA's evaluators get a table's answers cleaned. The others have their own rules, and so get the
    answers as they were written.
    """
    columns = _QUESTION_COLUMNS + _REFERENCE_COLUMNS
    return columns if evaluator in VQA_EVALUATORS else (*columns, WRITTEN_ANSWERS)


def is_stemmed(labels: pa.Table) -> bool:
    """Whether the answers are stemmed, as OK-VQA's are, which shows in each having a raw form."""
    lengths = [pc.list_value_length(labels[name]) for name in ("answers", "raw_answers")]
    return pc.all(pc.equal(*lengths)).as_py()


def _normalizer_for(labels: pa.Table) -> Callable[[str], str]:
    """Return the function that `accuracy_normalized` applies to predictions and references."""
    if not is_stemmed(labels):
        return normalize
    raw, stemmed = (pc.list_flatten(labels[name]) for name in ("raw_answers", "answers"))
    return learn_stemmer(raw.to_pylist(), stemmed.to_pylist())


def credits_of(scores: pa.Table, metric: str) -> pa.Table:
    """Return the `image` and `credit` of each question that `metric` averages over."""
    column = _COLUMN_BY_METRIC[metric]
    if column not in scores.column_names:
        return pa.table({"image": [], "credit": []})
    counted = pc.is_valid(scores[column])
    if metric.startswith("accuracy"):
        counted = pc.and_not(counted, scores["difficult"])
    if metric in ANSWER_TYPE_METRICS:
        counted = pc.and_(counted, pc.equal(scores["answer_type"], ANSWER_TYPE_METRICS[metric]))
    return pa.table({"image": scores["image"], "credit": scores[column]}).filter(counted)


def answer_metrics(scores: pa.Table, mean: _Mean = percentage) -> dict[str, float]:
    """Return the mean of each metric that has any question to average over."""
    by_metric = {metric: credits_of(scores, metric)["credit"].to_pylist() for metric in METRICS}
    return {metric: mean(credits) for metric, credits in by_metric.items() if credits}


def unrounded(credits: Sequence[float]) -> float:
    """Return the mean as a percentage, without rounding."""
    return 100 * fmean(credits)


def accuracy_by_question_type(scores: pa.Table, mean: _Mean = percentage) -> dict[str, float]:
    if "credit" not in scores.column_names:
        return {}
    groups = scores.filter(pc.invert(scores["difficult"])).group_by("question_type")
    lists = groups.aggregate([("credit", "list")]).sort_by("question_type").to_pydict()
    return dict(zip(lists["question_type"], map(mean, lists["credit_list"]), strict=True))


def accuracy_by_slice(scores: pa.Table, slices: Slices) -> dict[str, dict[str, float]]:
    """Return accuracy by column and value, or `multiple_choice` if there are only choices."""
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
    """Return the metric that is e-ViL's task score S_T, and so decides whose explanation counts.

    One metric serves all models' `tables` of scores. On A-OKVQA and VCR it is the choice, as in
    e-ViL and UMAE, if every model made one.
    """
    kinds = [{"credit", "choice_credit"}.intersection(table.column_names) for table in tables]
    all_chose = all("choice_credit" in columns for columns in kinds if columns)
    all_answered = all("credit" in columns for columns in kinds if columns)
    prefers_choice = evaluator in JUDGED_BY_CHOICE or not all_answered
    return "multiple_choice" if all_chose and prefers_choice else "accuracy"


def task_credits(scores: pa.Table, metric: str) -> pa.Table | None:
    """Return each question's `credit` (null where `metric` leaves it out) and `is_majority`."""
    if _COLUMN_BY_METRIC[metric] not in scores.column_names:
        return None
    credit = scores[_COLUMN_BY_METRIC[metric]]
    if metric == "multiple_choice" or "is_majority" not in scores.column_names:
        is_majority = pc.greater(credit.fill_null(0), 0)
    else:
        credit = pc.if_else(scores["difficult"], None, credit)
        is_majority = pc.and_not(scores["is_majority"], scores["difficult"])
    return pa.table({"credit": credit, "is_majority": is_majority})
