"""Each row's estimates, and its differences from the baseline, from the saved scores."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, cast

import numpy as np

from vqalab.data.parts import CHANGED_VAL, TEST, VAL
from vqalab.data.settings import DataSettings, Mix
from vqalab.metrics.answers import METRICS, credits_of
from vqalab.metrics.explanations import ORDER
from vqalab.report.statistics import Estimate, Sample, estimate, estimate_over_runs, holm, paired
from vqalab.study.cells import Cell
from vqalab.study.plan import Plan
from vqalab.study.rows import Row
from vqalab.study.sweeps import Scored


@dataclass
class RowSummary:
    """One row on one dataset."""

    row: Row
    data: DataSettings
    block: str
    """Rows of one block share a table. Without mixes there is one, whatever their datasets."""
    baseline: Row | None
    wanted: int = 0
    """How many runs the study asks for."""
    cells: list[Cell] = field(default_factory=list)
    """The finished ones."""
    test: dict[str, Estimate] = field(default_factory=dict)
    """Of the metrics that every run has, as are the differences, whose p is Holm-corrected."""
    differences: dict[str, Estimate] = field(default_factory=dict)
    validation: dict[str, float] = field(default_factory=dict)
    """Mean accuracy, by the part's name."""
    explanations: dict[str, Estimate] = field(default_factory=dict)
    """Test scores, of the metrics that every run has; also VCR's `answer_bertscore`."""
    by_split: dict[int | None, float] = field(default_factory=dict)
    """Mean test accuracy, by split seed."""
    published: dict[str, float] = field(default_factory=dict)
    """By metric."""

    @property
    def choosing_accuracy(self) -> float:
        return self.validation.get(CHANGED_VAL, self.validation.get(VAL, 0.0))

    @property
    def caveat(self) -> str | None:
        cell = next(iter(self.cells), None)
        return cell.caveat(self.data.format) if cell else None

    @property
    def label(self) -> str:
        return (
            self.row.label + " (zero-shot)" * (not self.data.is_trained) + " †" * bool(self.caveat)
        )

    def scored(self, cell: Cell) -> dict[str, Scored]:
        """By the part's name."""
        return {own.part: own for own in cell.scored if own.member.settings == self.data}

    def test_facts(self, plan: Plan) -> list[dict[str, Any]]:
        return [plan.ledger.artefact(self.scored(cell)[TEST].score).facts for cell in self.cells]


def summarise(plan: Plan) -> list[RowSummary]:
    study = plan.study
    has_mixes = any(isinstance(row.recipe.data, Mix) for row in study.rows)
    by_row = {
        row: [
            RowSummary(row, data, data.label if has_mixes else "", study.baseline_of(row))
            for data in row.recipe.data.members
            if data.is_tested
        ]
        for row in study.table_rows
    }
    for slot in plan.slots:
        finished = [slot.cell] if slot.cell and plan.is_finished(slot) else []
        for summary in by_row[slot.row]:
            summary.wanted += 1
            summary.cells += finished
    summaries = [summary for own in by_row.values() for summary in own]
    if published := study.outline.published:
        for summary in (own for own in summaries if not own.row.point):
            summary.published = published.of(summary.data, summary.row.variant)
    for block in in_blocks(summaries):
        _estimate(block, plan)
    return summaries


def in_blocks(summaries: Sequence[RowSummary]) -> list[list[RowSummary]]:
    blocks = defaultdict(list)
    for summary in summaries:
        blocks[summary.block].append(summary)
    return list(blocks.values())


def _estimate(block: Sequence[RowSummary], plan: Plan) -> None:
    reader, rows = _SampleReader(plan), {summary.row for summary in block}
    for summary in block:
        if summary.baseline and summary.baseline not in rows:  # it was not tested on this dataset
            summary.baseline = None if summary is block[0] else block[0].row
    baselines = {summary.baseline for summary in block}
    kept: dict[Row, dict[str, list[Sample]]] = {}
    for summary in block:  # a baseline comes before the rows that face it
        samples, reuse = reader.samples(summary), summary.row.seeds_per_run
        if summary.row in baselines:
            kept[summary.row] = samples
        summary.test = {
            metric: estimate(samples[metric], reuse) for metric in METRICS if metric in samples
        }
        for metric, other in kept[summary.baseline].items() if summary.baseline else ():
            if pairs := paired(samples.get(metric, []), other):
                summary.differences[metric] = estimate(pairs, reuse)
        summary.by_split = _by_split(samples.get("accuracy", []))
        summary.validation = _validation(summary, plan)
        summary.explanations = _explanations(summary, plan)
    _correct([summary for summary in block if summary.baseline])


def _correct(compared: Sequence[RowSummary]) -> None:
    for metric in METRICS:
        raw = [d.p if (d := summary.differences.get(metric)) else None for summary in compared]
        for summary, p in zip(compared, holm(raw), strict=True):
            if p is not None:
                summary.differences[metric] = replace(summary.differences[metric], p=p)


def _by_split(samples: Sequence[Sample]) -> dict[int | None, float]:
    scores = defaultdict(list)
    for sample in samples:
        split_seed, _ = cast(tuple[int | None, str], sample.split)
        scores[split_seed].append(sample.mean)
    return {split_seed: fmean(own) for split_seed, own in scores.items()}


def _validation(summary: RowSummary, plan: Plan) -> dict[str, float]:
    """From the credits, since a mean of rounded scores can be off in its last place."""
    scores: dict[str, dict[int | None, list[float]]] = defaultdict(lambda: defaultdict(list))
    for cell in summary.cells:
        for part, own in summary.scored(cell).items():
            if part != TEST:
                credits = credits_of(plan.ledger.artefact(own.score).table("scores"), "accuracy")
                scores[part][cell.split_seed].append(100 * credits["credit"].to_numpy().mean())
    return {part: fmean(map(fmean, by_split.values())) for part, by_split in scores.items()}


def _explanations(summary: RowSummary, plan: Plan) -> dict[str, Estimate]:
    runs = []
    for facts in summary.test_facts(plan):
        counted = {"questions": n} if (n := facts["counts"].get("explanations")) else {}
        headline = facts["explanations"].get(facts["protocol"].get("explanations"), {})
        runs.append(facts["metrics"] | headline.get("unrounded", {}) | counted)
    return {
        name: estimate_over_runs([run[name] for run in runs])
        for name in ("answer_bertscore", "questions", *ORDER)
        if runs and all(name in run for run in runs)
    }


class _SampleReader:
    def __init__(self, plan: Plan) -> None:
        self._ledger = plan.ledger
        self._image_numbers: dict[str, int] = {}
        self._layouts: dict[tuple[str, str], tuple[np.ndarray, np.ndarray, np.ndarray]] = {}

    def samples(self, summary: RowSummary) -> dict[str, list[Sample]]:
        samples = defaultdict(list)
        for cell in summary.cells:
            stage = summary.scored(cell)[TEST].score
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
        # A mean over the runs that have a metric would leave out the worse ones.
        return {metric: own for metric, own in samples.items() if len(own) == len(summary.cells)}
