"""The tables of decoding sweeps, and of explanations on the same subset."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from vqalab.data.parts import TEST
from vqalab.decoding.settings import ANSWER, EXPLAIN, TASK_TITLES
from vqalab.metrics.explanations import REPORTED
from vqalab.metrics.scoring import unrounded_metrics
from vqalab.report.table import METRIC_TITLES, Table, number
from vqalab.study.plan import Plan

Record = dict[str, Any]


def sweep_records(plan: Plan) -> Iterator[Record]:
    cache = plan.cache
    for entry in plan.entries:
        for sweep in entry.cell.sweeper.sweeps if entry.cell and plan.is_finished(entry) else ():
            chosen = sweep.chosen(cache)
            for option in sweep.options:
                shared = entry.identity | {
                    "task": sweep.task,
                    "setting": option.setting.label,
                    "decoding": option.setting.for_task(sweep.task).given,
                    "chosen": option is chosen,
                    "chosen_by": list(sweep.metrics),
                    "validation": sweep.value(option, cache),
                }
                for own in option.scored:
                    yield shared | {
                        "dataset": own.dataset.settings.label,
                        "split": own.name,
                        "metrics": cache.artefact(own.score).facts["metrics"],
                        "unrounded": unrounded_metrics(cache.artefact(own.score)),
                        "predictions": str(
                            cache.artefact(own.predictions).place / "predictions.parquet"
                        ),
                    }


def same_subset_records(plan: Plan) -> Iterator[Record]:
    identities = {entry.cell: entry.identity for entry in plan.entries}
    for own in plan.same_subsets:
        if artefact := plan.cache.result(own.stage):
            for cell, scores in zip(own.cells, artefact.facts["scores"], strict=True):
                measured = {
                    "questions": scores["count"],
                    "metrics": scores["metrics"],
                    "unrounded": scores["metrics"] | scores.get("unrounded", {}),
                }
                yield identities[cell] | {"dataset": own.dataset} | measured


def sweep_tables(swept: Sequence[Record]) -> Iterator[Table]:
    """A table for each row, task and dataset. Its numbers are means over the row's runs."""
    sweeps = grouped(swept, "label", "task")
    for (label, task), records in sweeps.items():
        tested = [record for record in records if record["split"] == TEST]
        for (dataset,), own in grouped(tested or records, "dataset").items():
            # Of the answers, only those that the task decodes can change.
            names = (
                ["accuracy"] if task == ANSWER else ["accuracy"] * (task != EXPLAIN) + [*REPORTED]
            )
            names = _present(names, own) if tested else []
            names = [name for name in names if name != "s_t" and (name != "s_o" or task != EXPLAIN)]
            by = " × ".join(METRIC_TITLES[name] for name in own[0]["chosen_by"])
            yield Table(
                f"Decoding {TASK_TITLES[task]} in {label}: chosen by validation {by}"
                + f"; then test scores on {dataset}" * bool(tested),
                ["Setting", "Chosen", "Validation", *(METRIC_TITLES[name] for name in names)],
                [
                    [setting, _chosen(runs), _mean(runs, "validation"), *_means(runs, names)]
                    for (setting,), runs in grouped(own, "setting").items()
                ],
                text_columns=2,
            )


def same_subset_tables(scored: Sequence[Record]) -> Iterator[Table]:
    for (dataset,), records in grouped(scored, "dataset").items():
        names = _present(REPORTED, records)
        names = [name for name in names if name not in ("s_t", "s_o")]
        yield Table(
            f"Explanations of the {dataset} questions that every row answers rightly",
            ["Variant", "Questions", *(METRIC_TITLES[name] for name in names)],
            [
                [label, f"{fmean(run['questions'] for run in runs):,.0f}", *_means(runs, names)]
                for (label,), runs in grouped(records, "label").items()
            ],
        )


def grouped(records: Iterable[Record], *keys: str) -> dict[tuple[Any, ...], list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[tuple(record[key] for key in keys)].append(record)
    return groups


def _present(names: Sequence[str], records: Sequence[Record]) -> list[str]:
    return [name for name in names if any(name in record["metrics"] for record in records)]


def _chosen(runs: Sequence[Record]) -> str:
    count = sum(run["chosen"] for run in runs)
    return "" if not count else "yes" if count == len(runs) else f"{count}/{len(runs)}"


def _mean(runs: Sequence[Mapping[str, Any]], name: str) -> str:
    values = [value for run in runs if (value := run.get(name)) is not None]
    return number(fmean(values) if len(values) == len(runs) else None)


def _means(runs: Sequence[Record], names: Sequence[str]) -> list[str]:
    return [_mean([run["unrounded"] for run in runs], name) for name in names]
