"""The plot of a decoding sweep."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

from vqalab.data.parts import TEST
from vqalab.decoding.settings import TASK_TITLES
from vqalab.report.page.drawing import Plot, add_legend, add_panels, series_style
from vqalab.report.table import METRIC_TITLES, group_by
from vqalab.study.records import JsonDict
from vqalab.study.rows import spelled
from vqalab.study.sweeps import product_of

_PARAMETERS = ("k", "p", "beams", "temperature")


class _Line(NamedTuple):
    """The settings that differ in one parameter alone."""

    name: str
    parameter: str
    xs: Sequence[float]
    validation: Sequence[float]
    test: Sequence[float | None]


def sweep_plot(sweep: Sequence[JsonDict]) -> Plot:
    """Draw a panel for each swept parameter. A lone setting is a level line in all of them."""
    tested = [run for run in sweep if run["split"] == TEST]
    first = (tested or sweep)[0]
    lines = _find_lines([run for run in tested or sweep if run["dataset"] == first["dataset"]])
    parameters = list(dict.fromkeys(line.parameter for line in lines if len(line.xs) > 1)) or [""]
    dotted = f", and test on {first['dataset']} dotted" if tested else ""
    plot = Plot(
        "decoding",
        f"Decoding {TASK_TITLES[first['task']]} in {first['label']}. Validation, which chooses, is "
        f"solid{dotted}.",
    )
    with plot.draw(2.7) as figure:
        legend: dict[str, Any] = {}
        panels = add_panels(figure, len(parameters), len(_PARAMETERS), sharey=True)
        for axes, parameter in zip(panels, parameters, strict=True):
            for index, line in enumerate(lines):
                if len(line.xs) == 1 or line.parameter == parameter:
                    legend[line.name] = _draw_line(axes, line, series_style(index))
            axes.set_xlabel(parameter)
            axes.tick_params(bottom=bool(parameter), labelbottom=bool(parameter))
        panels[0].set_ylabel(" × ".join(METRIC_TITLES[name] for name in first["chosen_by"]))
        add_legend(figure, legend.values(), legend)
    return plot


def _find_lines(sweep: Sequence[JsonDict]) -> list[_Line]:
    points = defaultdict(list)
    for runs in group_by(sweep, "setting").values():
        setting = dict(runs[0]["decoding"])
        parameter = next((key for key in _PARAMETERS if key in setting), "")
        x, strategy = setting.pop(parameter, 0), setting.pop("strategy")
        alike = [run["decoding"] for run in sweep if run["decoding"]["strategy"] == strategy]
        # A line's name gives only the values that set it apart from its strategy's other lines.
        distinct = {key: v for key, v in setting.items() if any(s.get(key) != v for s in alike)}
        scores: list[Any] = [product_of(run["unrounded"], run["chosen_by"]) for run in runs]
        test = fmean(scores) if runs[0]["split"] == TEST and None not in scores else None
        validation = fmean(run["validation"] or 0 for run in runs)
        points[f"{strategy} {spelled(distinct)}".strip(), parameter].append((x, validation, test))
    lines = []
    for (name, parameter), line in points.items():
        xs, validations, tests = zip(*sorted(line, key=lambda point: point[0]), strict=True)
        if parameter and len(xs) == 1:
            name += f" {xs[0]}"
        lines.append(_Line(name, parameter, xs, validations, tests))
    return lines


def _draw_line(axes: Any, line: _Line, style: dict[str, Any]) -> Any:
    """Draw validation solid and test dotted, and return the line's handle for the legend."""
    if len(line.xs) > 1:
        axes.plot(line.xs, line.test, ":", **style, mfc="white")
        return axes.plot(line.xs, line.validation, "-", **style)[0]
    if line.test[0] is not None:
        axes.axhline(line.test[0], **style, linestyle=":", mfc="white")
    return axes.axhline(line.validation[0], **style)
