"""A search: rounds of Optuna's suggestions, each thinned by successive halving.

It keeps no state of its own. Replaying it over the workspace brings it back to where it was.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from vqalab.decoding.settings import EXPLAIN, TASK_TITLES
from vqalab.errors import InputError
from vqalab.metrics.answers import METRICS
from vqalab.store.cache import StageCache
from vqalab.store.run_state import RunState
from vqalab.store.stage import Stage
from vqalab.study.cell_model import CellModel, ModelBuilder, ScoredPart
from vqalab.study.document import Document
from vqalab.study.recipe import Recipe
from vqalab.study.rows import Row
from vqalab.study.schema import Range, SearchSettings
from vqalab.study.study import Study
from vqalab.study.sweeps import DecodingSweeper, choosing_metrics, validation_value


@dataclass
class Trial:
    number: int
    values: Document
    rung: int = 0
    """The last that it reached, from 0."""
    score: float | None = None
    """At that rung; None if training diverged."""
    first_score: float | None = None
    """At the first rung, where all trials can be compared."""


class TrialRun:
    """A trial's model at one rung, with its scores on validation. It never sees test."""

    def __init__(self, model: CellModel) -> None:
        self.model, self.sweeper = model, DecodingSweeper(model, with_test=False)
        self.scored: list[ScoredPart] = []

    @property
    def goals(self) -> Sequence[Stage]:
        return [part.score for part in (*self.sweeper.scored, *self.scored)]

    def advance(self, cache: StageCache) -> None:
        self.sweeper.advance(cache)
        if not self.scored and (model := self.sweeper.chosen):
            datasets = model.data.datasets
            self.scored = [model.score(d, *part) for d in datasets for part in d.choosing.items()]


class Search:
    """Tunes the first of `rows`, on one split and the first seed, for all of them."""

    def __init__(
        self,
        study: Study,
        settings: SearchSettings,
        rows: Sequence[Row],
        split_seed: int | None,
        builder: ModelBuilder,
        state: RunState,
    ) -> None:
        self.study, self.settings, self.rows, self.split_seed = study, settings, rows, split_seed
        self._builder, self._state, self._cache = builder, state, state.cache
        self.space = {key: s for key, s in settings.space.items() if rows[0].is_open_to(key)}
        # With nothing to train, there is no cheaper way to try a setting.
        self.rungs = 1 if all(key.startswith("decode.") for key in self.space) else settings.rungs
        self.metrics = _metrics(settings.metric, self.space, rows[0].recipe)
        self.trials: list[Trial] = []
        self.winner: Trial | None = None
        self._runs: dict[str, list[TrialRun]] = defaultdict(list)
        """The runs of every rung that has been asked for, by the trial's values."""
        self._in_round: set[str] = set()
        self._steps = self._rounds()
        self.waiting_for: list[TrialRun] = next(self._steps)

    @property
    def weak(self) -> list[TrialRun]:
        """The runs of the trials that are over and not among the best."""
        return [run for values in self._weak_values() for run in self._runs[values]]

    @property
    def strong(self) -> list[TrialRun]:
        """The runs of all other trials."""
        weak = self._weak_values()
        return [run for values, runs in self._runs.items() if values not in weak for run in runs]

    def importance(self) -> dict[str, float]:
        """Return each setting's share of the variance at the first rung, the largest first."""
        import optuna

        scored = [trial for trial in self.trials if trial.first_score is not None]
        if len(self.space) < 2 or len({trial.first_score for trial in scored}) < 2:
            return {}
        study, space = optuna.create_study(direction="maximize"), _distributions(self.space)
        for trial in scored:
            params = {key: _param(s, trial.values[key]) for key, s in self.space.items()}
            study.add_trial(
                optuna.create_trial(params=params, distributions=space, value=trial.first_score)
            )
        evaluator = optuna.importance.FanovaImportanceEvaluator(n_trees=16, seed=self.settings.seed)
        return optuna.importance.get_param_importances(study, evaluator=evaluator)

    def _weak_values(self) -> set[str]:
        ranked = sorted(self.trials, key=lambda trial: (-trial.rung, -(trial.score or 0.0)))
        settings = list(dict.fromkeys(repr(trial.values) for trial in ranked))
        return set(settings[self.settings.round_size :]) - self._in_round

    def advance(self) -> None:
        """Go as far as the finished trials allow."""
        while self.waiting_for and all([*map(self._is_settled, self.waiting_for)]):
            self.waiting_for = next(self._steps, [])

    def _is_settled(self, run: TrialRun) -> bool:
        """Whether it has a score or diverged. A crash is waited out, so results never vary."""
        run.advance(self._cache)
        self._state.request(run.goals)
        missing = self._cache.missing(run.goals).values()
        return self._is_scored(run) or any(map(self._cache.permanent_failure, missing))

    def _is_scored(self, run: TrialRun) -> bool:
        """A score stands even if the trial's weights were deleted and have been trained again."""
        scores = map(self._cache.find_from_any_weights, run.goals)
        return all(score and not score.permanent_failure for score in scores)

    def _rounds(self) -> Iterator[list[TrialRun]]:
        import optuna
        from optuna.trial import TrialState

        settings = self.settings
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = optuna.samplers.TPESampler(
            seed=settings.seed, n_startup_trials=settings.round_size
        )
        optimiser = optuna.create_study(direction="maximize", sampler=sampler)
        finalists, space = [], _distributions(self.space)
        while left := settings.trials - len(self.trials):
            asked = [optimiser.ask(space) for _ in range(min(left, settings.round_size))]
            trials = [
                Trial(
                    ask.number, {key: _value(s, ask.params[key]) for key, s in self.space.items()}
                )
                for ask in asked
            ]
            self._in_round = {repr(trial.values) for trial in trials}
            yield from self._halve(trials)
            self._in_round = set()
            for ask, trial in zip(asked, trials, strict=True):
                if trial.score is not None and trial.rung == self.rungs - 1:
                    optimiser.tell(ask, trial.score)
                    finalists.append(trial)
                else:
                    # A diverged trial ranks last; as a failed one it would teach nothing.
                    ask.report(-1.0 if trial.score is None else trial.score, trial.rung)
                    optimiser.tell(ask, state=TrialState.PRUNED)
            self.trials += trials
        self.winner = max(finalists, key=lambda trial: trial.score or 0.0, default=None)

    def _halve(self, trials: list[Trial]) -> Generator[list[TrialRun], None, None]:
        settings, row = self.settings, self.rows[0]
        # A repeated suggestion must not take two of the places in the next rung.
        alike: dict[str, list[Trial]] = {}
        for trial in trials:
            alike.setdefault(repr(trial.values), []).append(trial)
        groups = list(alike.values())
        seed = self.study.schema.seeds[0]
        for rung in range(self.rungs):
            divisor = settings.halving_factor ** (self.rungs - 1 - rung)
            recipes = [self.study.tuned(row, group[0].values) for group in groups]
            models = (self._builder.build(row, r, seed, self.split_seed, divisor) for r in recipes)
            runs = list(map(TrialRun, models))
            if not runs:
                return
            for group, run in zip(groups, runs, strict=True):
                self._runs[repr(group[0].values)].append(run)
            yield runs
            for group, run in zip(groups, runs, strict=True):
                for trial in group:
                    trial.rung, trial.score = rung, self._score(run)
                    trial.first_score = trial.first_score if rung else trial.score
            scored = [group for group in groups if group[0].score is not None]
            scored.sort(key=lambda group: -(group[0].score or 0.0))
            groups = scored[: math.ceil(len(groups) / settings.halving_factor)]

    def _score(self, run: TrialRun) -> float | None:
        if not self._is_scored(run):
            return None
        if (value := validation_value(run.scored, self.metrics, self._cache)) is None:
            raise InputError(f"search.metric: no validation question counts for {self.metrics[0]}")
        return value


def _metrics(given: str | None, keys: Collection[str], recipe: Recipe) -> tuple[str, ...]:
    """By default, what a sweep over the same settings would choose by."""
    route = next(iter(recipe.model.routes(recipe.decode.named_tasks)), ())
    tasks = [task for task in TASK_TITLES if any(k.startswith(f"decode.{task}") for k in keys)]
    if idle := [task for task in tasks if task not in route]:
        raise InputError(f"search.space: the row does not report {idle[0]}; see model.route")
    if given is None:
        return choosing_metrics(tasks[-1], recipe) if tasks else ("accuracy",)
    if EXPLAIN in tasks and given in (*METRICS, "s_t"):
        raise InputError(f"search.metric: decode.{EXPLAIN} cannot change {given}")
    return (given,)


def searches_of(study: Study, builder: ModelBuilder, state: RunState) -> list[Search]:
    """One for each family, or variant, on each split: one split's train overlaps another's test."""
    settings = study.schema.search
    if settings is None:
        return []
    groups: dict[Any, list[Row]] = {}
    for row in study.rows:
        if any(map(row.is_open_to, settings.space)):
            owner = row.variant if settings.per_variant else None
            groups.setdefault((owner, row.recipe.family, row.recipe.data), []).append(row)
    return [
        Search(study, settings, rows, split_seed, builder, state)
        for rows in groups.values()
        for split_seed in study.split_seeds(rows[0])
    ]


def _distributions(space: Mapping[str, Range]) -> dict[str, Any]:
    """Describe the space to Optuna. A choice goes by its index, since it may be a whole block."""
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    def distribution(values: Range) -> Any:
        if values.choice:
            return CategoricalDistribution(range(len(values.choice)))
        if values.randint:
            return IntDistribution(*values.randint)
        low, high = values.extremes
        return FloatDistribution(low, high, log=values.loguniform is not None)

    return {key: distribution(values) for key, values in space.items()}


def _param(values: Range, value: Any) -> Any:
    return values.choice.index(value) if values.choice else value


def _value(values: Range, param: Any) -> Any:
    return values.choice[param] if values.choice else param
