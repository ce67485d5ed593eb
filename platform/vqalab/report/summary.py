"""Each row's estimates, and its differences from the baseline, from the saved scores."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, cast

from vqalab.data.parts import CHANGED_VAL, TEST, VAL
from vqalab.data.settings import DataSettings, Mix
from vqalab.metrics.answers import METRICS, credits_of
from vqalab.metrics.explanations import ORDER
from vqalab.report.samples import SampleReader, is_slice
from vqalab.report.statistics import Estimate, Sample, estimate, holm, paired
from vqalab.study.cell_model import ScoredPart
from vqalab.study.cells import Cell
from vqalab.study.plan import Plan
from vqalab.study.rows import Row

_ESTIMATED = (*METRICS, "answer_bertscore", *ORDER)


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
    """Of the answers' metrics and slices that every run has."""
    differences: dict[str, Estimate] = field(default_factory=dict)
    """Of those and of the explanations' metrics. Each p is Holm-corrected."""
    validation: dict[str, float] = field(default_factory=dict)
    """Mean accuracy, by the part's name."""
    explanations: dict[str, Estimate] = field(default_factory=dict)
    """Test scores, of the metrics that every run has; also VCR's `answer_bertscore`."""
    by_split: dict[int | None, float] = field(default_factory=dict)
    """Mean test accuracy, by split seed."""
    published: dict[str, float] = field(default_factory=dict)
    """By metric."""
    explanation_baseline: Row | None = None
    """The baseline, or the first row that explains if that one does not."""

    @property
    def choosing_accuracy(self) -> float:
        return self.validation.get(CHANGED_VAL, self.validation.get(VAL, 0.0))

    @property
    def caveat(self) -> str | None:
        cell = next(iter(self.cells), None)
        return cell.model.caveat(self.data.format) if cell else None

    @property
    def label(self) -> str:
        return (
            self.row.label + " (zero-shot)" * (not self.data.is_trained) + " †" * bool(self.caveat)
        )

    def baseline_for(self, metric: str) -> Row | None:
        return self.explanation_baseline if metric in ORDER else self.baseline

    def scored(self, cell: Cell) -> dict[str, ScoredPart]:
        """By the part's name."""
        return {own.name: own for own in cell.scored if own.dataset.settings == self.data}

    def test_facts(self, plan: Plan) -> list[dict[str, Any]]:
        return [plan.cache.artefact(self.scored(cell)[TEST].score).facts for cell in self.cells]


def summarise(plan: Plan) -> list[RowSummary]:
    study = plan.study
    has_mixes = any(isinstance(row.recipe.data, Mix) for row in study.rows)
    by_row = {
        row: [
            RowSummary(row, data, data.label if has_mixes else "", study.baseline_of(row))
            for data in row.recipe.data.datasets
            if data.is_tested
        ]
        for row in study.table_rows
    }
    for entry in plan.entries:
        finished = [entry.cell] if entry.cell and plan.is_finished(entry) else []
        for summary in by_row[entry.row]:
            summary.wanted += 1
            summary.cells += finished
    summaries = [summary for own in by_row.values() for summary in own]
    if published := study.schema.published:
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
    reader, rows = SampleReader(plan.cache), {summary.row for summary in block}
    for summary in block:
        if summary.baseline and summary.baseline not in rows:  # it was not tested on this dataset
            summary.baseline = None if summary is block[0] else block[0].row
    baselines = {summary.baseline for summary in block}
    first_explaining: Row | None = None
    kept: dict[Row, dict[str, list[Sample]]] = {}
    for summary in block:  # a baseline comes before the rows that face it
        samples, reuse = _samples(summary, reader), summary.row.seeds_per_run
        if first_explaining is None and samples.keys() & ORDER:
            first_explaining = summary.row
        if summary.row in baselines or summary.row is first_explaining:
            kept[summary.row] = samples
        if summary.baseline and kept[summary.baseline].keys() & ORDER:
            summary.explanation_baseline = summary.baseline
        elif first_explaining is not summary.row:
            summary.explanation_baseline = first_explaining
        summary.explanations = _explained_questions(summary, plan)
        for metric, runs in samples.items():
            estimates = summary.test if _is_of_answers(metric) else summary.explanations
            estimates[metric] = estimate(runs, reuse)
            baseline = summary.baseline_for(metric)
            if baseline and (pairs := paired(runs, kept[baseline].get(metric, []))):
                summary.differences[metric] = estimate(pairs, reuse)
        summary.by_split = _by_split(samples.get("accuracy", []))
        summary.validation = _validation(summary, plan)
    _correct([summary for summary in block if summary.baseline])


def _is_of_answers(metric: str) -> bool:
    return metric in METRICS or is_slice(metric)


def _correct(compared: Sequence[RowSummary]) -> None:
    for metric in {metric for summary in compared for metric in summary.differences}:
        # Rows that do not explain are no comparisons of an explanation metric.
        family = [s for s in compared if _is_of_answers(metric) or metric in s.explanations]
        raw = [d.p if (d := summary.differences.get(metric)) else None for summary in family]
        for summary, p in zip(family, holm(raw), strict=True):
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
                credits = credits_of(plan.cache.artefact(own.score).table("scores"), "accuracy")
                scores[part][cell.model.split_seed].append(
                    100 * credits["credit"].to_numpy().mean()
                )
    return {part: fmean(map(fmean, by_split.values())) for part, by_split in scores.items()}


def _explained_questions(summary: RowSummary, plan: Plan) -> dict[str, Estimate]:
    counts = [facts["counts"].get("explanations") for facts in summary.test_facts(plan)]
    return {"questions": Estimate(fmean(counts))} if counts and all(counts) else {}


def _samples(summary: RowSummary, reader: SampleReader) -> dict[str, list[Sample]]:
    runs = [
        reader.samples(summary.scored(cell)[TEST], cell.model.seed, cell.model.split_seed)
        for cell in summary.cells
    ]
    # A mean over the runs that have a metric would leave out the worse ones.
    metrics = (*_ESTIMATED, *filter(is_slice, runs[0])) if runs else ()
    shared = [metric for metric in metrics if all(metric in run for run in runs)]
    return {metric: [run[metric] for run in runs] for metric in shared}
