"""Choosing among a task's decoding settings, on validation."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from vqalab.decoding.settings import ANSWER, JOINT, Decoding, Task
from vqalab.errors import InputError
from vqalab.metrics.explanations import NONE_RIGHT
from vqalab.metrics.scoring import unrounded_metrics
from vqalab.metrics.settings import TEXT_METRICS
from vqalab.models.family import Route
from vqalab.store.cache import StageCache
from vqalab.study.cell_model import CellModel, ScoredPart
from vqalab.study.recipe import Recipe

# Without S_E, the first of these that is computed chooses among settings for explanations.
_FALLBACK_METRICS = ("cider", "bertscore", "meteor", "rouge_l", "spice", "bleu")


@dataclass(frozen=True)
class SweepOption:
    """One decoding setting of a sweep, with the stages that score it."""

    setting: Decoding
    scored: Sequence[ScoredPart]


@dataclass(frozen=True)
class Sweep:
    """The decoding settings that are tried for one task."""

    task: Task
    metrics: tuple[str, ...]
    """The setting with the highest product of these on validation is chosen."""
    options: Sequence[SweepOption]

    def value(self, option: SweepOption, cache: StageCache) -> float | None:
        """Return the validation score by which `option` is ranked."""
        return validation_value(option.scored, self.metrics, cache)

    def chosen(self, cache: StageCache) -> SweepOption | None:
        """Return the best option, the first among equals, or None until all are scored."""
        scores = (s.score for option in self.options for s in option.scored if s.makes_choices)
        if not all(map(cache.result, scores)):
            return None
        return max(self.options, key=lambda option: self.value(option, cache) or 0.0)


class DecodingSweeper:
    """Chooses a model's decoding settings task by task, since a task reads the one before it."""

    def __init__(self, model: CellModel, *, with_test: bool) -> None:
        """With `with_test`, every setting is also scored on test, and every route is swept."""
        self._model, self._with_test = model, with_test
        self.sweeps: list[Sweep] = []
        self.chosen: CellModel | None = None
        """The model with the settings of its first route, once those are known."""
        self.is_decided = False
        """Whether the settings of every swept route are known."""

    @property
    def scored(self) -> list[ScoredPart]:
        return [part for sweep in self.sweeps for option in sweep.options for part in option.scored]

    def advance(self, cache: StageCache) -> None:
        """Follow each route as far as its sweeps have been scored."""
        if not self.is_decided:
            self.sweeps = []
            routes = self._model.routes if self._with_test else self._model.routes[:1]
            models = [self._choose(route, cache) for route in routes]
            self.chosen, self.is_decided = models[0], None not in models

    def sweep(self, model: CellModel, task: Task) -> Sweep | None:
        """Declare the sweep of `task`, if one is needed. `model` has earlier tasks' settings."""
        settings = model.recipe.decode.of(task)
        # A second route has no row of its own, so only the sweeps' tables can compare the two.
        if len(settings) == 1 and (len(model.routes) == 1 or task == ANSWER):
            return None
        options = [SweepOption(s, list(self._scores(model.decoded(task, s)))) for s in settings]
        if not any(part.makes_choices for part in options[0].scored):
            raise InputError(f"decode.{task}: validation has no explanations to choose by")
        return Sweep(task, choosing_metrics(task, model.recipe), options)

    def _choose(self, route: Route, cache: StageCache) -> CellModel | None:
        """Return the model with each task's best setting, or None while a sweep is unscored."""
        model = self._model
        for task in route:
            setting = model.recipe.decode.of(task)[0]
            if sweep := self.sweep(model, task):
                self.sweeps.append(sweep)
                if (option := sweep.chosen(cache)) is None:
                    return None
                setting = option.setting
            model = model.decoded(task, setting)
        return model

    def _scores(self, model: CellModel) -> Iterator[ScoredPart]:
        for dataset in model.data.datasets:
            parts = dataset.choosing
            if self._with_test and dataset.settings.is_trained:
                parts = parts | dataset.tested
            for name, part in parts.items():
                if part.has_explanations or list(model.decoding) == [ANSWER]:
                    yield model.score(dataset, name, part)


def validation_value(
    scored: Iterable[ScoredPart], metrics: Sequence[str], cache: StageCache
) -> float | None:
    """Average the product of `metrics` over datasets, so that the largest does not decide alone."""
    values = []
    for score in (cache.artefact(part.score) for part in scored if part.makes_choices):
        if (value := product_of(unrounded_metrics(score), metrics)) is not None:
            values.append(value)
        elif NONE_RIGHT in score.facts["absent"].values():  # No answer was right.
            values.append(0.0)
    # Rounding keeps the order of summation from breaking a tie. Real differences are far larger.
    return round(fmean(values), 9) if values else None


def product_of(scores: Mapping[str, float], metrics: Sequence[str]) -> float | None:
    """Return the product of one or two percentages as a percentage, or None if one is absent."""
    if not all(metric in scores for metric in metrics):
        return None
    first, *rest = (scores[metric] for metric in metrics)
    return first * rest[0] / 100 if rest else first


def choosing_metrics(task: Task, recipe: Recipe) -> tuple[str, ...]:
    """Return the metrics whose product on validation chooses the task's decoding setting.

    In Q→AE the setting also changes which answers are right. So where only right answers'
    explanations are scored, the choice counts the share of right answers too.
    """
    if task == ANSWER:
        return ("accuracy",)
    computed = recipe.score.metrics
    available = [name.replace("bleu", "bleu4") for name in _FALLBACK_METRICS if name in computed]
    if set(TEXT_METRICS) - {"bleu"} <= set(computed):  # S_E is made from all of these.
        available.insert(0, "s_e")
    metric = recipe.decode.choose_by or (available[0] if available else "an explanation score")
    if metric not in available:
        raise InputError(
            f"decode.{task}: choosing a setting needs {metric}, which score.metrics leaves out"
        )
    if task != JOINT or recipe.score.explanations == "all":
        return (metric,)
    return ("s_o",) if metric == "s_e" else (metric, "s_t")
