"""The test sets that the page looks into, question by question."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from vqalab.data.parts import TEST
from vqalab.data.text import clean_answer
from vqalab.report.summary import RowSummary
from vqalab.report.table import on_split
from vqalab.store.artefact import Artefact
from vqalab.study.cells import Cell
from vqalab.study.datasets import CellDataset
from vqalab.study.plan import Plan


@dataclass(frozen=True)
class ScoredRun:
    """A row's first finished run."""

    summary: RowSummary
    cell: Cell
    predictions: Artefact
    scores: Artefact

    @cached_property
    def answers(self) -> pa.Array:
        """In the order of the ids, and spelled as the dataset's own are."""
        said = self.predictions.table("predictions", ["id", "answer"]).sort_by("id")["answer"]
        encoded = said.cast(pa.string()).fill_null("").combine_chunks().dictionary_encode()
        return pa.array(map(clean_answer, encoded.dictionary.to_pylist())).take(encoded.indices)


@dataclass(frozen=True)
class TestSet:
    """The runs that answered the same questions."""

    dataset: CellDataset
    runs: Sequence[ScoredRun]

    @cached_property
    def counted(self) -> np.ndarray:
        """Which of its questions the accuracy counts: A-OKVQA leaves out the difficult ones."""
        return ~self.dataset.split.test.select("difficult").read()[0].to_numpy()

    @property
    def title(self) -> str:
        split_seed = self.runs[0].cell.model.split_seed
        return self.dataset.settings.label + on_split(split_seed)


def test_sets(plan: Plan, summaries: Sequence[RowSummary]) -> list[TestSet]:
    datasets, runs = dict[str, CellDataset](), defaultdict(list)
    for summary in summaries:
        scored = summary.scored(cell := summary.cells[0])[TEST]
        datasets.setdefault(key := scored.scoring.labels(scored.part).key, scored.dataset)
        runs[key].append(
            ScoredRun(summary, cell, *map(plan.cache.artefact, (scored.predictions, scored.score)))
        )
    return [TestSet(datasets[key], own) for key, own in runs.items()]
