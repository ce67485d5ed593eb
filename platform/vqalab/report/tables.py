"""A study's tables."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from vqalab.data.parts import CHANGED_VAL, TEST, VAL
from vqalab.metrics.answers import ANSWER_TYPE_METRICS, METRICS
from vqalab.metrics.explanations import REPORTED
from vqalab.report.decoding import Record, grouped, same_subset_tables, sweep_tables
from vqalab.report.samples import slice_metric, slices_in
from vqalab.report.statistics import ALPHA, Estimate, estimate_over_runs
from vqalab.report.summary import RowSummary, in_blocks
from vqalab.report.table import (
    ABSENT,
    METRIC_TITLES,
    Table,
    mean_of,
    number,
    p_value,
    with_interval,
)
from vqalab.study.plan import Plan
from vqalab.study.rows import spelled


def tables_of(
    plan: Plan,
    summaries: Sequence[RowSummary],
    sweeps: Sequence[Record],
    same_subset: Sequence[Record],
    parts: Sequence[Record],
) -> list[Table]:
    tables = []
    for block in in_blocks(summaries):
        where = f" on {block[0].block}" if block[0].block else ""
        others = [
            _differences(block),
            *_slices(block),
            _explanations(block),
            _explanation_differences(block),
            _published(block),
            _by_split(block),
            _validation(block),
        ]
        tables += [_accuracy(plan, block), *(replace(t, title=t.title + where) for t in others)]
    tables += [
        *same_subset_tables(same_subset),
        *sweep_tables(sweeps),
        _parts(parts),
        _searches(plan),
    ]
    return [table for table in tables if table.rows]


def _accuracy(plan: Plan, summaries: Sequence[RowSummary]) -> Table:
    columns = [name for name in METRICS[1:] if any(name in summary.test for summary in summaries)]
    if len(ANSWER_TYPE_METRICS.keys() & columns) < 2:
        columns = [name for name in columns if name not in ANSWER_TYPE_METRICS]
    for name in {"accuracy_normalized", "multiple_choice"}.intersection(columns):
        if all(mean_of(s.test.get("accuracy")) == mean_of(s.test.get(name)) for s in summaries):
            columns.remove(name)
    worded = any("answer_bertscore" in summary.explanations for summary in summaries)
    compared = any(summary.differences for summary in summaries)
    published = any("accuracy" in summary.published for summary in summaries)
    datasets = dict.fromkeys(summary.data.label for summary in summaries)
    return Table(
        f"{plan.study.name}: test accuracy on {', '.join(datasets)}",
        [
            "Variant",
            "Seeds",
            "Accuracy",
            *(METRIC_TITLES[name] for name in columns),
            *["BERTScore"] * worded,
            *["Δ"] * compared,
            *["Published"] * published,
        ],
        [
            [
                summary.label,
                _runs(plan, summary),
                with_interval(summary.test.get("accuracy")),
                *(mean_of(summary.test.get(name)) for name in columns),
                *[mean_of(summary.explanations.get("answer_bertscore"))] * worded,
                *[_marked(summary.differences.get("accuracy")) if summary.baseline else ""]
                * compared,
                *[number(summary.published.get("accuracy"))] * published,
            ]
            for summary in summaries
        ],
    )


def _runs(plan: Plan, summary: RowSummary) -> str:
    seeds = len(plan.study.schema.seeds)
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


def _slices(summaries: Sequence[RowSummary]) -> Iterator[Table]:
    by_column = defaultdict(list)
    compared = any(summary.differences for summary in summaries)
    for summary in (summary for summary in summaries if summary.cells):
        sizes = [slices_in(summary.scored(cell)[TEST]) for cell in summary.cells]
        for column, by_value in sizes[0].items():
            for value in by_value:
                if estimate := summary.test.get(metric := slice_metric(column, value)):
                    count = fmean(len(own[column][value]) for own in sizes)
                    row = [value, summary.label, f"{count:,.0f}", with_interval(estimate)]
                    gap = _marked(summary.differences.get(metric)) if summary.baseline else ""
                    by_column[column].append([*row, gap] if compared else row)
    for column, rows in by_column.items():
        header = ["Value", "Variant", "Questions", "Accuracy", *(["Δ"] if compared else [])]
        rows.sort(key=lambda row: row[0].casefold())
        yield Table(f"Test accuracy by {column}", header, rows, text_columns=2)


def _explanations(summaries: Sequence[RowSummary]) -> Table:
    columns = [name for name in REPORTED if any(name in s.explanations for s in summaries)]
    explaining = [summary for summary in summaries if "questions" in summary.explanations]

    def shown(summary: RowSummary, name: str) -> str:
        return (with_interval if name == "s_e" else mean_of)(summary.explanations.get(name))

    return Table(
        "Test explanation scores",
        ["Variant", "Questions", *(METRIC_TITLES[name] for name in columns)],
        [
            [s.label, f"{s.explanations['questions'].mean:,.0f}", *(shown(s, n) for n in columns)]
            for s in explaining
        ],
    )


def _explanation_differences(summaries: Sequence[RowSummary]) -> Table:
    return Table(
        "Paired differences in test explanation scores",
        ["Variant", "Baseline", "Metric", "Δ", "p (Holm)"],
        [
            [
                summary.label,
                baseline.label,
                METRIC_TITLES[metric],
                with_interval(difference, sign="+"),
                p_value(difference.p),
            ]
            for summary in summaries
            for metric in ("answer_bertscore", *REPORTED)
            if (baseline := summary.baseline_for(metric))
            and (difference := summary.differences.get(metric))
        ],
        text_columns=3,
    )


def _published(summaries: Sequence[RowSummary]) -> Table:
    return Table(
        "Other published scores",
        ["Variant", "Metric", "Ours", "Published"],
        [
            [
                s.label,
                METRIC_TITLES[name],
                with_interval((s.test | s.explanations).get(name)),
                number(value),
            ]
            for s in summaries
            for name, value in s.published.items()
            if name != "accuracy"
        ],
        text_columns=2,
    )


def part_records(plan: Plan) -> Iterator[Record]:
    for entry in plan.entries:
        for dataset, stage in (
            entry.cell.component_scores.items() if entry.cell and plan.is_finished(entry) else ()
        ):
            scores = plan.cache.artefact(stage).facts["scores"]
            yield entry.identity | {"dataset": dataset.settings.label, "scores": scores}


def _parts(records: Sequence[Record]) -> Table:
    rows = []
    for names, runs in grouped(records, "label", "dataset").items():
        for part in runs[0]["scores"]:
            values = [run["scores"][part] for run in runs if part in run["scores"]]
            rows.append([*names, part, with_interval(estimate_over_runs(values))])
    header = ["Variant", "Dataset", "Part", "Score"]
    return Table("Each part on its own, on test; ± is over runs only", header, rows, text_columns=3)


def _by_split(summaries: Sequence[RowSummary]) -> Table:
    splits = sorted({split for s in summaries for split in s.by_split if split is not None})
    return Table(
        "Test accuracy by split seed",
        ["Variant", *map(str, splits)],
        [
            [summary.label, *(number(summary.by_split.get(split)) for split in splits)]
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
            [summary.label, *(number(summary.validation.get(part)) for part in parts)]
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


def _marked(difference: Estimate | None) -> str:
    if difference is None:
        return ABSENT
    return number(difference.mean, "+") + "*" * (difference.p is not None and difference.p < ALPHA)
