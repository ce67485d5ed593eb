"""Ensembles: rows of the table that combine other rows' predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from vqalab.data.parts import Part
from vqalab.metrics.scoring import Scoring
from vqalab.models.ensemble.stages import combine, fit_weights, pick_best
from vqalab.store.stage import Stage
from vqalab.study.cell_model import CellModel, SingleModel
from vqalab.study.datasets import CellDataset
from vqalab.study.rows import Row


@dataclass(frozen=True, eq=False)
class Ensemble(CellModel):
    """A model that combines its members' saved predictions by the rule in `row.combine`."""

    members: Sequence[SingleModel] = ()

    @classmethod
    def of(cls, row: Row, seed: int, members: Sequence[SingleModel]) -> Self:
        """Combine `members`, whose decoding settings must be chosen already."""
        first = members[0]
        trained = {"weights": _fitting_stage(members)} if row.combine == "fitted" else {}
        return cls(row, row.recipe, seed, first.split_seed, first.data, trained, {}, members)

    def settings(self) -> dict[str, Any]:
        members = [{"variant": m.row.variant, "seed": m.seed} | m.settings() for m in self.members]
        return {"combine": self.row.combine, "members": members}

    def at_next_seed(self) -> Self:
        return self.of(self.row, self.seed + 1, [member.at_next_seed() for member in self.members])

    @property
    def weights(self) -> Stage | list[float] | None:
        """The members' weights, or the stage that fits them. A product has none."""
        if self.row.combine == "mean":
            return [1 / len(self.members)] * len(self.members)
        return self.trained.get("weights")

    def predict(self, dataset: CellDataset, part: Part) -> tuple[Stage, Scoring]:
        answers, scoring = _answer_stages(self.members, dataset, part), self.scoring(dataset)
        if self.row.combine == "oracle":
            pairs = zip(self.members, answers, strict=True)
            scores = [member.scoring(dataset).score_stage(stage, part) for member, stage in pairs]
            return Stage("oracle", pick_best, {"members": answers, "scores": scores}), scoring
        arguments = {"members": answers, "rows": part.select("id"), "weights": self.weights}
        return Stage("ensemble", combine, arguments), scoring


def member_seeds(row: Row, seed: int, seeds: Sequence[int]) -> list[int]:
    """Return each member's seed. A repeated member takes the next of `seeds`, cyclically."""
    repeats = (row.members[:index].count(member) for index, member in enumerate(row.members))
    return [seeds[(seeds.index(seed) + n) % len(seeds)] if n else seed for n in repeats]


def _answer_stages(members: Sequence[SingleModel], dataset: CellDataset, part: Part) -> list[Stage]:
    """Return each member's predictions from its first task, which is the one that answers."""
    answering = (replace(m, decoding=dict(list(m.decoding.items())[:1])) for m in members)
    return [member.predict(*_same_part(member, dataset, part))[0] for member in answering]


def _same_part(member: SingleModel, dataset: CellDataset, part: Part) -> tuple[CellDataset, Part]:
    """Return the member's copy of a dataset and part, which has the columns of its prompts."""
    copy = next(other for other in member.data.datasets if other.settings == dataset.settings)
    parts = (*copy.validation.values(), *copy.tested.values(), *copy.unlabelled.values())
    return copy, next(other for other in parts if other.name == part.name)


def _fitting_stage(members: Sequence[SingleModel]) -> Stage:
    """Return the stage that fits the members' weights on validation."""
    parts = [(d, part) for d in members[0].data.datasets for part in d.choosing.values()]
    arguments = {
        "members": [_answer_stages(members, dataset, part) for dataset, part in parts],
        "labels": [part.select("answer") for _, part in parts],
    }
    return Stage("ensemble-weights", fit_weights, arguments)
