"""Choosing among a task's decoding settings, on validation."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from vqalab.decoding.settings import ANSWER, JOINT, Decoding, Task
from vqalab.errors import InputError
from vqalab.metrics.explanations import NONE_RIGHT
from vqalab.metrics.scoring import unrounded_metrics
from vqalab.metrics.settings import TEXT_METRICS
from vqalab.store.ledger import Ledger
from vqalab.store.stage import Stage
from vqalab.study.data import Member
from vqalab.study.recipe import Recipe

_WITHOUT_S_E = ("cider", "bertscore", "meteor", "rouge_l", "spice", "bleu")


@dataclass(frozen=True)
class Scored:
    """A model's predictions on one part of one dataset."""

    member: Member
    part: str
    predictions: Stage
    score: Stage

    @property
    def chooses(self) -> bool:
        return self.part in self.member.choosing


@dataclass(frozen=True)
class Option:
    setting: Decoding
    scored: Sequence[Scored]


@dataclass(frozen=True)
class Sweep:
    task: Task
    metrics: tuple[str, ...]
    """Their product makes the choice."""
    options: Sequence[Option]

    def value(self, option: Option, ledger: Ledger) -> float | None:
        return validation_value(option.scored, self.metrics, ledger)

    def chosen(self, ledger: Ledger) -> Option | None:
        """The best, and of equals the first; None until all are scored."""
        choosing = (own.score for option in self.options for own in option.scored if own.chooses)
        if not all(map(ledger.result, choosing)):
            return None
        return max(self.options, key=lambda option: self.value(option, ledger) or 0.0)


def validation_value(
    scored: Iterable[Scored], metrics: Sequence[str], ledger: Ledger
) -> float | None:
    """The mean over the datasets that have `metrics`, so that the largest does not decide alone."""
    values = []
    for own in scored:
        if not own.chooses:
            continue
        score = ledger.artefact(own.score)
        if (value := product_of(unrounded_metrics(score), metrics)) is not None:
            values.append(value)
        elif NONE_RIGHT in score.facts["absent"].values():
            values.append(0.0)
    # Far below any real difference, so that the order of summation breaks no tie.
    return round(fmean(values), 9) if values else None


def product_of(scores: Mapping[str, float], metrics: Sequence[str]) -> float | None:
    if not all(metric in scores for metric in metrics):
        return None
    first, *rest = (scores[metric] for metric in metrics)
    return first * rest[0] / 100 if rest else first


def choosing_metrics(task: Task, recipe: Recipe) -> tuple[str, ...]:
    """Q→AE's right answers change with the setting, so its choice counts them too."""
    if task == ANSWER:
        return ("accuracy",)
    computed = recipe.score.metrics
    has_s_e = set(TEXT_METRICS) - {"bleu"} <= set(computed)
    available = ["s_e"] * has_s_e + [name for name in _WITHOUT_S_E if name in computed]
    available = [name.replace("bleu", "bleu4") for name in available]
    metric: str = recipe.decode.choose_by or [*available, "an explanation score"][0]
    if metric not in available:
        raise InputError(
            f"decode.{task}: choosing a setting needs {metric}, which score.metrics leaves out"
        )
    if task != JOINT or recipe.score.explanations == "all":
        return (metric,)
    return ("s_o",) if metric == "s_e" else (metric, "s_t")
