"""Plots of how the results came about: training, decoding sweeps and searches."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from math import ceil
from statistics import fmean
from typing import Any

from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from vqalab.report.page.drawing import (
    COLOURS,
    Plot,
    add_legend,
    add_panels,
    series_style,
    wrap_labels,
)
from vqalab.report.page.searches import search_plot
from vqalab.report.page.sweeps import sweep_plot
from vqalab.report.summary import RowSummary
from vqalab.report.table import group_by
from vqalab.study.records import JsonDict, SearchRecord

_Curve = list[JsonDict]
"""One run's `score` and `loss` in each epoch."""
_Curves = dict[str, dict[str, list[_Curve]]]
"""The runs' curves, by the stage's name and then by the row's label."""
_MAX_PLOTS_OF_A_KIND, _MAX_PANELS, _COLUMNS = 8, 12, 4


def plots(
    summaries: Sequence[RowSummary], sweeps: Sequence[JsonDict], searches: Sequence[SearchRecord]
) -> Iterator[Plot]:
    if curves := _learning_curves(summaries):
        yield _learning_plot(curves, "score", "Validation score")
        yield _learning_plot(curves, "loss", "Training loss")
    by_sweep = group_by(sweeps, "label", "task").values()
    yield from map(sweep_plot, islice(by_sweep, _MAX_PLOTS_OF_A_KIND))
    started = (search for search in searches if search.trials)
    yield from map(search_plot, islice(started, _MAX_PLOTS_OF_A_KIND))


def _learning_curves(summaries: Sequence[RowSummary]) -> _Curves:
    curves: _Curves = defaultdict(lambda: defaultdict(list))
    seen = set()
    for summary in summaries:
        for name, model in (pair for cell in summary.cells for pair in cell.trained.items()):
            is_from_training_loop = "best_epoch" in model.facts and bool(model.facts.get("curve"))
            if is_from_training_loop and model not in seen:
                seen.add(model)
                curves[name][summary.row.label].append(model.facts["curve"])
    return dict(islice(curves.items(), _MAX_PANELS))


def _learning_plot(curves: _Curves, field: str, title: str) -> Plot:
    labels = list(dict.fromkeys(label for rows in curves.values() for label in rows))
    plot = Plot(
        f"learning-{field}",
        f"{title} of each trained stage by epoch: the mean of the runs, within their range. "
        "A stage that rows share stands under the first of them.",
    )
    with plot.draw(0.7 + 1.6 * ceil(len(curves) / _COLUMNS)) as figure:
        for axes, name in zip(add_panels(figure, len(curves), _COLUMNS), curves, strict=True):
            for label, runs in curves[name].items():
                _draw_runs(axes, runs, field, _line_style(labels.index(label)))
            axes.set_title(*wrap_labels([name], 20))
            axes.set_ylabel(title if axes.get_subplotspec().is_first_col() else "")
            axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
        lines = [Line2D([], [], **_line_style(index)) for index in range(len(labels))]
        add_legend(figure, lines, labels)
        figure.supxlabel("Epoch", size=9)
    return plot


def _line_style(index: int) -> dict[str, Any]:
    return series_style(index) | {"linestyle": "--" if index >= len(COLOURS) else "-"}


def _draw_runs(axes: Any, runs: Sequence[_Curve], field: str, style: dict[str, Any]) -> None:
    """Draw the runs' mean as a line, and their range as a band."""
    values = [[point[field] for point in epoch if point] for epoch in zip_longest(*runs)]
    epochs = range(1, len(values) + 1)
    axes.plot(epochs, list(map(fmean, values)), markevery=ceil(len(values) / 5), **style)
    low, high = list(map(min, values)), list(map(max, values))
    axes.fill_between(epochs, low, high, color=style["color"], alpha=0.15, linewidth=0)
