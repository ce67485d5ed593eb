"""A study's plan: its cells, as far as its searches have decided them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

from vqalab.metrics.scoring import require_components
from vqalab.metrics.settings import ScoreSettings
from vqalab.store.ledger import Ledger
from vqalab.store.stage import Stage
from vqalab.study.cells import Cell, CellBuilder
from vqalab.study.document import plain
from vqalab.study.ensembles import EnsembleCell, member_seeds
from vqalab.study.folder import StudyFolder
from vqalab.study.rows import Row
from vqalab.study.same_subset import SameSubset, same_subsets
from vqalab.study.search import Search, searches_of
from vqalab.study.study import Study

Work = Cell | SameSubset


@dataclass
class Slot:
    """A place in the table. It has a cell once its search or its members are decided."""

    row: Row
    seed: int
    split_seed: int | None
    search: Search | None
    cell: Cell | None = None

    @property
    def identity(self) -> dict[str, Any]:
        row = self.row
        names = {"variant": row.variant, "label": row.label, "grid": plain(row.point)}
        return names | {"seed": self.seed, "split_seed": self.split_seed}


class Plan:
    def __init__(self, study: Study, ledger: Ledger, precision: str) -> None:
        self.study, self.ledger, self.precision = study, ledger, precision
        self.folder = StudyFolder(ledger.workspace, study)
        self._builder = CellBuilder(ledger, precision)
        self.searches = searches_of(study, self._builder)
        search_of = {(row, s.split_seed): s for s in self.searches for row in s.rows}
        self.slots = [
            Slot(row, seed, split_seed, search_of.get((row, split_seed)))
            for row in study.table_rows
            for split_seed, seed in product(study.split_seeds(row), study.outline.seeds)
        ]
        self._slot_of = {(slot.row, slot.seed, slot.split_seed): slot for slot in self.slots}
        self.same_subsets: list[SameSubset] = []
        self.advance()
        undecided = (slot for slot in self.slots if not (slot.cell and slot.cell.is_decided))
        waiting = (slot for slot in undecided if not slot.row.members)
        for row, split_seed in dict.fromkeys((slot.row, slot.split_seed) for slot in waiting):
            self._builder.cell(row, row.recipe, study.outline.seeds[0], split_seed).check()

    def advance(self) -> None:
        """Take in what has been computed since."""
        for search in self.searches:
            search.advance()
        for slot in self.slots:
            winner = slot.search.winner if slot.search else None
            if slot.cell is None and slot.row.members:
                cells = [
                    own.cell for own in self._members(slot) if own.cell and own.cell.is_decided
                ]
                if len(cells) == len(slot.row.members):
                    slot.cell = EnsembleCell.of(slot.row, cells)
            elif slot.cell is None and (winner or not slot.search):
                recipe = self.study.tuned(slot.row, winner.values if winner else {})
                slot.cell = self._builder.cell(slot.row, recipe, slot.seed, slot.split_seed)
                if self.study.outline.parts:
                    slot.cell.score_parts()
            if slot.cell:
                slot.cell.advance(self.ledger)
        if self.study.outline.same_subset and all(map(self.is_finished, self.slots)):
            self.same_subsets = same_subsets(slot.cell for slot in self.slots if slot.cell)
            self.ledger.ask(own.stage for own in self.same_subsets)
        self.ledger.look_ahead()

    def known_work(self) -> Iterator[Work]:
        """The trials that searches are waiting for, the table's cells, and what follows them."""
        for search in self.searches:
            yield from search.waiting_for
        yield from (slot.cell for slot in self.slots if slot.cell)
        yield from self.same_subsets

    def model_cells(self) -> list[Cell]:
        """The table's cells but for its ensembles', and all that its searches have asked for."""
        cells = [slot.cell for slot in self.slots if slot.cell and not slot.row.members]
        return cells + [cell for own in self.searches for cell in (*own.strong, *own.weak)]

    def scores(self) -> list[Stage]:
        """Of the table's finished cells."""
        cells = (slot.cell for slot in self.slots if slot.cell and self.is_finished(slot))
        return [scored.score for cell in cells for scored in cell.scored]

    def runnable(self) -> list[Work]:
        """What lacks a result, and is blocked by no failure."""
        ledger = self.ledger
        return [
            cell
            for cell in self.known_work()
            if ledger.missing(cell.goals) and not ledger.failure(cell.goals)
        ]

    def scorers(self) -> set[ScoreSettings]:
        """Of the explanations that are still to be scored."""
        cells = (own for own in self.runnable() if isinstance(own, Cell))
        return {cell.recipe.score for cell in cells if cell.scores_explanations}

    def require_scorers(self) -> None:
        """Refuse to start what could be trained but then not scored."""
        for settings in self.scorers():
            require_components(settings)

    def is_finished(self, slot: Slot) -> bool:
        cell = slot.cell
        return cell is not None and cell.is_decided and not self.ledger.missing(cell.goals)

    def failure_of(self, slot: Slot) -> str | None:
        """Why the slot cannot be filled, if it cannot."""
        if slot.cell:
            return self._cause(slot.cell)
        if slot.search is None:
            return next(filter(None, map(self.failure_of, self._members(slot))), None)
        if not slot.search.waiting_for:
            return "every trial of its search diverged"
        causes = (self._cause(cell, crashes_only=True) for cell in slot.search.waiting_for)
        cause = next(filter(None, causes), None)
        return cause and f"its search stopped at {cause}"

    def _members(self, slot: Slot) -> list[Slot]:
        row, seeds = slot.row, member_seeds(slot.row, slot.seed, self.study.outline.seeds)
        pairs = zip(row.members, seeds, strict=True)
        return [self._slot_of[member, seed, slot.split_seed] for member, seed in pairs]

    def _cause(self, cell: Cell, *, crashes_only: bool = False) -> str | None:
        stage = self.ledger.failure(cell.goals)
        if stage is None or (crashes_only and self.ledger.dead_end(stage)):
            return None
        return f"stage {stage.title}: {self.ledger.error(stage)}"
