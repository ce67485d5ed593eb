"""Ensembles: rows of the table whose cells combine other rows' predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from vqalab.data.parts import Part
from vqalab.decoding.settings import Decoding, Task
from vqalab.metrics.scoring import Scoring
from vqalab.models.ensembles import combine, fit_weights, pick_best
from vqalab.models.family import Route
from vqalab.store.stage import Stage
from vqalab.study.cells import Cell
from vqalab.study.data import Member
from vqalab.study.rows import Row


@dataclass(eq=False)
class EnsembleCell(Cell):
    members: Sequence[Cell] = field(default_factory=list)
    """Whose sweeps are decided."""

    @classmethod
    def of(cls, row: Row, members: Sequence[Cell]) -> "EnsembleCell":
        first = members[0]
        cell = cls(row, row.recipe, first.split_seed, first.data, first.setup, {}, False)
        cell.members = members
        if row.combine == "fitted":
            cell.trained = {"weights": cell._fitting()}
        return cell

    @property
    def models(self) -> Sequence[Cell]:
        return self.members

    def settings(self) -> dict[str, Any]:
        members = [
            {"variant": own.row.variant, "seed": own.seed} | own.settings() for own in self.members
        ]
        return {"combine": self.row.combine, "members": members}

    @property
    def weights(self) -> Stage | list[float] | None:
        """None for a product."""
        if self.row.combine == "mean":
            return [1 / len(self.members)] * len(self.members)
        return self.trained.get("weights")

    @property
    def scores_explanations(self) -> bool:
        return False

    @property
    def _routes(self) -> list[Route]:
        return [()]

    @property
    def _answers_unlabelled(self) -> bool:
        return self.row.combine != "oracle"

    def predicted(
        self, member: Member, part: Part, decoding: Mapping[Task, Decoding]
    ) -> tuple[Stage, Scoring]:
        answers, scoring = self._answers(member, part), self.scoring(member, explains=False)
        if self.row.combine == "oracle":
            judges = (own.scoring(member, explains=False) for own in self.members)
            scores = [
                judge.score_stage(own, part) for judge, own in zip(judges, answers, strict=True)
            ]
            return Stage("oracle", pick_best, {"members": answers, "scores": scores}), scoring
        arguments = {"members": answers, "rows": part.select("id"), "weights": self.weights}
        return Stage("ensemble", combine, arguments), scoring

    def _answers(self, member: Member, part: Part) -> list[Stage]:
        """A member's first task is the one that answers."""
        return [
            own.predicted(member, part, dict(list(own.decoding.items())[:1]))[0]
            for own in self.members
        ]

    def _fitting(self) -> Stage:
        parts = [(own, part) for own in self.data.members for part in own.choosing.values()]
        arguments = {
            "members": [self._answers(own, part) for own, part in parts],
            "labels": [part.select("answer") for _, part in parts],
        }
        return Stage("ensemble-weights", fit_weights, arguments)


def member_seeds(row: Row, seed: int, seeds: Sequence[int]) -> list[int]:
    """A member that is named again takes the study's next seed, going round."""
    start = seeds.index(seed)
    repeats = (row.members[:place].count(member) for place, member in enumerate(row.members))
    return [seeds[(start + repeat) % len(seeds)] for repeat in repeats]
