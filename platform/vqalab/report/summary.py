"""Each row's estimates, and its differences from the baseline, from the saved scores."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from vqalab.data.parts import TEST
from vqalab.metrics.answers import METRICS, credits_of
from vqalab.metrics.explanations import ORDER
from vqalab.report.statistics import Estimate, Sample, estimate, holm, paired
from vqalab.study.cells import Cell
from vqalab.study.plan import Plan
from vqalab.study.study import Row


@dataclass
class RowSummary:
    row: Row
    baseline: Row | None
    wanted: int
    """How many runs the study asks for."""
    cells: list[Cell]
    """The finished ones."""
    test: dict[str, Estimate] = field(default_factory=dict)
    """By metric, as are the differences, whose p-values are Holm-corrected."""
    differences: dict[str, Estimate] = field(default_factory=dict)
    validation: dict[str, float] = field(default_factory=dict)
    """Mean accuracy, by the part's name."""
    explanations: dict[str, float] = field(default_factory=dict)
    """Mean test scores, of the metrics that every run has."""
    by_split: dict[int | None, float] = field(default_factory=dict)
    """Mean test accuracy, by split seed."""


def summarise(plan: Plan) -> list[RowSummary]:
    summaries = {
        row: RowSummary(row, plan.study.baseline_of(row), 0, []) for row in plan.study.rows
    }
    for slot in plan.slots:
        summaries[slot.row].wanted += 1
        if slot.cell and plan.is_finished(slot):
            summaries[slot.row].cells.append(slot.cell)

    reader = _SampleReader(plan)
    baselines = {summary.baseline for summary in summaries.values()}
    kept: dict[Row, dict[str, list[Sample]]] = {}
    for row, summary in summaries.items():  # a baseline comes before the rows that face it
        samples = reader.samples(summary.cells)
        if row in baselines:
            kept[row] = samples
        summary.test = {
            metric: estimate(samples[metric]) for metric in METRICS if metric in samples
        }
        for metric, other in kept[summary.baseline].items() if summary.baseline else ():
            if pairs := paired(samples.get(metric, []), other):
                summary.differences[metric] = estimate(pairs)
        _add_means(summary, plan)
    _correct([summary for summary in summaries.values() if summary.baseline])
    return list(summaries.values())


def _correct(compared: Sequence[RowSummary]) -> None:
    for metric in METRICS:
        raw = [d.p if (d := summary.differences.get(metric)) else None for summary in compared]
        for summary, p in zip(compared, holm(raw), strict=True):
            if p is not None:
                summary.differences[metric] = replace(summary.differences[metric], p=p)


def _add_means(summary: RowSummary, plan: Plan) -> None:
    scores: dict[str, dict[int | None, list[float]]] = defaultdict(lambda: defaultdict(list))
    for cell in summary.cells:
        for part, stage in cell.scores.items():
            accuracy = plan.ledger.artefact(stage).facts["metrics"]["accuracy"]
            scores[part][cell.split_seed].append(accuracy)
    tested = [plan.ledger.artefact(cell.scores[TEST]).facts["metrics"] for cell in summary.cells]
    for name in ORDER if tested else ():
        if all(name in metrics for metrics in tested):
            summary.explanations[name] = float(np.mean([metrics[name] for metrics in tested]))
    for part, by_split in scores.items():
        means = {split: float(np.mean(values)) for split, values in by_split.items()}
        if part == TEST:
            summary.by_split = means
        else:
            summary.validation[part] = float(np.mean(list(means.values())))


class _SampleReader:
    def __init__(self, plan: Plan) -> None:
        self._ledger = plan.ledger
        self._image_numbers: dict[str, int] = {}
        self._layouts: dict[tuple[str, str], tuple[np.ndarray, np.ndarray, np.ndarray]] = {}

    def samples(self, cells: Sequence[Cell]) -> dict[str, list[Sample]]:
        samples = defaultdict(list)
        for cell in cells:
            stage = cell.scores[TEST]
            artefact = self._ledger.artefact(stage)
            scores, questions = artefact.table("scores"), stage.arguments["labels"].key
            for metric in artefact.facts["metrics"].keys() & METRICS:
                credits = credits_of(scores, metric)
                if (questions, metric) not in self._layouts:
                    numbers = self._image_numbers
                    shown = [
                        numbers.setdefault(i, len(numbers)) for i in credits["image"].to_pylist()
                    ]
                    layout = np.unique(shown, return_inverse=True, return_counts=True)
                    self._layouts[questions, metric] = layout
                images, image_of, counts = self._layouts[questions, metric]
                totals = np.bincount(image_of, 100 * credits["credit"].to_numpy())
                split = (cell.split_seed, questions)
                samples[metric].append(Sample(split, cell.seed, images, totals, counts))
        return samples
