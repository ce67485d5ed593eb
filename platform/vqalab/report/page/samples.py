"""The test sets that the page looks into, question by question."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from vqalab.data.parts import TEST
from vqalab.report.summary import RowSummary
from vqalab.store.artefact import Artefact
from vqalab.study.cells import Cell
from vqalab.study.data import Member
from vqalab.study.plan import Plan

_MOST_TEST_SETS = 4


@dataclass(frozen=True)
class Run:
    """A row's first finished run."""

    summary: RowSummary
    cell: Cell
    predictions: Artefact
    scores: Artefact


@dataclass(frozen=True)
class TestSet:
    """The runs that answered the same questions."""

    member: Member
    runs: Sequence[Run]

    @property
    def title(self) -> str:
        split_seed = self.runs[0].cell.split_seed
        return self.member.settings.label + f", split seed {split_seed}" * (split_seed is not None)


def test_sets(plan: Plan, summaries: Sequence[RowSummary]) -> list[TestSet]:
    members, runs = dict[str, Member](), defaultdict(list)
    for summary in summaries:
        scored = summary.scored(cell := summary.cells[0])[TEST]
        members.setdefault(key := scored.score.arguments["labels"].key, scored.member)
        runs[key].append(
            Run(summary, cell, *map(plan.ledger.artefact, (scored.predictions, scored.score)))
        )
    return [TestSet(members[key], own) for key, own in runs.items()][:_MOST_TEST_SETS]
