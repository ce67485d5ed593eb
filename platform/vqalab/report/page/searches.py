"""The plot of a hyperparameter search."""

from matplotlib.ticker import MaxNLocator

from vqalab.report.page.drawing import (
    COLOURS,
    Plot,
    add_legend,
    height_of,
    series_style,
    wrap_labels,
)
from vqalab.report.table import METRIC_TITLES
from vqalab.study.records import SearchRecord


def search_plot(search: SearchRecord) -> Plot:
    split = "" if search.split_seed is None else f" on split seed {search.split_seed}"
    shown = "each trial at the last rung that it reached"
    if importance := search.importance():
        shown += (
            ", and each setting's share of the variance at the first rung (fANOVA), which few "
            "trials estimate only roughly"
        )
    plot = Plot("search", f"The search for {search.rows[0].label}{split}: {shown}.")
    settings = wrap_labels(importance, 24)
    with plot.draw(max(2.4, 0.6 + len(settings) * (height_of(settings) + 0.05))) as figure:
        history, shares = figure.subplots(1, 2, width_ratios=[2, 1])
        for rung in range(search.rungs):
            if trials := [t for t in search.trials if t.rung == rung and t.score is not None]:
                points = [t.number + 1 for t in trials], [t.score for t in trials]
                history.plot(*points, linestyle="", label=f"rung {rung + 1}", **series_style(rung))
        if winner := search.winner:
            ring = {"color": "black", "mfc": "none", "markersize": 12, "label": "winner"}
            history.plot(winner.number + 1, winner.score, "o", **ring)
        criterion = " × ".join(METRIC_TITLES[metric] for metric in search.metrics)
        history.set(xlabel="Trial", ylabel=f"Validation {criterion}")
        history.margins(y=0.1)
        history.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        add_legend(figure, *history.get_legend_handles_labels())
        shares.barh(settings, list(importance.values()), 0.5, color=COLOURS[0])
        shares.set(xlabel="Importance", xlim=(0, 1), ylim=(max(len(importance), 3) - 0.5, -0.5))
        shares.set_visible(bool(importance))
    return plot
