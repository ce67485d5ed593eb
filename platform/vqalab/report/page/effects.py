"""Plots of the table's estimates."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import cycle
from statistics import fmean
from typing import Any

from vqalab.data.parts import CHANGED_VAL, VAL
from vqalab.report.page.drawing import COLOURS, Plot, short
from vqalab.report.statistics import ALPHA
from vqalab.report.summary import RowSummary, in_blocks
from vqalab.study.rows import spelled

_TRAIN_SHARE = "data.train_share"


def plots(summaries: Sequence[RowSummary]) -> Iterator[Plot]:
    for block in in_blocks(summaries):
        where = f" on {block[0].block}" if block[0].block else ""
        if compared := [own for own in block if "accuracy" in own.differences]:
            yield _effects(compared, where)
        if shifted := [
            own for own in block if VAL in own.validation and own.data.has_changing_priors
        ]:
            yield _domains(shifted, where)
        if sized := [own for own in block if _TRAIN_SHARE in own.row.point and own.test]:
            yield _data_sizes(sized, where)


def _effects(summaries: Sequence[RowSummary], where: str) -> Plot:
    baselines = {own.baseline.label for own in summaries if own.baseline}
    baseline = baselines.pop() if len(baselines) == 1 else "each row's baseline"
    plot = Plot(
        "effects",
        f"Paired differences from {baseline} in test accuracy{where}, with 95% intervals where "
        "there are any. A filled point has a Holm-corrected p below 0.05.",
    )
    with plot.drawn(0.8 + 0.3 * len(summaries)) as figure:
        axes = _with_rows(figure, summaries)
        axes.axvline(0, color="grey", linewidth=0.8)
        for row, summary in enumerate(summaries):
            gap = summary.differences["accuracy"]
            fill = COLOURS[0] if gap.p is not None and gap.p < ALPHA else "white"
            axes.errorbar(gap.mean, row, xerr=gap.half_width, fmt="o", color=COLOURS[0], mfc=fill)
        axes.set_xlabel("Δ accuracy, in points")
    return plot


def _domains(summaries: Sequence[RowSummary], where: str) -> Plot:
    plot = Plot(
        "domains",
        f"The same checkpoints with train's priors and with changed ones{where}. A model that "
        "gains on test only by losing in domain has traded one prior for another.",
    )
    series: dict[str, list[Any]] = {
        "In domain (validation)": [own.validation[VAL] for own in summaries],
        "Changed priors (validation)": [own.validation.get(CHANGED_VAL) for own in summaries],
        "Changed priors (test)": [own.test["accuracy"].mean for own in summaries],
    }
    with plot.drawn(1.1 + 0.3 * len(summaries)) as figure:
        axes, rows = _with_rows(figure, summaries), range(len(summaries))
        first, *_, last = series.values()
        axes.hlines(rows, first, last, color="lightgrey", zorder=1)
        for (title, values), colour, marker in zip(series.items(), COLOURS, "o|D", strict=False):
            if any(value is not None for value in values):
                axes.plot(values, rows, marker, color=colour, label=title, markeredgewidth=1.5)
        axes.set_xlabel("Accuracy")
        figure.legend(loc="outside upper center", ncols=3)
    return plot


def _data_sizes(summaries: Sequence[RowSummary], where: str) -> Plot:
    plot = Plot(
        "data-sizes", f"Test accuracy{where} by the amount of training data, with 95% intervals."
    )
    lines = defaultdict(list)
    for summary in summaries:
        others = {key: value for key, value in summary.row.point.items() if key != _TRAIN_SHARE}
        size = fmean(cell.model.data.split.train.size for cell in summary.cells)
        label = f"{summary.row.variant_label} {spelled(others)}".strip()
        lines[label].append(
            (size, summary.test["accuracy"].mean, summary.test["accuracy"].half_width or 0)
        )
    with plot.drawn(3) as figure:
        axes = figure.subplots()
        for label, points, colour in zip(
            short(lines), lines.values(), cycle(COLOURS), strict=False
        ):
            axes.errorbar(*zip(*sorted(points), strict=True), fmt="o-", color=colour, label=label)
        axes.set(xscale="log", xlabel="Training questions", ylabel="Accuracy")
        axes.legend()
    return plot


def _with_rows(figure: Any, summaries: Sequence[RowSummary]) -> Any:
    axes = figure.subplots()
    axes.set_yticks(range(len(summaries)), short(own.label for own in summaries))
    axes.set_ylim(len(summaries) - 0.5, -0.5)
    axes.grid(axis="x", color="#eee")
    axes.set_axisbelow(True)
    return axes
