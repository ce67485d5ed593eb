"""Plain records of what a study has produced so far. The report reads nothing else.

`study.gather.gather_record` makes them from a plan. A field is a function where its value is costly
and only the HTML page needs it, since a rerun that changed nothing does not draw the page.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vqalab.data.parts import Rows
from vqalab.data.settings import DataSettings
from vqalab.decoding.settings import Task
from vqalab.metrics.verdicts import Decision
from vqalab.store.artefact import Artefact
from vqalab.store.paths import StoragePath
from vqalab.study.datasets import CellData, CellDataset
from vqalab.study.rows import Row
from vqalab.study.search import Trial
from vqalab.study.study import Study, TestedRow

JsonDict = dict[str, Any]
PREDICTIONS = "predictions.parquet"


@dataclass(frozen=True)
class StageRecord:
    """A stage that has run, with the artefact that holds its files and its manifest."""

    title: str
    kind: str
    artefact: Artefact


@dataclass(frozen=True)
class ScoreRecord:
    """A model's predictions and scores on one part of one dataset."""

    dataset: CellDataset
    part_name: str
    labels: Rows
    """The references that were scored against. Equal keys mean the same questions."""
    predictions: Artefact
    score: Artefact
    stages: Sequence[StageRecord]
    """Every stored stage that led to the score, inputs first."""
    caveat: str | None
    """Why the model's scores on this dataset may not be those of unseen questions."""


@dataclass(frozen=True, eq=False)
class CellRecord:
    """A finished entry of the table: one row at one seed and split seed."""

    row: Row
    seed: int
    split_seed: int | None
    identity: JsonDict
    """The keys that name it in results.json: variant, label, grid, seed and split seed."""
    settings: JsonDict
    decoding: Mapping[Task, JsonDict]
    data: CellData
    trained: Mapping[str, Artefact]
    scored: Sequence[ScoreRecord]
    stands_for_all_seeds: bool
    """Whether it is its row's only seed, and no other would change its predictions."""
    swept: Sequence[JsonDict]
    """Its entries of `Results.sweeps`."""
    leaderboards: Mapping[CellDataset, Artefact]
    region_boxes: Callable[[Sequence[str]], list[np.ndarray] | None]
    """Returns each image's boxes as [regions, 4], or None if its features form a square grid."""

    def scored_on(self, data: DataSettings) -> dict[str, ScoreRecord]:
        """Return its scores on one dataset, by the part's name."""
        return {part.part_name: part for part in self.scored if part.dataset.settings == data}


@dataclass(frozen=True)
class SearchRecord:
    """A hyperparameter search, which tunes the first of `rows` for all of them."""

    rows: Sequence[Row]
    split_seed: int | None
    keys: Sequence[str]
    """The settings that it tunes."""
    metrics: Sequence[str]
    rungs: int
    trials_wanted: int
    trials: Sequence[Trial]
    winner: Trial | None
    importance: Callable[[], dict[str, float]]
    """Returns each setting's share of the variance in score."""


@dataclass(frozen=True)
class StudyRecord:
    """Everything that a study has produced, with the places where its report goes.

    Its lists of dictionaries go into `Results` as they are, and are described there.
    """

    study: Study
    cells: Sequence[CellRecord]
    unfinished: Sequence[str | None]
    """For each other entry of the table, why it failed, or None if it has yet to finish."""
    runs_wanted: Mapping[Row, int]
    """The number of each row's entries."""
    decisions: Mapping[TestedRow, Decision]
    """With sequential seeds, the outcome of each comparison's latest look."""
    failures: list[JsonDict]
    sweeps: list[JsonDict]
    same_subset: list[JsonDict]
    has_same_subset: bool
    """Whether its cells allow that comparison, even if it has failed or has yet to run."""
    component_scores: list[JsonDict]
    searches: Sequence[SearchRecord]
    input_notes: Sequence[str]
    stages: Mapping[str, StageRecord]
    """The stored ones among the stages that the study needs, by key."""
    stage_counts: dict[str, int]
    """How many stages this command computed, found cached and saw fail."""
    stage_uses: Callable[[], Mapping[str, int]]
    """Returns how many cells and trials need each stage, by key."""
    report_folder: StoragePath
    stored_report_folder: StoragePath
    """The same as `report_folder`, except that in a read-only workspace it is the owner's."""
    page_log: StoragePath
    """The file for the traceback if the page cannot be drawn."""
