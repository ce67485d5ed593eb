"""Hyperparameter searches: rounds of Optuna's suggestions, each thinned by successive halving.

A round's trials first train for a few epochs. Only the best go on to the next rung, which trains
for longer, and the last rung trains in full.

A search stores no state. Its suggestions are seeded, so replaying it over the scores in the
workspace brings it back to where it was.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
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
    """One suggestion of values for the searched settings. Its fields are written to the report."""

    number: int
    values: Document
    rung: int = 0
    """The last rung that it reached, counted from 0."""
    score: float | None = None
    """Its validation score at that rung, or None if its training diverged."""
    first_score: float | None = None
    """Its score at the first rung, where all trials can be compared."""

    @property
    def values_key(self) -> str:
        """A text that is equal for trials that repeat a suggestion. They share their runs."""
        return repr(self.values)


class TrialRun:
    """A trial's model at one rung, with its scores on validation. It never sees test."""

    def __init__(self, model: CellModel, trial: Trial, rung: int) -> None:
        self.trial, self.rung = trial, rung
        self.model, self.sweeper = model, DecodingSweeper(model, with_test=False)
        self.scored: list[ScoredPart] = []

    @property
    def goals(self) -> Sequence[Stage]:
        """The stages that must have results before the run has a score."""
        return [part.score for part in (*self.sweeper.scored, *self.scored)]

    def advance(self, cache: StageCache) -> None:
        """Take in finished sweeps, and declare the scores once the decoding is chosen."""
        self.sweeper.advance(cache)
        if not self.scored and (model := self.sweeper.chosen):
            datasets = model.data.datasets
            self.scored = [model.score(d, *part) for d in datasets for part in d.choosing.items()]


class Search:
    """Tunes the first of `rows` on one split and the first seed. All of `rows` take the winner.

    The search runs nothing itself. Its caller computes the goals of the runs in `waiting_for`, and
    then calls `advance`. The search is over once `waiting_for` is empty.
    """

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
        self.space = {key: span for key, span in settings.space.items() if rows[0].is_open_to(key)}
        # Decoding settings need no training, so fewer epochs would not make a trial cheaper.
        self.rungs = 1 if all(key.startswith("decode.") for key in self.space) else settings.rungs
        self.metrics = _search_metrics(settings.metric, self.space, rows[0].recipe)
        self.trials: list[Trial] = []
        """The trials of the finished rounds."""
        self.winner: Trial | None = None
        self._runs: dict[str, list[TrialRun]] = defaultdict(list)
        """The runs of every rung so far, by their trial's `values_key`."""
        self._keys_in_round: set[str] = set()
        self._steps = self._run_rounds()
        self.waiting_for: list[TrialRun] = next(self._steps)

    @property
    def weak(self) -> list[TrialRun]:
        """The runs of the finished trials that are not among the best. Their weights may go."""
        return [run for key in self._weak_keys() for run in self._runs[key]]

    @property
    def strong(self) -> list[TrialRun]:
        """The runs of the `round_size` best trials, and those of the current round."""
        weak = self._weak_keys()
        return [run for key, runs in self._runs.items() if key not in weak for run in runs]

    def advance(self) -> None:
        """Go on through as many rungs and rounds as the finished runs allow."""
        while self.waiting_for:
            for run in self.waiting_for:
                run.advance(self._cache)
                self._state.request(run.goals)
            if not all(map(self._is_settled, self.waiting_for)):
                return
            self.waiting_for = next(self._steps, [])

    def importance(self) -> dict[str, float]:
        """Return each setting's share of the variance at the first rung, the largest first."""
        import optuna

        scored = [trial for trial in self.trials if trial.first_score is not None]
        if len(self.space) < 2 or len({trial.first_score for trial in scored}) < 2:
            return {}
        history, space = optuna.create_study(direction="maximize"), _distributions(self.space)
        for trial in scored:
            params = _values_to_params(trial.values, self.space)
            history.add_trial(
                optuna.create_trial(params=params, distributions=space, value=trial.first_score)
            )
        evaluator = optuna.importance.FanovaImportanceEvaluator(n_trees=16, seed=self.settings.seed)
        return optuna.importance.get_param_importances(history, evaluator=evaluator)

    def _run_rounds(self) -> Iterator[list[TrialRun]]:
        """Run the whole search. Yield each rung's runs, and resume once they are settled."""
        import optuna

        size = self.settings.round_size
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = optuna.samplers.TPESampler(seed=self.settings.seed, n_startup_trials=size)
        optimiser = optuna.create_study(direction="maximize", sampler=sampler)
        finalists, space = [], _distributions(self.space)
        while remaining := self.settings.trials - len(self.trials):
            suggestions = [optimiser.ask(space) for _ in range(min(remaining, size))]
            trials = [Trial(s.number, _params_to_values(s.params, self.space)) for s in suggestions]
            self._keys_in_round = {trial.values_key for trial in trials}
            yield from self._run_rungs(trials)
            self._keys_in_round = set()
            for suggestion, trial in zip(suggestions, trials, strict=True):
                if trial.score is not None and trial.rung == self.rungs - 1:
                    optimiser.tell(suggestion, trial.score)
                    finalists.append(trial)
                else:
                    # A diverged trial ranks last. Marked as failed, it would teach Optuna nothing.
                    suggestion.report(-1.0 if trial.score is None else trial.score, trial.rung)
                    optimiser.tell(suggestion, state=optuna.trial.TrialState.PRUNED)
            self.trials += trials
        self.winner = max(finalists, key=lambda trial: trial.score or 0.0, default=None)

    def _run_rungs(self, trials: list[Trial]) -> Iterator[list[TrialRun]]:
        """Take one round's trials through successive halving, and fill in their scores."""
        # Trials that repeat a suggestion move as a group, and take one place in the next rung.
        by_values = defaultdict(list)
        for trial in trials:
            by_values[trial.values_key].append(trial)
        groups = list(by_values.values())
        for rung in range(self.rungs):
            if not groups:  # Every trial has diverged.
                return
            runs = [self._add_run(group[0], rung) for group in groups]
            yield runs
            for group, run in zip(groups, runs, strict=True):
                for trial in group:
                    trial.rung, trial.score = rung, self._score(run)
                    if rung == 0:
                        trial.first_score = trial.score
            ranked = [group for group in groups if group[0].score is not None]
            ranked.sort(key=lambda group: group[0].score or 0.0, reverse=True)
            groups = ranked[: math.ceil(len(groups) / self.settings.halving_factor)]

    def _add_run(self, trial: Trial, rung: int) -> TrialRun:
        row, seed = self.rows[0], self.study.schema.seeds[0]
        recipe = self.study.tuned_recipe(row, trial.values)
        epoch_divisor = self.settings.halving_factor ** (self.rungs - 1 - rung)
        model = self._builder.build(row, recipe, seed, self.split_seed, epoch_divisor)
        run = TrialRun(model, trial, rung)
        self._runs[trial.values_key].append(run)
        return run

    def _is_settled(self, run: TrialRun) -> bool:
        """Whether the run has a score or diverged. A crash is waited out, so results never vary."""
        missing = self._cache.missing(run.goals).values()
        return self._is_scored(run) or any(map(self._cache.permanent_failure, missing))

    def _is_scored(self, run: TrialRun) -> bool:
        """Whether the run has its scores. They stand even if its weights were trained again."""
        scores = map(self._cache.find_from_any_weights, run.goals)
        return all(score and not score.permanent_failure for score in scores)

    def _score(self, run: TrialRun) -> float | None:
        """Return a settled run's validation score, or None if it diverged."""
        if not self._is_scored(run):
            return None
        if (value := validation_value(run.scored, self.metrics, self._cache)) is None:
            raise InputError(f"search.metric: no validation question counts for {self.metrics[0]}")
        return value

    def _weak_keys(self) -> set[str]:
        ranked = sorted(self.trials, key=lambda trial: (-trial.rung, -(trial.score or 0.0)))
        keys = list(dict.fromkeys(trial.values_key for trial in ranked))
        return set(keys[self.settings.round_size :]) - self._keys_in_round


def searches_of(study: Study, builder: ModelBuilder, state: RunState) -> list[Search]:
    """Return a search for each family and dataset, and with `per_variant` for each variant.

    Every split seed has a search to itself, because one split's train overlaps another's test.
    """
    settings = study.schema.search
    if settings is None:
        return []
    groups = defaultdict(list)
    for row in study.rows:
        if any(map(row.is_open_to, settings.space)):
            variant = row.variant if settings.per_variant else None
            groups[variant, row.recipe.family, row.recipe.data].append(row)
    return [
        Search(study, settings, rows, split_seed, builder, state)
        for rows in groups.values()
        for split_seed in study.split_seeds(rows[0])
    ]


def _search_metrics(metric: str | None, keys: Collection[str], recipe: Recipe) -> tuple[str, ...]:
    """Return the metrics whose product a search over `keys` maximises.

    Unless `search.metric` names one, they are those that a sweep over the same keys would use.
    """
    route = next(iter(recipe.model.routes(recipe.decode.named_tasks)), ())
    tasks = [task for task in TASK_TITLES if any(k.startswith(f"decode.{task}") for k in keys)]
    for task in tasks:
        if task not in route:
            raise InputError(f"search.space: the row does not report {task}; see model.route")
    if metric is None:
        return choosing_metrics(tasks[-1], recipe) if tasks else ("accuracy",)
    if EXPLAIN in tasks and metric in (*METRICS, "s_t"):
        raise InputError(f"search.metric: decode.{EXPLAIN} cannot change {metric}")
    return (metric,)


def _distributions(space: Mapping[str, Range]) -> dict[str, Any]:
    """Describe the space to Optuna. A choice goes by its index, since it may be a whole block."""
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    distributions: dict[str, Any] = {}
    for key, span in space.items():
        if span.choice:
            distributions[key] = CategoricalDistribution(range(len(span.choice)))
        elif span.randint:
            distributions[key] = IntDistribution(*span.randint)
        elif ends := span.uniform or span.loguniform:
            distributions[key] = FloatDistribution(*ends, log=span.loguniform is not None)
    return distributions


def _params_to_values(params: Mapping[str, Any], space: Mapping[str, Range]) -> Document:
    """Turn Optuna's parameters into settings, by replacing each choice's index with its value."""
    return {k: span.choice[params[k]] if span.choice else params[k] for k, span in space.items()}


def _values_to_params(values: Document, space: Mapping[str, Range]) -> dict[str, Any]:
    """Turn settings into Optuna's parameters, by replacing each choice's value with its index."""
    return {k: s.choice.index(values[k]) if s.choice else values[k] for k, s in space.items()}
