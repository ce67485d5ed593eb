"""A search: rounds of Optuna's suggestions, each thinned by successive halving.

It keeps no state of its own. Replaying it over the workspace brings it back to where it was.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from vqalab.decoding.settings import EXPLAIN, TASK_TITLES
from vqalab.errors import InputError
from vqalab.metrics.answers import METRICS
from vqalab.study.cells import Cell, CellBuilder
from vqalab.study.document import Document
from vqalab.study.recipe import Recipe
from vqalab.study.rows import Row
from vqalab.study.schema import Range, SearchSettings
from vqalab.study.study import Study
from vqalab.study.sweeps import choosing_metrics, validation_value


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


class Search:
    """Tunes the first of `rows`, on one split and the first seed, for all of them."""

    def __init__(
        self,
        study: Study,
        settings: SearchSettings,
        rows: Sequence[Row],
        split_seed: int | None,
        builder: CellBuilder,
    ) -> None:
        self.study, self.settings, self.builder = study, settings, builder
        self.rows, self.split_seed = rows, split_seed
        self.space = {key: s for key, s in settings.space.items() if rows[0].is_open_to(key)}
        # With nothing to train, there is no cheaper way to try a setting.
        self.rungs = 1 if all(key.startswith("decode.") for key in self.space) else settings.rungs
        self.metrics = _metrics(settings.metric, self.space, rows[0].recipe)
        self.trials: list[Trial] = []
        self.winner: Trial | None = None
        self._cells: dict[str, list[Cell]] = defaultdict(list)
        """Of every rung that has been asked for, by the trial's values."""
        self._in_round: set[str] = set()
        self._steps = self._rounds()
        self.waiting_for: list[Cell] = next(self._steps)

    @property
    def weak(self) -> list[Cell]:
        """The cells of the settings that are over and not among the best."""
        return [cell for values in self._weak_values() for cell in self._cells[values]]

    @property
    def strong(self) -> list[Cell]:
        weak = self._weak_values()
        return [cell for values, own in self._cells.items() if values not in weak for cell in own]

    def importance(self) -> dict[str, float]:
        """Each setting's share of the variance of the first rung's scores, the largest first."""
        import optuna

        scored = [trial for trial in self.trials if trial.first_score is not None]
        if len(self.space) < 2 or len({trial.first_score for trial in scored}) < 2:
            return {}
        replay = optuna.create_study(direction="maximize")
        for trial in scored:
            replay.enqueue_trial(
                {key: _param(s, trial.values[key]) for key, s in self.space.items()}
            )
            ask = replay.ask()
            for key, space in self.space.items():
                _suggest(ask, key, space)
            replay.tell(ask, trial.first_score)
        evaluator = optuna.importance.FanovaImportanceEvaluator(n_trees=16, seed=self.settings.seed)
        return optuna.importance.get_param_importances(replay, evaluator=evaluator)

    def _weak_values(self) -> set[str]:
        ranked = sorted(self.trials, key=lambda trial: (-trial.rung, -(trial.score or 0.0)))
        settings = list(dict.fromkeys(repr(trial.values) for trial in ranked))
        return set(settings[self.settings.round_size :]) - self._in_round

    def advance(self) -> None:
        """Go as far as the finished trials allow."""
        while self.waiting_for and all([*map(self._is_settled, self.waiting_for)]):
            self.waiting_for = next(self._steps, [])

    def _is_settled(self, cell: Cell) -> bool:
        """Scored, or diverged. After a crash the search waits, so that its result never varies."""
        ledger = self.builder.ledger
        cell.advance(ledger)
        return self._is_scored(cell) or any(
            map(ledger.dead_end, ledger.missing(cell.goals).values())
        )

    def _is_scored(self, cell: Cell) -> bool:
        """A score stands even if the trial's weights were let go and have been trained again."""
        found = map(self.builder.ledger.if_whole, cell.goals)
        return all(own and "dead_end" not in own.manifest for own in found)

    def _rounds(self) -> Iterator[list[Cell]]:
        import optuna
        from optuna.trial import TrialState

        settings = self.settings
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = optuna.samplers.TPESampler(
            seed=settings.seed, n_startup_trials=settings.round_size
        )
        optimiser = optuna.create_study(direction="maximize", sampler=sampler)
        finalists = []
        while left := settings.trials - len(self.trials):
            asked = [optimiser.ask() for _ in range(min(left, settings.round_size))]
            trials = [
                Trial(ask.number, {key: _suggest(ask, key, s) for key, s in self.space.items()})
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

    def _halve(self, trials: list[Trial]) -> Generator[list[Cell], None, None]:
        settings, row = self.settings, self.rows[0]
        # A repeated suggestion must not take two of the places in the next rung.
        alike: dict[str, list[Trial]] = {}
        for trial in trials:
            alike.setdefault(repr(trial.values), []).append(trial)
        groups = list(alike.values())
        seed = self.study.outline.seeds[0]
        for rung in range(self.rungs):
            divisor = settings.halving_factor ** (self.rungs - 1 - rung)
            recipes = [self.study.tuned(row, group[0].values) for group in groups]
            cells = [self.builder.cell(row, r, seed, self.split_seed, divisor) for r in recipes]
            if not cells:
                return
            for group, cell in zip(groups, cells, strict=True):
                self._cells[repr(group[0].values)].append(cell)
            yield cells
            for group, cell in zip(groups, cells, strict=True):
                for trial in group:
                    trial.rung, trial.score = rung, self._score(cell)
                    trial.first_score = trial.first_score if rung else trial.score
            scored = [group for group in groups if group[0].score is not None]
            scored.sort(key=lambda group: -(group[0].score or 0.0))
            groups = scored[: math.ceil(len(groups) / settings.halving_factor)]

    def _score(self, cell: Cell) -> float | None:
        ledger = self.builder.ledger
        if not self._is_scored(cell):
            return None
        if (value := validation_value(cell.scored, self.metrics, ledger)) is None:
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


def searches_of(study: Study, builder: CellBuilder) -> list[Search]:
    """One for each family, or variant, on each split: one split's train overlaps another's test."""
    settings = study.outline.search
    if settings is None:
        return []
    groups: dict[Any, list[Row]] = {}
    for row in study.rows:
        if any(map(row.is_open_to, settings.space)):
            owner = row.variant if settings.per_variant else None
            groups.setdefault((owner, row.recipe.family, row.recipe.data), []).append(row)
    return [
        Search(study, settings, rows, split_seed, builder)
        for rows in groups.values()
        for split_seed in study.split_seeds(rows[0])
    ]


def _param(space: Range, value: Any) -> Any:
    return space.choice.index(value) if space.choice else value


def _suggest(trial: Any, key: str, space: Range) -> Any:
    if space.choice:  # by position, since a choice may be a whole block
        return space.choice[trial.suggest_categorical(key, range(len(space.choice)))]
    if space.randint:
        return trial.suggest_int(key, *space.randint)
    return trial.suggest_float(key, *space.extremes, log=space.loguniform is not None)
