"""Plots of the table's estimates."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

from vqalab.data.parts import CHANGED_VAL, VAL
from vqalab.report.page.drawing import (
    COLOURS,
    Plot,
    add_legend,
    height_of,
    series_style,
    wrap_labels,
)
from vqalab.report.summary import RowSummary, split_blocks
from vqalab.study.rows import spelled

TRAIN_SHARE = "data.train_share"


def plots(summaries: Sequence[RowSummary]) -> Iterator[Plot]:
    for on_dataset, block in split_blocks(summaries).items():
        if compared := [s for s in block if "accuracy" in s.differences]:
            yield _difference_plot(compared, on_dataset)
        if shifted := [s for s in block if VAL in s.validation and s.data.has_changing_priors]:
            yield _domain_plot(shifted, on_dataset)
        if sized := [s for s in block if TRAIN_SHARE in s.row.point and "accuracy" in s.test]:
            yield _data_size_plot(sized, on_dataset)


def _difference_plot(summaries: Sequence[RowSummary], on_dataset: str) -> Plot:
    baselines = {summary.baseline.label for summary in summaries if summary.baseline}
    baseline = baselines.pop() if len(baselines) == 1 else "each row's baseline"
    plot = Plot(
        "effects",
        f"Paired differences from {baseline} in test accuracy{on_dataset}, with their intervals "
        "where there are any. A filled point has a corrected p below 0.05.",
    )
    with plot.draw(0.8) as figure:
        axes = _add_row_axes(figure, summaries)
        axes.axvline(0, color="grey", linewidth=0.8)
        for row, summary in enumerate(summaries):
            gap = summary.differences["accuracy"]
            fill = COLOURS[0] if gap.is_significant else "white"
            axes.errorbar(gap.mean, row, xerr=gap.half_width, fmt="o", color=COLOURS[0], mfc=fill)
        axes.set_xlabel("Δ accuracy, in points")
    return plot


def _domain_plot(summaries: Sequence[RowSummary], on_dataset: str) -> Plot:
    plot = Plot(
        "domains",
        f"The same checkpoints with train's priors and with changed ones{on_dataset}. A model that "
        "gains on test only by losing in domain has traded one prior for another.",
    )
    series: dict[str, list[Any]] = {
        "In domain (validation)": [s.validation[VAL] for s in summaries],
        "Changed priors (validation)": [s.validation.get(CHANGED_VAL) for s in summaries],
        "Changed priors (test)": [s.test["accuracy"].mean for s in summaries],
    }
    with plot.draw(0.8) as figure:
        axes, rows = _add_row_axes(figure, summaries), range(len(summaries))
        first, *_, last = series.values()
        axes.hlines(rows, first, last, color="lightgrey", zorder=1)
        for (title, values), colour, marker in zip(series.items(), COLOURS, "o|D", strict=False):
            if any(value is not None for value in values):
                axes.plot(values, rows, marker, color=colour, label=title, markeredgewidth=1.5)
        axes.set_xlabel("Accuracy")
        add_legend(figure, *axes.get_legend_handles_labels())
    return plot


def _data_size_plot(summaries: Sequence[RowSummary], on_dataset: str) -> Plot:
    caption = f"Test accuracy{on_dataset} by the amount of training data, with 95% intervals."
    plot, lines = Plot("data-sizes", caption), defaultdict(list)
    for summary in summaries:
        others = {key: value for key, value in summary.row.point.items() if key != TRAIN_SHARE}
        label = f"{summary.row.variant_label} {spelled(others)}".strip()
        size = fmean(cell.data.split.train.size for cell in summary.cells)
        accuracy = summary.test["accuracy"]
        lines[label].append((size, accuracy.mean, accuracy.half_width or 0))
    with plot.draw(3) as figure:
        axes, handles = figure.subplots(), []
        for index, points in enumerate(lines.values()):
            sizes, means, errors = zip(*sorted(points), strict=True)
            handles.append(axes.errorbar(sizes, means, errors, **series_style(index)))
        axes.set(xscale="log", xlabel="Training questions", ylabel="Accuracy")
        add_legend(figure, handles, lines)
    return plot


def _add_row_axes(figure: Any, summaries: Sequence[RowSummary]) -> Any:
    """Return axes that list the rows' labels from top to bottom, and make room for them."""
    axes, labels = figure.subplots(), wrap_labels(summary.label for summary in summaries)
    figure.set_figheight(figure.get_figheight() + len(labels) * (height_of(labels) + 0.15))
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(summaries) - 0.5, -0.5)
    axes.grid(axis="x", color="#eee")
    axes.set_axisbelow(True)
    return axes
