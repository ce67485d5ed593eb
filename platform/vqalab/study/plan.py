"""A study's plan: its cells, as far as its searches and its results have decided them."""

from dataclasses import dataclass
from itertools import product
from typing import Any

from vqalab.metrics.scoring import require_components
from vqalab.metrics.settings import ScoreSettings
from vqalab.store.planning import PlanContext
from vqalab.store.stage import Stage
from vqalab.study.cell_model import ModelBuilder
from vqalab.study.cells import Cell
from vqalab.study.document import plain
from vqalab.study.ensembles import Ensemble, member_seeds
from vqalab.study.folder import StudyFolder
from vqalab.study.rows import Row
from vqalab.study.same_subset import SameSubset, same_subsets
from vqalab.study.search import Search, TrialRun, searches_of
from vqalab.study.sequential import SeedSchedule
from vqalab.study.study import Study

Work = Cell | TrialRun | SameSubset
"""Whatever asks for stages, which it lists as its `goals`."""


def seed_of(work: Work) -> int:
    return (work.cells[0] if isinstance(work, SameSubset) else work).model.seed


@dataclass
class TableEntry:
    """One row at one seed and split seed. It gets a cell once its settings are known."""

    row: Row
    seed: int
    split_seed: int | None
    search: Search | None
    cell: Cell | None = None

    @property
    def is_decided(self) -> bool:
        """Whether all of its settings are chosen, those of decoding too."""
        return self.cell is not None and self.cell.sweeper.is_decided

    @property
    def identity(self) -> dict[str, Any]:
        """The fields that tell which entry a record of the results belongs to."""
        row = self.row
        names = {"variant": row.variant, "label": row.label, "grid": plain(row.point)}
        return names | {"seed": self.seed, "split_seed": self.split_seed}


class Plan:
    """A study's cells and searches over one workspace. It grows as results come in."""

    def __init__(self, study: Study, context: PlanContext, precision: str) -> None:
        self.study, self.context, self.precision = study, context, precision
        self.workspace, self.cache, self.state = context.workspace, context.cache, context.state
        self.folder = StudyFolder(self.workspace, study)
        self._builder = ModelBuilder(context, precision, study.possible_seeds)
        self.searches = searches_of(study, self._builder, self.state)
        self._search_of = {(row, s.split_seed): s for s in self.searches for row in s.rows}
        sequential = study.sequential
        self.schedule = SeedSchedule(study, sequential, self.cache) if sequential else None
        self._entry_of: dict[tuple[Row, int, int | None], TableEntry] = {}
        self.entries = self._list_entries()
        self.same_subsets: list[SameSubset] = []
        self.advance()
        # Rows that wait for a search or a sweep are checked now, so that bad input shows early.
        waiting = (e for e in self.entries if not e.is_decided and not e.row.members)
        for row, split_seed in dict.fromkeys((entry.row, entry.split_seed) for entry in waiting):
            Cell(self._builder.build(row, row.recipe, study.schema.seeds[0], split_seed)).check()

    @property
    def cells(self) -> list[Cell]:
        """The table's cells, as far as they are known."""
        return [entry.cell for entry in self.entries if entry.cell]

    @property
    def may_grow(self) -> bool:
        """Whether a search, a sweep or an open comparison may yet ask for further stages."""
        comparisons = self.schedule.comparisons if self.schedule else []
        is_open = any(c.is_open and c.seeds < c.test.looks[-1] for c in comparisons)
        return is_open or not all(e.is_decided for e in self.entries if not e.row.members)

    def advance(self) -> None:
        """Take in the latest results, and declare the stages that follow from them."""
        for search in self.searches:
            search.advance()
        self._advance_cells()
        while self.schedule and self.schedule.advance(self._finished_cells):
            self.entries = self._list_entries()
            self._advance_cells()
        if self.study.schema.same_subset and all(map(self.is_finished, self.entries)):
            cells = [cell for cell in self.cells if cell.model.seed in self.study.schema.seeds]
            self.same_subsets = list(same_subsets(cells))
            self.state.request(subset.stage for subset in self.same_subsets)
        self.cache.prefetch(self.state.requested.values())

    def known_work(self) -> list[Work]:
        """Return the trials that searches wait for, the table's cells, and what follows them."""
        trials = (trial for search in self.searches for trial in search.waiting_for)
        return [*trials, *self.cells, *self.same_subsets]

    def single_model_work(self) -> list[Cell | TrialRun]:
        """Return the cells that are not ensembles, and every run of a search's trials."""
        trials = (run for search in self.searches for run in (*search.strong, *search.weak))
        return [*(cell for cell in self.cells if not cell.model.row.members), *trials]

    def scores(self) -> list[Stage]:
        """Return the score stages of the table's finished cells."""
        cells = (entry.cell for entry in self.entries if entry.cell and self.is_finished(entry))
        return [scored.score for cell in cells for scored in cell.scored]

    def runnable(self) -> list[Work]:
        """Return the work that lacks a result and is blocked by no failure."""
        return list(filter(self.is_runnable, self.known_work()))

    def is_runnable(self, work: Work) -> bool:
        return bool(self.cache.missing(work.goals)) and not self.state.first_failure(work.goals)

    def scorers(self) -> set[ScoreSettings]:
        """Return the settings of the explanation scores that are still to be computed."""
        models = (work.model for work in self.runnable() if not isinstance(work, SameSubset))
        return {model.recipe.score for model in models if model.scores_explanations}

    def require_scorers(self) -> None:
        """Refuse to start what could be trained but then not scored."""
        for settings in self.scorers():
            require_components(settings)

    def is_finished(self, entry: TableEntry) -> bool:
        """Whether the entry's settings are all chosen, and all of its stages have results."""
        return bool(entry.cell and entry.is_decided and not self.cache.missing(entry.cell.goals))

    def failure_of(self, entry: TableEntry) -> str | None:
        """Say why the entry cannot be filled, or return None if it still can."""
        if entry.cell:
            return self._describe_failure(entry.cell)
        if entry.search is None:
            return next(filter(None, map(self.failure_of, self._member_entries(entry))), None)
        if not entry.search.waiting_for:
            return "every trial of its search diverged"
        for run in entry.search.waiting_for:
            if cause := self._describe_failure(run, crashes_only=True):
                return f"its search stopped at {cause}"
        return None

    def _list_entries(self) -> list[TableEntry]:
        """Return the entries in the table's order, with the seeds that each row needs by now."""
        counts = self.schedule.seeds_by_row() if self.schedule else {}
        entries = []
        for row in self.study.table_rows:
            seeds = range(counts[row]) if row in counts else self.study.schema.seeds
            seeds = seeds[:1] if row.is_fixed else seeds
            for split_seed, seed in product(self.study.split_seeds(row), seeds):
                entry = TableEntry(row, seed, split_seed, self._search_of.get((row, split_seed)))
                entries.append(self._entry_of.setdefault((row, seed, split_seed), entry))
        return entries

    def _advance_cells(self) -> None:
        for entry in self.entries:
            entry.cell = entry.cell or self._new_cell(entry)
            if entry.cell:
                entry.cell.advance(self.cache)
                self.state.request(entry.cell.goals)

    def _finished_cells(self, row: Row, seeds: int) -> list[Cell] | None:
        """Return the row's cells at its first `seeds` seeds, if all of them have finished."""
        places = product(self.study.split_seeds(row), range(1 if row.is_fixed else seeds))
        entries = [self._entry_of[row, seed, split_seed] for split_seed, seed in places]
        return [e.cell for e in entries if e.cell] if all(map(self.is_finished, entries)) else None

    def _new_cell(self, entry: TableEntry) -> Cell | None:
        """Return the entry's cell, or None while its search or its members are undecided."""
        row, search = entry.row, entry.search
        if row.members:
            cells = (e.cell for e in self._member_entries(entry) if e.cell and e.is_decided)
            members = [member for cell in cells for member in cell.model.members]
            return (
                Cell(Ensemble.of(row, entry.seed, members))
                if len(members) == len(row.members)
                else None
            )
        if search is None:
            values, recipe = {}, row.recipe
        elif search.winner:
            values = search.winner.values
            recipe = self.study.tuned_recipe(row, values)
        else:
            return None
        model = self._builder.build(row, recipe, entry.seed, entry.split_seed)
        return Cell(model, values, score_components=self.study.schema.parts)

    def _member_entries(self, entry: TableEntry) -> list[TableEntry]:
        seeds = member_seeds(entry.row, entry.seed, self.study.schema.seeds)
        pairs = zip(entry.row.members, seeds, strict=True)
        return [self._entry_at(member, seed, entry.split_seed) for member, seed in pairs]

    def _entry_at(self, row: Row, seed: int, split_seed: int | None) -> TableEntry:
        """Return a row's entry. A fixed row has one for each split, which serves for any seed."""
        return self._entry_of[row, self.study.schema.seeds[0] if row.is_fixed else seed, split_seed]

    def _describe_failure(self, work: Work, *, crashes_only: bool = False) -> str | None:
        """Name the first failed stage that blocks `work`. A diverged training is not a crash."""
        stage = self.state.first_failure(work.goals)
        if stage is None or (crashes_only and self.cache.permanent_failure(stage)):
            return None
        return f"stage {stage.title}: {self.state.error(stage)}"
