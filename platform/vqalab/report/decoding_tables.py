"""The tables of decoding sweeps, and of explanations on the same subset."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

from vqalab.data.parts import TEST
from vqalab.decoding.settings import ANSWER, EXPLAIN, JOINT, TASK_TITLES
from vqalab.metrics.explanations import REPORTED
from vqalab.report.table import ABSENT, METRIC_TITLES, Table, group_by, number
from vqalab.study.records import JsonDict

_TEXT_METRICS = [metric for metric in REPORTED if metric not in ("s_t", "s_o")]
# A sweep's table shows only the metrics that its task's decoding can change.
_SWEEP_METRICS = {
    ANSWER: ["accuracy"],
    EXPLAIN: _TEXT_METRICS,
    JOINT: ["accuracy", *(metric for metric in REPORTED if metric != "s_t")],
}


def sweep_tables(sweeps: Sequence[JsonDict]) -> Iterator[Table]:
    """Yield a table for each row, task and dataset. Its numbers are means over the row's runs."""
    for (label, task), sweep in group_by(sweeps, "label", "task").items():
        tested = [run for run in sweep if run["split"] == TEST]
        for dataset, scored in group_by(tested or sweep, "dataset").items():
            criterion = " × ".join(METRIC_TITLES[name] for name in scored[0]["chosen_by"])
            title = f"Decoding {TASK_TITLES[task]} in {label}: chosen by validation {criterion}"
            groups = list(group_by(scored, "setting").values())
            validation = ([run["validation"] for run in runs] for runs in groups)
            columns = {
                "Setting": [runs[0]["setting"] for runs in groups],
                "Chosen": [_format_chosen(runs) for runs in groups],
                "Validation": list(map(_format_mean, validation)),
            }
            if tested:
                title += f"; then test scores on {dataset}"
                columns |= _metric_columns(_SWEEP_METRICS[task], groups)
            yield Table.from_columns(title, columns, text_columns=2)


def same_subset_tables(same_subset: Sequence[JsonDict]) -> Iterator[Table]:
    for dataset, scored in group_by(same_subset, "dataset").items():
        groups = list(group_by(scored, "label").values())
        columns = {
            "Variant": [runs[0]["label"] for runs in groups],
            "Questions": [f"{fmean(run['questions'] for run in runs):,.0f}" for runs in groups],
        }
        title = f"Explanations of the {dataset} questions that every row answers rightly"
        yield Table.from_columns(title, columns | _metric_columns(_TEXT_METRICS, groups))


def _metric_columns(
    metrics: Sequence[str], groups: Sequence[list[JsonDict]]
) -> dict[str, list[str]]:
    """Return a column of the groups' means for each of `metrics` that any run has."""
    columns = {}
    for metric in metrics:
        if any(metric in run["metrics"] for runs in groups for run in runs):
            values = ([run["unrounded"].get(metric) for run in runs] for runs in groups)
            columns[METRIC_TITLES[metric]] = list(map(_format_mean, values))
    return columns


def _format_chosen(runs: Sequence[JsonDict]) -> str:
    count = sum(run["chosen"] for run in runs)
    if count == 0:
        return ""
    return "yes" if count == len(runs) else f"{count}/{len(runs)}"


def _format_mean(values: Sequence[Any]) -> str:
    return ABSENT if None in values else number(fmean(values))
