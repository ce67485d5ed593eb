"""Plots of how the results came about: training, decoding sweeps and searches."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from statistics import fmean
from typing import Any

from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from vqalab.data.parts import TEST
from vqalab.decoding.settings import TASK_TITLES
from vqalab.report.decoding import grouped
from vqalab.report.page.drawing import COLOURS, Plot, line_style, panels, rows_for, short
from vqalab.report.summary import RowSummary
from vqalab.report.table import METRIC_TITLES
from vqalab.study.plan import Plan
from vqalab.study.rows import spelled
from vqalab.study.search import Search

Curve = list[dict[str, Any]]
_MOST_PLOTS_OF_A_KIND = 8
_MOST_PANELS = 12
_SWEPT = ("k", "p", "beams", "temperature")


def plots(
    plan: Plan, summaries: Sequence[RowSummary], sweeps: Sequence[dict[str, Any]]
) -> Iterator[Plot]:
    yield from _learning(plan, summaries)
    by_sweep = grouped(sweeps, "label", "task").items()
    yield from (_decoding(own) for _, own in islice(by_sweep, _MOST_PLOTS_OF_A_KIND))
    searches = (own for own in plan.searches if own.trials)
    yield from map(_search, islice(searches, _MOST_PLOTS_OF_A_KIND))


def _learning(plan: Plan, summaries: Sequence[RowSummary]) -> Iterator[Plot]:
    by_row = {summary.row.label: summary for summary in summaries}
    curves: dict[str, dict[str, list[Curve]]] = defaultdict(lambda: defaultdict(list))
    drawn = set()
    for label, summary in by_row.items():
        for name, stage in (pair for cell in summary.cells for pair in cell.trained.items()):
            facts = plan.ledger.artefact(stage).facts
            curve = facts.get("curve") if "best_epoch" in facts else None  # from the common loop
            if curve and stage.key not in drawn:
                drawn.add(stage.key)
                curves[name][label].append(curve)
    stages = list(curves.items())[:_MOST_PANELS]
    labels = list(dict.fromkeys(label for _, own in stages for label in own))
    for field, title in (
        (("score", "Validation score"), ("loss", "Training loss")) if stages else ()
    ):
        plot = Plot(
            f"learning-{field}",
            f"{title} of each trained stage by epoch: the mean of the runs, within their range. "
            "A stage that rows share stands under the first of them.",
        )
        with plot.drawn(
            0.3 + 1.6 * rows_for(len(stages), 4) + 0.2 * rows_for(len(labels), 4)
        ) as figure:
            for axes, (name, rows) in zip(panels(figure, len(stages), 4), stages, strict=True):
                for label, runs in rows.items():
                    _draw_runs(axes, runs, field, line_style(labels.index(label)))
                axes.set_title(name)
                axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
            lines = [Line2D([], [], **line_style(number)) for number in range(len(labels))]  # type: ignore[arg-type]
            figure.legend(lines, short(labels), loc="outside upper center", ncols=4)
            figure.supxlabel("Epoch", size=9)
            figure.supylabel(title, size=9)
        yield plot


def _draw_runs(axes: Any, runs: Sequence[Curve], field: str, style: dict[str, str]) -> None:
    values = [[own[field] for own in points if own] for points in zip_longest(*runs)]
    epochs = range(1, len(values) + 1)
    axes.plot(epochs, list(map(fmean, values)), marker="." * (len(values) < 5), **style)
    low, high = ([pick(own) for own in values] for pick in (min, max))
    axes.fill_between(epochs, low, high, color=style["color"], alpha=0.15, linewidth=0)


def _decoding(records: Sequence[dict[str, Any]]) -> Plot:
    label, task = records[0]["label"], records[0]["task"]
    tested = [own for own in records if own["split"] == TEST]
    dataset, metrics = (tested or records)[0]["dataset"], records[0]["chosen_by"]
    shown = grouped((own for own in tested or records if own["dataset"] == dataset), "setting")
    # Each panel has the strategies that sweep one parameter; a single setting is a level line.
    lines: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for runs in shown.values():
        setting = dict(runs[0]["decoding"])
        values = [_product(own["metrics"], metrics) for own in runs]
        test = fmean(values) if tested and None not in values else None  # type: ignore[arg-type]
        swept = next((key for key in _SWEPT if key in setting), "")
        x, strategy = setting.pop(swept, 0), setting.pop("strategy")
        others = {k: v for k, v in setting.items() if any(_differs(shown, strategy, k, v))}
        name = f"{strategy} {spelled(others)}".strip()
        lines[swept][name].append((x, fmean(own["validation"] or 0 for own in runs), test))
    curved = [key for key, own in lines.items() if any(len(points) > 1 for points in own.values())]
    title = " × ".join(METRIC_TITLES[name] for name in metrics)
    plot = Plot(
        "decoding",
        f"Decoding {TASK_TITLES[task]} in {label}. Validation, which chooses, is solid"
        + f", and test on {dataset} dotted" * bool(tested)
        + ".",
    )
    with plot.drawn(3) as figure:
        names, legend = [name for own in lines.values() for name in own], dict[str, Any]()
        for axes, panel in zip(
            panels(figure, len(curved) or 1, 4, sharey=True), curved or [""], strict=True
        ):
            for swept, name, points in (
                (s, n, p) for s, own in lines.items() for n, p in own.items()
            ):
                colour = COLOURS[names.index(name) % len(COLOURS)]
                xs, *series = zip(*sorted(points, key=lambda point: point[0]), strict=True)
                for ys, style in zip(series, "-:", strict=True):
                    if len(xs) == 1 and ys[0] is not None:
                        line = axes.axhline(ys[0], color=colour, linestyle=style)
                        legend.setdefault(f"{name} {xs[0] or ''}".strip(), line)
                    elif len(xs) > 1 and swept == panel:
                        legend.setdefault(name, axes.plot(xs, ys, f".{style}", color=colour)[0])
            axes.set_xlabel(panel)
            axes.tick_params(bottom=bool(panel), labelbottom=bool(panel))
        figure.supylabel(title, size=9)
        figure.legend(legend.values(), legend, loc="outside upper center", ncols=4)
    return plot


def _differs(shown: Any, strategy: str, key: str, value: Any) -> Iterator[bool]:
    settings = (runs[0]["decoding"] for runs in shown.values())
    return (own.get(key) != value for own in settings if own["strategy"] == strategy)


def _product(values: dict[str, float], metrics: Sequence[str]) -> float | None:
    if not all(name in values for name in metrics):
        return None
    return values[metrics[0]] * (values[metrics[1]] / 100 if metrics[1:] else 1)


def _search(search: Search) -> Plot:
    split = "" if search.split_seed is None else f" on split seed {search.split_seed}"
    plot = Plot(
        "search",
        f"The search for {search.rows[0].label}{split}: each trial at the last rung that it "
        "reached, and each setting's share of the variance at the first rung (fANOVA), which few "
        "trials estimate only roughly.",
    )
    with plot.drawn(2.6) as figure:
        history, shares = figure.subplots(1, 2, width_ratios=[2, 1])
        for rung in range(search.rungs):
            if trials := [t for t in search.trials if t.rung == rung and t.score is not None]:
                points = [t.number + 1 for t in trials], [t.score for t in trials]
                history.plot(*points, "o", color=COLOURS[rung % 8], label=f"rung {rung + 1}")
        if winner := search.winner:
            ring = {"color": "black", "mfc": "none", "markersize": 12, "label": "winner"}
            history.plot(winner.number + 1, winner.score, "o", **ring)
        history.set(
            xlabel="Trial",
            ylabel=f"Validation {' × '.join(METRIC_TITLES[m] for m in search.metrics)}",
        )
        history.xaxis.set_major_locator(MaxNLocator(integer=True))
        figure.legend(loc="outside upper center", ncols=6)
        importance = search.importance()
        shares.barh(short(importance), list(importance.values()), 0.5, color=COLOURS[0])
        shares.set(xlabel="Importance", xlim=(0, 1), ylim=(max(len(importance), 3) - 0.5, -0.5))
        shares.set_visible(bool(importance))
    return plot
