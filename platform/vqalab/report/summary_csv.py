"""A study's estimates in long form, for plotting elsewhere."""

from collections.abc import Iterator, Sequence
from typing import Any

from vqalab.report.formats import csv_text
from vqalab.report.summary import RowSummary

_HEADER = (
    "variant", "label", "dataset", "metric", "runs", "runs_wanted", "mean", "half_width",
    "baseline", "difference", "difference_half_width", "difference_standard_error",
    "difference_split_standard_error", "p_holm",
)  # fmt: skip


def summary_csv(summaries: Sequence[RowSummary]) -> str:
    """Return table.csv, which has a line for each row and metric."""
    return csv_text(_HEADER, _lines(summaries))


def _lines(summaries: Sequence[RowSummary]) -> Iterator[list[Any]]:
    for summary in summaries:
        row = summary.row
        for metric in [name for name in summary.test if name != "questions"] or ["accuracy"]:
            score, gap = summary.test.get(metric), summary.differences.get(metric)
            line: list[Any] = [row.variant, row.label, summary.data.label, metric]
            line += [len(summary.cells), summary.runs_wanted]
            line += [score.mean, score.half_width] if score else [None] * 2
            if gap and (baseline := summary.baseline_for(metric)):
                line += [baseline.label, gap.mean, gap.half_width, gap.standard_error]
                line += [gap.split_standard_error, gap.p]
            else:
                line += [None] * 6
            yield line
