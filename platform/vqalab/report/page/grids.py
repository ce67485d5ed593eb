"""Plots of a grid: a heat map for each pair of axes, and a curve along each numeric one."""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice
from typing import Any

import numpy as np
from matplotlib import colormaps

from vqalab.metrics.statistics import Estimate
from vqalab.report.grid_effects import VariantGrid, variant_grids
from vqalab.report.page.drawing import Plot, add_legend, height_of, series_style, wrap_labels
from vqalab.report.page.effects import TRAIN_SHARE
from vqalab.report.summary import RowSummary, split_blocks
from vqalab.report.table import ABSENT, number
from vqalab.study.rows import format_value
from vqalab.study.study import Study

_MAX_PLOTS_OF_A_KIND, _MAX_LABELLED_VALUES = 12, 12
_Means = dict[tuple[int, ...], Estimate]


def plots(study: Study, summaries: Sequence[RowSummary]) -> Iterator[Plot]:
    grids = {
        on_dataset: variant_grids(study, block, "accuracy")
        for on_dataset, block in split_blocks(summaries).items()
    }
    for draw in (_heat_maps, _curves):
        drawn = (plot for on_dataset, block in grids.items() for plot in draw(block, on_dataset))
        yield from islice(drawn, _MAX_PLOTS_OF_A_KIND)


def _heat_maps(grids: Sequence[VariantGrid], on_dataset: str) -> Iterator[Plot]:
    for grid in grids:
        for pair in combinations(range(len(grid.axes)), 2):
            if len(means := grid.design.means(pair)) > 1:
                yield _heat_map(grid, pair, means, on_dataset)


def _heat_map(grid: VariantGrid, pair: tuple[int, int], means: _Means, on_dataset: str) -> Plot:
    down, across = (list(grid.axes)[axis] for axis in pair)
    averaged = ", averaged over the other axes" if len(grid.axes) > 2 else ""
    plot = Plot(
        "heat-map",
        f"Test accuracy of {grid.label}{on_dataset} by {down} and {across}{averaged}. The colours "
        "span these scores, however small their differences.",
    )
    scores = np.full((len(grid.axes[down]), len(grid.axes[across])), np.nan)
    for levels, estimate in means.items():
        scores[levels] = estimate.mean
    with plot.draw(0.85) as figure:
        axes = figure.subplots()
        colours = colormaps["Blues"].with_extremes(bad="#eee")
        mesh = axes.pcolormesh(*(np.arange(n) for n in scores.shape[::-1]), scores, cmap=colours)
        figure.colorbar(mesh, label="Accuracy")
        if max(scores.shape) <= _MAX_LABELLED_VALUES:
            for (row, column), score in np.ndenumerate(scores):
                is_known = not np.isnan(score)
                ink = "white" if is_known and mesh.norm(score) > 0.6 else "black"
                text = number(score) if is_known else ABSENT
                axes.text(column, row, text, ha="center", va="center", color=ink)
        _name_ticks(axes.yaxis, down, grid.axes[down], range(len(scores)))
        _name_ticks(axes.xaxis, across, grid.axes[across], range(scores.shape[1]))
        axes.invert_yaxis()
    return plot


def _curves(grids: Sequence[VariantGrid], on_dataset: str) -> Iterator[Plot]:
    for key, values in {key: values for g in grids for key, values in g.axes.items()}.items():
        # The share of train has a plot of its own, over the number of questions.
        if key != TRAIN_SHARE and all(type(value) in (int, float) for value in values):
            reached = (grid for grid in grids if key in grid.axes)
            lines = {g.label: g.design.means((list(g.axes).index(key),)) for g in reached}
            if any(len(means) > 1 for means in lines.values()):
                yield _curve(key, values, lines, on_dataset)


def _curve(key: str, values: Sequence[float], lines: dict[str, _Means], on_dataset: str) -> Plot:
    plot = Plot(
        "axis",
        f"Test accuracy{on_dataset} along {key}, averaged over any other axes, with 95% intervals "
        "where there are any. Paired effects can be surer than these overlaps suggest.",
    )
    with plot.draw(2.5) as figure:
        axes, handles = figure.subplots(), []
        for index, means in enumerate(lines.values()):
            points = sorted((values[n], e.mean, e.half_width or 0) for (n,), e in means.items())
            xs, scores, errors = np.reshape(points, (-1, 3)).T
            handles.append(axes.errorbar(xs, scores, errors, capsize=3, **series_style(index)))
        if min(values) > 0 and max(values) >= 8 * min(values):
            axes.set_xscale("log")
        axes.set(xlabel=key, ylabel="Accuracy")
        if len(values) <= _MAX_LABELLED_VALUES:
            axes.minorticks_off()
            _name_ticks(axes.xaxis, key, values, values)
        add_legend(figure, handles, lines)
    return plot


def _name_ticks(axis: Any, key: str, values: Sequence[Any], places: Sequence[float]) -> None:
    """Write an axis's values, or every few of them if there are many, and make room for them."""
    step = -(-len(values) // _MAX_LABELLED_VALUES)
    labels = list(map(format_value, values[::step]))
    if axis.axis_name == "y":
        labels = wrap_labels(labels, 24)
        room = len(labels) * (height_of(labels) + 0.3)
    elif max(map(len, labels)) * len(labels) > 60:
        labels = wrap_labels(labels, 24 if len(labels) < 7 else 40)
        axis.set_tick_params(labelrotation=90)
        room = 0.075 * max(len(line) for label in labels for line in label.splitlines())
    else:
        room = height_of(labels)
    axis.figure.set_figheight(axis.figure.get_figheight() + room)
    axis.set_ticks(list(places[::step]), labels)
    axis.set_label_text(key)
