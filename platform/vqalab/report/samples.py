"""Reading each run's saved scores, summed by test image for the statistics."""

from functools import lru_cache

from vqalab.data.parts import TEST, Rows
from vqalab.data.slices import Slices, slices_of
from vqalab.metrics.answers import METRICS
from vqalab.metrics.samples import ImageGrouper, ScoredRun
from vqalab.metrics.scoring import unrounded_metrics
from vqalab.metrics.statistics import Sample
from vqalab.report.influence import question_influences
from vqalab.study.records import CellRecord, ScoreRecord


def slice_metric(column: str, value: str) -> str:
    """Return the metric's name for accuracy on the questions with `value` in `column`."""
    return f"accuracy[{column}={value}]"


def is_slice(metric: str) -> bool:
    return metric.startswith("accuracy[")


def slices_in(part: ScoreRecord) -> Slices:
    """Return a test part's slices. Others get none, as a mix's validation is no one dataset's."""
    if part.part_name != TEST or not part.dataset.settings.slices:
        return {}
    return _read_slices(part.dataset.split.test.select("slices"), part.dataset.settings.slices)


@lru_cache(maxsize=16)
def _read_slices(rows: Rows, columns: tuple[str, ...]) -> Slices:
    return slices_of(rows.read(), columns)


def read_samples(
    cell: CellRecord, part: ScoreRecord, is_fixed: bool, images: ImageGrouper
) -> dict[str, Sample]:
    """Return a sample for each metric that the cell has on this part."""
    scores, facts = part.score.table("scores"), part.score.facts
    run = ScoredRun(cell.split_seed, part.labels.key, cell.seed, is_fixed)
    samples = {m: images.answer_sample(run, scores, m) for m in METRICS if m in facts["metrics"]}
    for column, by_value in slices_in(part).items():
        for value, rows in by_value.items():
            name = slice_metric(column, value)
            samples[name] = images.answer_sample(run, scores.take(rows), "accuracy", name)
    if facts["metrics"].keys() - METRICS:
        values = unrounded_metrics(part.score)
        for metric, influence in question_influences(scores, values, facts["protocol"]).items():
            # These stand-in credits have the score as their mean, and vary as it would.
            stand_ins = values[metric] + len(influence) * influence
            samples[metric] = images.sample(run, "explanations", scores, stand_ins)
    return {metric: sample for metric, sample in samples.items() if sample}
