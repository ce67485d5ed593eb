"""The report's tables as plain text cells, for any format to draw."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Decimal

from vqalab.data.parts import CHANGED_VAL, VAL
from vqalab.metrics.answers import ANSWER_TYPE_METRICS, METRICS
from vqalab.metrics.explanations import ORDER
from vqalab.report.statistics import ALPHA, Estimate
from vqalab.report.summary import RowSummary
from vqalab.study.plan import Plan
from vqalab.study.study import spelled

ABSENT = "–"
METRIC_TITLES = {
    "accuracy": "Accuracy", "accuracy_normalized": "Normalized", "accuracy_yes_no": "Yes/no",
    "accuracy_number": "Number", "accuracy_other": "Other", "multiple_choice": "Choice",
    "answer_bertscore": "BERTScore", "questions": "Questions", "bleu1": "BLEU-1", "bleu2": "BLEU-2",
    "bleu3": "BLEU-3", "bleu4": "BLEU-4", "meteor": "METEOR", "rouge_l": "ROUGE-L",
    "cider": "CIDEr", "spice": "SPICE", "bertscore": "BERTScore",
    "s_t": "S_T", "s_e": "S_E", "s_o": "S_O",
}  # fmt: skip


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1
    """The first so many hold text; the rest are numbers, set flush right."""


def tables_of(plan: Plan, summaries: Sequence[RowSummary]) -> list[Table]:
    tables = [
        _accuracy(plan, summaries),
        _differences(summaries),
        _explanations(summaries),
        _by_split(summaries),
        _validation(summaries),
        _searches(plan),
    ]
    return [table for table in tables if table.rows]


def _accuracy(plan: Plan, summaries: Sequence[RowSummary]) -> Table:
    columns = [name for name in METRICS[1:] if any(name in summary.test for summary in summaries)]
    if len(ANSWER_TYPE_METRICS.keys() & columns) < 2:
        columns = [name for name in columns if name not in ANSWER_TYPE_METRICS]
    for name in {"accuracy_normalized", "multiple_choice"}.intersection(columns):
        if all(_mean(s.test.get("accuracy")) == _mean(s.test.get(name)) for s in summaries):
            columns.remove(name)
    compared = any(summary.differences for summary in summaries)
    datasets = dict.fromkeys(summary.row.recipe.data.label for summary in summaries)
    return Table(
        f"{plan.study.name}: test accuracy on {', '.join(datasets)}",
        [
            "Variant",
            "Seeds",
            "Accuracy",
            *(METRIC_TITLES[name] for name in columns),
            *["Δ"] * compared,
        ],
        [
            [
                summary.row.label,
                _runs(plan, summary),
                with_interval(summary.test.get("accuracy")),
                *(_mean(summary.test.get(name)) for name in columns),
                *[_marked(summary.differences.get("accuracy")) if summary.baseline else ""]
                * compared,
            ]
            for summary in summaries
        ],
    )


def _runs(plan: Plan, summary: RowSummary) -> str:
    seeds = len(plan.study.outline.seeds)
    splits = summary.wanted // seeds
    if len(summary.cells) < summary.wanted:
        return f"{len(summary.cells)}/{summary.wanted}" + " runs" * (splits > 1)
    return f"{seeds} × {splits} splits" if splits > 1 else str(seeds)


def _differences(summaries: Sequence[RowSummary]) -> Table:
    compared = [
        (summary.row, summary.baseline, difference)
        for summary in summaries
        if summary.baseline and (difference := summary.differences.get("accuracy"))
        if difference.half_width is not None
    ]
    split = any(difference.split_standard_error is not None for *_, difference in compared)
    return Table(
        "Paired differences in test accuracy",
        ["Variant", "Baseline", "Δ", "s.e.", *["s.e. of splits"] * split, "p (Holm)"],
        [
            [
                row.label,
                baseline.label,
                with_interval(difference, sign="+"),
                number(difference.standard_error),
                *[number(difference.split_standard_error)] * split,
                p_value(difference.p),
            ]
            for row, baseline, difference in compared
        ],
        text_columns=2,
    )


def _explanations(summaries: Sequence[RowSummary]) -> Table:
    columns = [name for name in ORDER[3:] if any(name in s.explanations for s in summaries)]
    return Table(
        "Test explanation scores",
        ["Variant", *(METRIC_TITLES[name] for name in columns)],
        [
            [summary.row.label, *(number(summary.explanations.get(name)) for name in columns)]
            for summary in summaries
            if summary.explanations
        ],
    )


def _by_split(summaries: Sequence[RowSummary]) -> Table:
    splits = sorted({split for s in summaries for split in s.by_split if split is not None})
    return Table(
        "Test accuracy by split seed",
        ["Variant", *map(str, splits)],
        [
            [summary.row.label, *(number(summary.by_split.get(split)) for split in splits)]
            for summary in summaries
            if len(splits) > 1
        ],
    )


def _validation(summaries: Sequence[RowSummary]) -> Table:
    titles = {VAL: "Train's priors", CHANGED_VAL: "Changed priors"}
    parts = [part for part in titles if any(part in summary.validation for summary in summaries)]
    return Table(
        "Validation accuracy of the same models",
        ["Variant", *(titles[part] if CHANGED_VAL in parts else "Accuracy" for part in parts)],
        [
            [summary.row.label, *(number(summary.validation.get(part)) for part in parts)]
            for summary in summaries
            if parts
        ],
    )


def _searches(plan: Plan) -> Table:
    split = any(search.split_seed is not None for search in plan.searches)
    return Table(
        "Settings chosen by search",
        ["Tuned on", "Settings", *["Split seed"] * split, "Trials", "Validation"],
        [
            [
                search.rows[0].label,
                spelled(search.winner.values) if search.winner else ABSENT,
                *[ABSENT if search.split_seed is None else str(search.split_seed)] * split,
                f"{len(search.trials)}/{search.settings.trials}",
                number(search.winner.score if search.winner else None),
            ]
            for search in plan.searches
        ],
        text_columns=2,
    )


def number(value: float | None, sign: str = "") -> str:
    if value is None:
        return ABSENT
    rounded = Decimal(f"{value:.9f}").quantize(Decimal("0.01"), ROUND_HALF_UP)
    return f"{rounded:{sign}z}".replace("-", "−")


def _mean(estimate: Estimate | None) -> str:
    return number(estimate.mean if estimate else None)


def with_interval(estimate: Estimate | None, sign: str = "") -> str:
    if estimate is None or estimate.half_width is None:
        return _mean(estimate)
    return f"{number(estimate.mean, sign)} ± {number(estimate.half_width)}"


def _marked(difference: Estimate | None) -> str:
    if difference is None:
        return ABSENT
    return number(difference.mean, "+") + "*" * (difference.p is not None and difference.p < ALPHA)


def p_value(p: float | None) -> str:
    if p is None:
        return ABSENT
    return "< 0.001" if p < 0.001 else f"{p:.3f}"
