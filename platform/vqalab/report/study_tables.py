"""A study's tables."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from vqalab.data.parts import CHANGED_VAL, VAL
from vqalab.metrics.answers import ANSWER_TYPE_METRICS, METRICS
from vqalab.metrics.explanations import REPORTED
from vqalab.metrics.statistics import estimate_over_runs
from vqalab.report.decoding_tables import same_subset_tables, sweep_tables
from vqalab.report.samples import slice_metric, slices_in
from vqalab.report.summary import RowSummary, other_methods, split_blocks
from vqalab.report.table import (
    ABSENT,
    METRIC_TITLES,
    Table,
    format_interval,
    format_mean,
    format_p,
    group_by,
    number,
)
from vqalab.report.verdicts import format_verdict
from vqalab.study.records import JsonDict, SearchRecord, StudyRecord
from vqalab.study.rows import spelled
from vqalab.study.study import Study

_NOT_RUN = "{} (not run)"


def study_tables(record: StudyRecord, summaries: Sequence[RowSummary]) -> list[Table]:
    """Return the tables that have any rows, in the order in which the report shows them."""
    tables = []
    for on_dataset, block in split_blocks(summaries).items():
        details = [
            _difference_table(block, record.study),
            *_slice_tables(block),
            _explanation_table(block),
            _explanation_difference_table(block, record.study),
            _published_table(block, record.study),
            *_split_tables(block),
            *_validation_tables(block),
        ]
        tables.append(_accuracy_table(record.study, block))
        tables += [replace(table, title=table.title + on_dataset) for table in details]
    tables += [*same_subset_tables(record.same_subset), *sweep_tables(record.sweeps)]
    tables += [_component_table(record.component_scores), _search_table(record.searches)]
    return [table for table in tables if table.rows]


def _accuracy_table(study: Study, summaries: Sequence[RowSummary]) -> Table:
    columns = {
        "Variant": [s.label for s in summaries],
        "Seeds": [_format_run_count(s, len(study.split_seeds(s.row))) for s in summaries],
        "Accuracy": [format_interval(s.test.get("accuracy")) for s in summaries],
    }
    metrics = [metric for metric in METRICS[1:] if any(metric in s.test for s in summaries)]
    if len(ANSWER_TYPE_METRICS.keys() & metrics) < 2:
        metrics = [metric for metric in metrics if metric not in ANSWER_TYPE_METRICS]
    accuracies = [format_mean(s.test.get("accuracy")) for s in summaries]
    for metric in metrics:
        means = [format_mean(s.test.get(metric)) for s in summaries]
        if means != accuracies or metric not in ("accuracy_normalized", "multiple_choice"):
            columns[METRIC_TITLES[metric]] = means
    if any(bertscores := [s.test.get("answer_bertscore") for s in summaries]):
        columns["BERTScore"] = list(map(format_mean, bertscores))
    if any(s.differences for s in summaries):
        columns["Δ"] = [_format_difference(s, "accuracy") for s in summaries]
    if any(s.decision for s in summaries):
        columns["Verdict"] = list(map(format_verdict, summaries))
    others = {
        n: s["accuracy"] for n, s in other_methods(study, summaries).items() if "accuracy" in s
    }
    if others or any("accuracy" in s.published for s in summaries):
        columns["Published"] = [number(s.published.get("accuracy")) for s in summaries]
    for name, accuracy in others.items():
        cells = {"Variant": _NOT_RUN.format(name), "Published": number(accuracy)}
        for title, column in columns.items():
            column.append(cells.get(title, ABSENT))
    datasets = dict.fromkeys(s.data.label for s in summaries)
    table = Table.from_columns(f"{study.name}: test accuracy on {', '.join(datasets)}", columns)
    return replace(table, highlighted=tuple(n for n, s in enumerate(summaries) if s.is_best))


def _format_run_count(summary: RowSummary, splits: int) -> str:
    seeds = "fixed" if summary.row.is_fixed else summary.runs_wanted // splits
    if len(summary.cells) < summary.runs_wanted:
        fraction = f"{len(summary.cells)}/{summary.runs_wanted}"
        return f"{fraction} runs" if splits > 1 else fraction
    return f"{seeds} × {splits} splits" if splits > 1 else str(seeds)


def _format_difference(summary: RowSummary, metric: str) -> str:
    """Return the row's difference from its baseline, with a star if it is significant."""
    if summary.baseline is None:
        return ""
    if (difference := summary.differences.get(metric)) is None:
        return ABSENT
    return number(difference.mean, "+") + ("*" if difference.is_significant else "")


def _difference_table(summaries: Sequence[RowSummary], study: Study) -> Table:
    compared = [s for s in summaries if "accuracy" in s.differences]
    compared = [s for s in compared if s.differences["accuracy"].half_width is not None]
    gaps = [s.differences["accuracy"] for s in compared]
    columns = {
        "Variant": [s.row.label for s in compared],
        "Baseline": [s.baseline.label for s in compared if s.baseline],
        "Δ": [format_interval(gap, sign="+") for gap in gaps],
        "s.e.": [number(gap.standard_error) for gap in gaps],
    }
    if any(gap.split_standard_error is not None for gap in gaps):
        columns["s.e. of splits"] = [number(gap.split_standard_error) for gap in gaps]
    if study.sequential:
        columns["Seeds"] = [str(s.decision.seeds) if s.decision else ABSENT for s in compared]
    columns[_p_title(study)] = [format_p(gap.p) for gap in gaps]
    return Table.from_columns("Paired differences in test accuracy", columns, text_columns=2)


def _p_title(study: Study) -> str:
    return "p (corrected)" if study.sequential else "p (Holm)"


def _slice_tables(summaries: Sequence[RowSummary]) -> Iterator[Table]:
    """Yield a table for each of the data's `slices` columns."""
    rows_of = defaultdict(list)
    header = ["Value", "Variant", "Questions", "Accuracy"]
    if has_differences := any(summary.differences for summary in summaries):
        header.append("Δ")
    for summary in [s for s in summaries if s.cells]:
        runs = [slices_in(part) for part in summary.test_parts]
        for column, by_value in runs[0].items():
            for value in by_value:
                if accuracy := summary.test.get(metric := slice_metric(column, value)):
                    count = fmean(len(run[column][value]) for run in runs)
                    row = [value, summary.label, f"{count:,.0f}", format_interval(accuracy)]
                    if has_differences:
                        row.append(_format_difference(summary, metric))
                    rows_of[column].append(row)
    for column, rows in rows_of.items():
        rows.sort(key=lambda row: row[0].casefold())
        yield Table(f"Test accuracy by {column}", header, rows, text_columns=2)


def _explanation_table(summaries: Sequence[RowSummary]) -> Table:
    explaining = [s for s in summaries if "questions" in s.test]
    columns = {
        "Variant": [s.label for s in explaining],
        "Questions": [f"{s.test['questions'].mean:,.0f}" for s in explaining],
    }
    for metric in REPORTED:
        if any(metric in s.test for s in summaries):
            write = format_interval if metric == "s_e" else format_mean
            columns[METRIC_TITLES[metric]] = [write(s.test.get(metric)) for s in explaining]
    return Table.from_columns("Test explanation scores", columns)


def _explanation_difference_table(summaries: Sequence[RowSummary], study: Study) -> Table:
    rows = [
        [s.label, baseline.label, METRIC_TITLES[metric], format_interval(gap, "+"), format_p(gap.p)]
        for s in summaries
        for metric in ("answer_bertscore", *REPORTED)
        if (baseline := s.baseline_for(metric)) and (gap := s.differences.get(metric))
    ]
    header = ["Variant", "Baseline", "Metric", "Δ", _p_title(study)]
    return Table("Paired differences in test explanation scores", header, rows, text_columns=3)


def _published_table(summaries: Sequence[RowSummary], study: Study) -> Table:
    rows = []
    for summary in summaries:
        for metric, published in summary.published.items():
            if metric != "accuracy":
                ours = format_interval(summary.test.get(metric))
                rows.append([summary.label, METRIC_TITLES[metric], ours, number(published)])
    for name, scores in other_methods(study, summaries).items():
        for metric in [metric for metric in scores if metric != "accuracy"]:
            rows.append(
                [_NOT_RUN.format(name), METRIC_TITLES[metric], ABSENT, number(scores[metric])]
            )
    header = ["Variant", "Metric", "Ours", "Published"]
    return Table("Other published scores", header, rows, text_columns=2)


def _component_table(component_scores: Sequence[JsonDict]) -> Table:
    rows = []
    for (label, dataset), runs in group_by(component_scores, "label", "dataset").items():
        for component in runs[0]["scores"]:
            values = [run["scores"][component] for run in runs if component in run["scores"]]
            rows.append([label, dataset, component, format_interval(estimate_over_runs(values))])
    header = ["Variant", "Dataset", "Part", "Score"]
    return Table("Each part on its own, on test; ± is over runs only", header, rows, text_columns=3)


def _split_tables(summaries: Sequence[RowSummary]) -> Iterator[Table]:
    """Yield the table of accuracy by split seed, if there are several."""
    seeds = sorted({seed for s in summaries for seed in s.by_split if seed is not None})
    if len(seeds) > 1:
        rows = [[s.label, *(number(s.by_split.get(seed)) for seed in seeds)] for s in summaries]
        yield Table("Test accuracy by split seed", ["Variant", *map(str, seeds)], rows)


def _validation_tables(summaries: Sequence[RowSummary]) -> Iterator[Table]:
    """Yield the table of validation accuracy, if any row has one."""
    titles = {VAL: "Train's priors", CHANGED_VAL: "Changed priors"}
    if parts := [part for part in titles if any(part in s.validation for s in summaries)]:
        header = [titles[part] if CHANGED_VAL in parts else "Accuracy" for part in parts]
        ours = [summary for summary in summaries if not summary.row.is_imported]
        rows = [[s.label, *(number(s.validation.get(part)) for part in parts)] for s in ours]
        yield Table("Validation accuracy of the same models", ["Variant", *header], rows)


def _search_table(searches: Sequence[SearchRecord]) -> Table:
    columns = {
        "Tuned on": [s.rows[0].label for s in searches],
        "Settings": [spelled(s.winner.values) if s.winner else ABSENT for s in searches],
    }
    seeds = [s.split_seed for s in searches]
    if any(seed is not None for seed in seeds):
        columns["Split seed"] = [ABSENT if seed is None else str(seed) for seed in seeds]
    columns["Trials"] = [f"{len(s.trials)}/{s.trials_wanted}" for s in searches]
    columns["Validation"] = [number(s.winner.score) if s.winner else ABSENT for s in searches]
    return Table.from_columns("Settings chosen by search", columns, text_columns=2)
