"""Each row's estimates, and its differences from the baseline, from the saved scores."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean

from vqalab.data.parts import CHANGED_VAL, TEST, VAL
from vqalab.data.settings import DataSettings
from vqalab.metrics.answers import METRICS, credits_of
from vqalab.metrics.explanations import ORDER
from vqalab.metrics.samples import ImageGrouper
from vqalab.metrics.statistics import Estimate, Sample, estimate, holm, paired
from vqalab.metrics.verdicts import Decision, decide_fixed
from vqalab.report.samples import is_slice, read_samples
from vqalab.study.records import CellRecord, ScoreRecord, StudyRecord
from vqalab.study.rows import Row
from vqalab.study.schema import SequentialSeeds
from vqalab.study.study import Study

GRID_METRICS = ("accuracy", "multiple_choice", "s_e")
"""The metrics on which a grid's effects are estimated."""
_Samples = dict[str, list[Sample]]
"""The samples of a row's runs, by metric."""


@dataclass
class RowSummary:
    """The estimates of one row on one test set, over its runs. A run is a finished cell."""

    row: Row
    data: DataSettings
    block: str
    """Rows of one block share a table. It is the dataset's label if the study mixes datasets."""
    baseline: Row | None
    cells: list[CellRecord]
    runs_wanted: int
    published: dict[str, float] = field(default_factory=dict)
    """The published scores that stand beside it, by metric."""
    test: dict[str, Estimate] = field(default_factory=dict)
    """The test scores that every run has, by metric. `questions` counts the scored explanations."""
    differences: dict[str, Estimate] = field(default_factory=dict)
    """The paired differences from the baseline, by metric. Each p is corrected."""
    validation: dict[str, float] = field(default_factory=dict)
    """The mean validation accuracy, by the part's name."""
    choosing_accuracy: float | None = None
    """The mean validation accuracy that rows are chosen by. An oracle has none."""
    is_best: bool = False
    """Whether it has its table's highest `choosing_accuracy`."""
    by_split: dict[int | None, float] = field(default_factory=dict)
    """The mean test accuracy, by split seed."""
    explanation_baseline: Row | None = None
    """The baseline, or the first row that explains if the baseline does not."""
    decision: Decision | None = None
    """The verdict on its accuracy against the baseline's, if there are seeds enough for one."""
    samples: dict[str, list[Sample]] = field(default_factory=dict)
    """The runs' scores by image on each of `GRID_METRICS`, if the row is a point of a grid."""

    @cached_property
    def test_parts(self) -> list[ScoreRecord]:
        """The test scores of `cells`, in the same order."""
        return [cell.scored_on(self.data)[TEST] for cell in self.cells]

    @property
    def stands_for_all_seeds(self) -> bool:
        """Whether it has one run for each split, and further seeds could change nothing."""
        return all(cell.stands_for_all_seeds for cell in self.cells)

    @property
    def caveat(self) -> str | None:
        """The reason why its scores may not be those of unseen questions, if there is one."""
        return self.test_parts[0].caveat if self.cells else None

    @property
    def label(self) -> str:
        label = f"{self.row.label} (zero-shot)" if self.data.is_zero_shot else self.row.label
        return f"{label} †" if self.caveat else label

    def baseline_for(self, metric: str) -> Row | None:
        return self.explanation_baseline if metric in ORDER else self.baseline


def summarise(record: StudyRecord) -> list[RowSummary]:
    """Return a summary for each row of the table on each dataset that it is tested on."""
    study, published = record.study, record.study.schema.published
    cells_of = defaultdict(list)
    for cell in record.cells:
        cells_of[cell.row].append(cell)
    summaries = []
    for tested in study.tested_rows:
        row = tested.row
        summary = RowSummary(*tested, cells_of[row], record.runs_wanted[row])
        summary.decision = record.decisions.get(tested)
        if published and not row.point:
            summary.published = published.on(tested.data).get(row.variant, {})
        summaries.append(summary)
    for same_table in split_blocks(summaries).values():
        _summarise_table(same_table, study.sequential)
        for summary in same_table:
            _fill_validation(summary, study)
        _mark_best(same_table)
    return summaries


def split_blocks(summaries: Sequence[RowSummary]) -> dict[str, list[RowSummary]]:
    """Group the summaries that share a table, by the words that end its title: " on DATASET"."""
    blocks = defaultdict(list)
    for summary in summaries:
        blocks[f" on {summary.block}" if summary.block else ""].append(summary)
    return blocks


def other_methods(study: Study, block: Sequence[RowSummary]) -> dict[str, dict[str, float]]:
    """Return the published scores of methods that the study does not run, on a table's data."""
    published, ids = study.schema.published, {row.variant for row in study.table_rows}
    if not published or not block or len({summary.data.label for summary in block}) > 1:
        return {}
    return {name: scores for name, scores in published.on(block[0].data).items() if name not in ids}


def _summarise_table(block: Sequence[RowSummary], sequential: SequentialSeeds | None) -> None:
    """Fill in the scores, the differences and the verdicts of the rows that share a table."""
    images, baselines = ImageGrouper(), {summary.baseline for summary in block}
    # Only the baselines' samples are kept, since a large grid's would fill the memory.
    kept: dict[Row, _Samples] = {}
    accuracy_pairs = {}
    for summary in block:  # a baseline comes before the rows that are compared with it
        samples = _read_samples(summary, images)
        _fill_scores(summary, samples)
        summary.explanation_baseline = _explanation_baseline(summary.baseline, kept)
        accuracy_pairs[summary.row] = _fill_differences(summary, samples, kept).get("accuracy")
        is_first_to_explain = samples.keys() & ORDER and not summary.explanation_baseline
        if summary.row in baselines or is_first_to_explain:
            kept[summary.row] = samples
    compared = [summary for summary in block if summary.baseline]
    _correct_p_values(compared, len(sequential.looks) if sequential else 1)
    for summary in compared:
        if pairs := accuracy_pairs[summary.row]:
            _fill_verdict(summary, pairs, len(compared), is_sequential=sequential is not None)


def _fill_scores(summary: RowSummary, samples: _Samples) -> None:
    counts = [part.score.facts["counts"].get("explanations") for part in summary.test_parts]
    if counts and all(counts):
        summary.test["questions"] = Estimate(fmean(counts))
    for metric, runs in samples.items():
        summary.test[metric] = estimate(runs, summary.row.seeds_per_run)
    if summary.row.point:
        summary.samples = {m: samples[m] for m in GRID_METRICS if m in samples}
    accuracies = (sample.mean for sample in samples.get("accuracy", ()))
    summary.by_split = _mean_by_split(zip(summary.cells, accuracies, strict=False))


def _explanation_baseline(baseline: Row | None, earlier: dict[Row, _Samples]) -> Row | None:
    """Return the baseline if it explains, or else the first of the earlier rows that does."""
    explaining = [row for row, samples in earlier.items() if samples.keys() & ORDER]
    return baseline if baseline in explaining else next(iter(explaining), None)


def _fill_differences(
    summary: RowSummary, samples: _Samples, baselines: dict[Row, _Samples]
) -> _Samples:
    """Estimate each difference from the baseline, and return the pairs that they rest on."""
    pairs_by_metric = {}
    for metric, runs in samples.items():
        baseline = summary.baseline_for(metric)
        pairs = paired(runs, baselines[baseline].get(metric, [])) if baseline else []
        if summary.decision:  # A row may have got further seeds for another row's sake.
            pairs = [pair for pair in pairs if pair.seed < summary.decision.seeds]
        if pairs:
            summary.differences[metric] = estimate(pairs, summary.row.seeds_per_run)
            pairs_by_metric[metric] = pairs
    return pairs_by_metric


def _fill_verdict(
    summary: RowSummary, pairs: Sequence[Sample], comparisons: int, is_sequential: bool
) -> None:
    """Decide a row with fixed seeds, or show the difference at which a sequential one stopped."""
    gap = summary.differences["accuracy"]
    if summary.decision:
        summary.differences["accuracy"] = summary.decision.difference
    elif is_sequential:  # Its first look is incomplete, and no test may come before that.
        summary.differences = {m: replace(d, p=None) for m, d in summary.differences.items()}
    elif gap.p is not None:
        summary.decision = decide_fixed(pairs, gap, comparisons)


def _correct_p_values(summaries: Sequence[RowSummary], looks: int) -> None:
    """Apply Holm's correction over the rows, and Bonferroni's over the looks."""
    for metric in {metric for summary in summaries for metric in summary.differences}:
        # A row that does not explain adds no comparison on an explanation metric.
        is_of_answers = metric in METRICS or is_slice(metric)
        compared = [s for s in summaries if is_of_answers or metric in s.test]
        raw = [s.differences[metric].p if metric in s.differences else None for s in compared]
        for summary, p in zip(compared, holm(raw), strict=True):
            if p is not None:
                summary.differences[metric] = replace(
                    summary.differences[metric], p=min(1.0, looks * p)
                )


def _mean_by_split(scores: Iterable[tuple[CellRecord, float]]) -> dict[int | None, float]:
    by_split = defaultdict(list)
    for cell, score in scores:
        by_split[cell.split_seed].append(score)
    return {split_seed: fmean(values) for split_seed, values in by_split.items()}


def _fill_validation(summary: RowSummary, study: Study) -> None:
    by_part = defaultdict(list)
    for cell in summary.cells:
        for name, part in cell.scored_on(summary.data).items():
            if name != TEST:  # A mean of rounded scores could be off in its last place.
                credits = credits_of(part.score.table("scores"), "accuracy")["credit"]
                by_part[name].append((cell, 100 * credits.to_numpy().mean()))
    summary.validation = {name: fmean(_mean_by_split(s).values()) for name, s in by_part.items()}
    # As in `export`: one split's validation set holds another's test questions, and it is the test
    # scores that decide which rows get further seeds.
    first_split = study.split_seeds(summary.row)[0]
    choosing = [
        score
        for cell, score in by_part[CHANGED_VAL] or by_part[VAL]
        if cell.split_seed == first_split and cell.seed in study.schema.seeds
    ]
    if choosing and summary.row.combine != "oracle":
        summary.choosing_accuracy = round(fmean(choosing), 9)  # so that a tie stays one


def _mark_best(block: Sequence[RowSummary]) -> None:
    """Mark the best rows on validation, unless the rows have different sets or all tie."""
    scored = [(s, s.choosing_accuracy) for s in block if s.choosing_accuracy is not None]
    parts = (summary.cells[0].scored_on(summary.data) for summary, _ in scored)
    sets = {(by_name.get(CHANGED_VAL) or by_name[VAL]).labels.key for by_name in parts}
    if len(sets) == 1 and len(scores := {score for _, score in scored}) > 1:
        for summary, score in scored:
            summary.is_best = score == max(scores)


def _read_samples(summary: RowSummary, images: ImageGrouper) -> _Samples:
    scored = zip(summary.cells, summary.test_parts, strict=True)
    is_fixed = summary.stands_for_all_seeds
    if not (runs := [read_samples(cell, part, is_fixed, images) for cell, part in scored]):
        return {}
    # A mean over only the runs that have a metric would leave out the worse ones.
    metrics = (*METRICS, *filter(is_slice, runs[0]), "answer_bertscore", *ORDER)
    shared = [metric for metric in metrics if all(metric in run for run in runs)]
    return {metric: [run[metric] for run in runs] for metric in shared}
