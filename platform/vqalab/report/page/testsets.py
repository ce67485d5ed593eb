"""The test sets that the page looks into, question by question."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from vqalab.data.text import clean_answer
from vqalab.report.summary import RowSummary
from vqalab.report.table import on_split
from vqalab.study.datasets import CellDataset
from vqalab.study.records import CellRecord, ScoreRecord


@dataclass(frozen=True)
class FirstRun:
    """A row's first finished run, which stands for the row where single answers are shown."""

    summary: RowSummary
    cell: CellRecord
    tested: ScoreRecord

    @cached_property
    def scores(self) -> pa.Table:
        """Each question's scores, in the order of the ids."""
        return self.tested.score.table("scores")

    @property
    def is_judged_by_choice(self) -> bool:
        """Whether its accuracy is that of its choices, as on VCR."""
        is_vcr = self.tested.score.facts["protocol"]["evaluator"] == "vcr"
        return is_vcr and "choice" in self.scores.column_names

    @cached_property
    def answers(self) -> pa.Array:
        """What was judged, in the order of the ids and spelled as the dataset's references are."""
        if self.is_judged_by_choice:
            return self.scores["choice"].cast(pa.string()).fill_null("").combine_chunks()
        table = self.tested.predictions.table("predictions", ["id", "answer"]).sort_by("id")
        texts = table["answer"].cast(pa.string()).fill_null("")
        encoded = texts.combine_chunks().dictionary_encode()
        return pa.array(map(clean_answer, encoded.dictionary.to_pylist())).take(encoded.indices)


@dataclass(frozen=True)
class TestSet:
    """A dataset's test questions, with the runs that answered them."""

    dataset: CellDataset
    runs: Sequence[FirstRun]

    @cached_property
    def is_counted(self) -> np.ndarray:
        """Whether accuracy counts each question. A-OKVQA leaves out the difficult ones."""
        return ~self.dataset.split.test.select("difficult").read()[0].to_numpy()

    @property
    def title(self) -> str:
        return self.dataset.settings.label + on_split(self.runs[0].cell.split_seed)


def group_by_test_set(summaries: Sequence[RowSummary]) -> list[TestSet]:
    groups = defaultdict(list)
    for summary in [summary for summary in summaries if "accuracy" in summary.test]:
        tested = summary.test_parts[0]
        groups[tested.labels.key].append(FirstRun(summary, summary.cells[0], tested))
    return [TestSet(runs[0].tested.dataset, runs) for runs in groups.values()]
