"""Plots of how the results came about: training, decoding sweeps and searches."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from statistics import fmean
from typing import Any

from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from vqalab.report.decoding import Record, grouped
from vqalab.report.page.drawing import Plot, line_style, panels, rows_for, short
from vqalab.report.page.searches import search_plot
from vqalab.report.page.sweeps import sweep_plot
from vqalab.report.summary import RowSummary
from vqalab.study.plan import Plan

Curve = list[dict[str, Any]]
_Curves = dict[str, dict[str, list[Curve]]]
"""By the stage's name, then by the row's label."""
_MOST_PLOTS_OF_A_KIND = 8
_MOST_PANELS, _COLUMNS = 12, 4


def plots(plan: Plan, summaries: Sequence[RowSummary], sweeps: Sequence[Record]) -> Iterator[Plot]:
    if curves := _curves(plan, summaries):
        yield _learning(curves, "score", "Validation score")
        yield _learning(curves, "loss", "Training loss")
    by_sweep = grouped(sweeps, "label", "task").values()
    yield from map(sweep_plot, islice(by_sweep, _MOST_PLOTS_OF_A_KIND))
    searches = (own for own in plan.searches if own.trials)
    yield from map(search_plot, islice(searches, _MOST_PLOTS_OF_A_KIND))


def _curves(plan: Plan, summaries: Sequence[RowSummary]) -> _Curves:
    curves: _Curves = defaultdict(lambda: defaultdict(list))
    taken = set()
    for summary in summaries:
        for name, stage in (pair for cell in summary.cells for pair in cell.model.trained.items()):
            facts = plan.cache.artefact(stage).facts
            is_from_the_loop = "best_epoch" in facts and facts.get("curve")
            if is_from_the_loop and stage.key not in taken:
                taken.add(stage.key)
                curves[name][summary.row.label].append(facts["curve"])
    return dict(islice(curves.items(), _MOST_PANELS))


def _learning(curves: _Curves, field: str, title: str) -> Plot:
    labels = list(dict.fromkeys(label for rows in curves.values() for label in rows))
    plot = Plot(
        f"learning-{field}",
        f"{title} of each trained stage by epoch: the mean of the runs, within their range. "
        "A stage that rows share stands under the first of them.",
    )
    height = 0.3 + 1.6 * rows_for(len(curves), _COLUMNS) + 0.2 * rows_for(len(labels), _COLUMNS)
    with plot.drawn(height) as figure:
        for axes, name in zip(panels(figure, len(curves), _COLUMNS), curves, strict=True):
            for label, runs in curves[name].items():
                _draw_runs(axes, runs, field, line_style(labels.index(label)))
            axes.set_title(name)
            axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        lines = [Line2D([], [], **line_style(number)) for number in range(len(labels))]
        figure.legend(lines, short(labels), loc="outside upper center", ncols=_COLUMNS)
        figure.supxlabel("Epoch", size=9)
        figure.supylabel(title, size=9)
    return plot


def _draw_runs(axes: Any, runs: Sequence[Curve], field: str, style: dict[str, str]) -> None:
    values = [[own[field] for own in points if own] for points in zip_longest(*runs)]
    epochs = range(1, len(values) + 1)
    axes.plot(epochs, list(map(fmean, values)), marker="." * (len(values) < 5), **style)
    low, high = ([pick(own) for own in values] for pick in (min, max))
    axes.fill_between(epochs, low, high, color=style["color"], alpha=0.15, linewidth=0)
