"""The plot of a decoding sweep."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from vqalab.data.parts import TEST
from vqalab.decoding.settings import TASK_TITLES
from vqalab.report.decoding import Record, grouped
from vqalab.report.page.drawing import Plot, colour_of, panels
from vqalab.report.table import METRIC_TITLES
from vqalab.study.rows import spelled
from vqalab.study.sweeps import product_of

_SWEPT = ("k", "p", "beams", "temperature")


@dataclass(frozen=True)
class _Line:
    """The settings that differ in one parameter alone."""

    name: str
    parameter: str
    xs: Sequence[float]
    validation: Sequence[float]
    test: Sequence[float | None]


def sweep_plot(records: Sequence[Record]) -> Plot:
    """A panel for each swept parameter. A setting on its own is a level line in all of them."""
    tested = [own for own in records if own["split"] == TEST]
    first = (tested or records)[0]
    lines = _lines([own for own in tested or records if own["dataset"] == first["dataset"]])
    parameters = list(dict.fromkeys(own.parameter for own in lines if len(own.xs) > 1)) or [""]
    dotted = f", and test on {first['dataset']} dotted" if tested else ""
    plot = Plot(
        "decoding",
        f"Decoding {TASK_TITLES[first['task']]} in {first['label']}. Validation, which chooses, is "
        f"solid{dotted}.",
    )
    with plot.drawn(3) as figure:
        legend: dict[str, Any] = {}
        every = panels(figure, len(parameters), len(_SWEPT), sharey=True)
        for axes, parameter in zip(every, parameters, strict=True):
            for number, line in enumerate(lines):
                if len(line.xs) == 1 or line.parameter == parameter:
                    legend[line.name] = _draw(axes, line, colour_of(number))
            axes.set_xlabel(parameter)
            axes.tick_params(bottom=bool(parameter), labelbottom=bool(parameter))
        figure.supylabel(" × ".join(METRIC_TITLES[name] for name in first["chosen_by"]), size=9)
        figure.legend(legend.values(), legend, loc="outside upper center", ncols=4)
    return plot


def _lines(records: Sequence[Record]) -> list[_Line]:
    points = defaultdict(list)
    for runs in grouped(records, "setting").values():
        setting = dict(runs[0]["decoding"])
        parameter = next((key for key in _SWEPT if key in setting), "")
        x, strategy = setting.pop(parameter, 0), setting.pop("strategy")
        alike = [own["decoding"] for own in records if own["decoding"]["strategy"] == strategy]
        telling = {key: v for key, v in setting.items() if any(own.get(key) != v for own in alike)}
        scores: list[Any] = [product_of(own["unrounded"], own["chosen_by"]) for own in runs]
        test = fmean(scores) if runs[0]["split"] == TEST and None not in scores else None
        validation = fmean(own["validation"] or 0 for own in runs)
        points[f"{strategy} {spelled(telling)}".strip(), parameter].append((x, validation, test))
    lines = []
    for (name, parameter), own in points.items():
        xs, validations, tests = zip(*sorted(own, key=lambda point: point[0]), strict=True)
        name += f" {xs[0]}" if parameter and len(xs) == 1 else ""
        lines.append(_Line(name, parameter, xs, validations, tests))
    return lines


def _draw(axes: Any, line: _Line, colour: str) -> Any:
    """Returns what stands for it in the legend."""
    if len(line.xs) > 1:
        axes.plot(line.xs, line.test, ".:", color=colour)
        return axes.plot(line.xs, line.validation, ".-", color=colour)[0]
    if line.test[0] is not None:
        axes.axhline(line.test[0], color=colour, linestyle=":")
    return axes.axhline(line.validation[0], color=colour)
