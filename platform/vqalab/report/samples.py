"""Reading each run's saved scores, summed by test image for the statistics."""

from functools import lru_cache, partial

from vqalab.data.parts import TEST, Rows
from vqalab.data.slices import Slices, slices_of
from vqalab.metrics.answers import METRICS, credits_of
from vqalab.metrics.scoring import unrounded_metrics
from vqalab.metrics.statistics import ImageGrouper, Sample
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


class SampleReader:
    """Reads runs' scores, and gives an image the same number in all of them."""

    def __init__(self) -> None:
        self._images = ImageGrouper()

    def read(self, cell: CellRecord, part: ScoreRecord) -> dict[str, Sample]:
        """Return a sample for each metric that the cell has on this part."""
        scores, facts, labels = part.score.table("scores"), part.score.facts, part.labels.key
        credits_by_metric = {m: credits_of(scores, m) for m in facts["metrics"].keys() & METRICS}
        for column, by_value in slices_in(part).items():
            for value, rows in by_value.items():
                if (credits := credits_of(scores.take(rows), "accuracy")).num_rows:
                    credits_by_metric[slice_metric(column, value)] = credits

        sum_by_image = partial(self._images.sample, (cell.split_seed, labels), cell.seed)
        samples = {}
        for metric, credits in credits_by_metric.items():
            samples[metric] = sum_by_image(metric, credits, 100 * credits["credit"].to_numpy())
        if facts["metrics"].keys() - METRICS:
            values = unrounded_metrics(part.score)
            for metric, influence in question_influences(scores, values, facts["protocol"]).items():
                # These stand-in credits have the score as their mean, and vary as it would.
                stand_ins = values[metric] + len(influence) * influence
                samples[metric] = sum_by_image("explanations", scores, stand_ins)
        return samples
