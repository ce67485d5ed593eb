"""Cells, and the stages that each asks for."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, TypeVar

from vqalab.data.parts import Part
from vqalab.data.settings import FeatureSettings
from vqalab.data.word_vectors import DEFAULT_VECTORS, recorded_vectors
from vqalab.decoding.settings import ANSWER, EXPLAIN, Decoding, Task
from vqalab.errors import InputError
from vqalab.metrics.scoring import Scoring
from vqalab.metrics.settings import JUDGED_BY_CHOICE
from vqalab.metrics.spelling import spelling_for
from vqalab.models.family import Route, Setup
from vqalab.store.ledger import Ledger
from vqalab.store.stage import Stage
from vqalab.study.data import Data, DataBuilder, Member
from vqalab.study.recipe import Recipe
from vqalab.study.rows import Row
from vqalab.study.sweeps import Option, Scored, Sweep, choosing_metrics
from vqalab.training.settings import TrainSettings

_WithPrecision = TypeVar("_WithPrecision", FeatureSettings, TrainSettings)
_Decodings = Mapping[Task, Decoding]


@dataclass(eq=False)
class Cell:
    """One row at one seed and split seed; or one trial of a search, which never sees test.

    What it asks for grows as its sweeps are decided: each task waits for the one before it, and a
    test-only dataset is decoded with the chosen settings alone.
    """

    row: Row
    recipe: Recipe
    split_seed: int | None
    data: Data
    setup: Setup
    trained: dict[str, Stage]
    is_trial: bool
    sweeps: list[Sweep] = field(default_factory=list)
    decoding: _Decodings = field(default_factory=dict)
    scored: list[Scored] = field(default_factory=list)
    """With the chosen decoding, as are the leaderboards' files."""
    leaderboards: dict[Member, Stage] = field(default_factory=dict)
    parts: dict[Member, Stage] = field(default_factory=dict)
    """The scores of its model's parts on each test set, if the study asks."""
    is_decided: bool = False

    @property
    def seed(self) -> int:
        return self.setup.seed

    @property
    def goals(self) -> Sequence[Stage]:
        swept = [own for sweep in self.sweeps for option in sweep.options for own in option.scored]
        scores = [own.score for own in (*swept, *self.scored)]
        if self.is_trial:
            return scores
        # Its report and its bundle read these too, so a rerun must repair them.
        kept = [*self.trained.values(), *(own.predictions for own in (*swept, *self.scored))]
        return [*scores, *self.leaderboards.values(), *self.parts.values(), *kept]

    @property
    def scores_explanations(self) -> bool:
        parts = (part for own in self.data.members for part in own.tested.values())
        explains = self.recipe.model.explains() and self._routes != [(ANSWER,)]
        return explains and any(part.has_explanations for part in parts)

    @property
    def models(self) -> Sequence["Cell"]:
        """Itself, or an ensemble's members."""
        return [self]

    def caveat(self, format: str) -> str | None:
        caveats = (own.recipe.model.caveat(own.setup, format) for own in self.models)
        return next(filter(None, caveats), None)

    @property
    def decoding_as_json(self) -> dict[Task, dict[str, Any]]:
        return {task: own.for_task(task).given for task, own in self.decoding.items()}

    def settings(self) -> dict[str, Any]:
        return self.recipe.as_json()

    def advance(self, ledger: Ledger) -> None:
        """Take in the choices that can now be made."""
        if not self.is_decided:
            self.sweeps, routes = [], self._routes[: 1 if self.is_trial else None]
            decodings = [self._decide(route, ledger) for route in routes]
            if decodings[0] is not None:
                self._conclude(decodings[0])
            self.is_decided = None not in decodings
        ledger.ask(self.goals)

    def score_parts(self) -> None:
        for member in self.data.members:
            for part in member.tested.values():
                if stage := self.recipe.model.parts_stage(self.setup, self.trained, part):
                    self.parts[member] = stage

    def check(self) -> None:
        """Plan every part once, so that bad input shows before a sweep or a search has run."""
        for route in self._routes:
            first: dict[Task, Decoding] = {}
            for task in route:
                self._sweep(first, task)
                first[task] = self.recipe.decode.of(task)[0]
            self._everywhere(first)

    @property
    def _routes(self) -> list[Route]:
        explained = self.data.split.train.has_explanations
        return self.recipe.model.routes(self.recipe.decode.named_tasks, explained=explained) or [()]

    @property
    def _answers_unlabelled(self) -> bool:
        return not self.is_trial

    def _decide(self, route: Route, ledger: Ledger) -> _Decodings | None:
        decoding: dict[Task, Decoding] = {}
        for task in route:
            setting = self.recipe.decode.of(task)[0]
            if sweep := self._sweep(decoding, task):
                self.sweeps.append(sweep)
                if (chosen := sweep.chosen(ledger)) is None:
                    return None
                setting = chosen.setting
            decoding[task] = setting
        return decoding

    def _sweep(self, earlier: _Decodings, task: Task) -> Sweep | None:
        settings, routes = self.recipe.decode.of(task), self._routes
        # A second route has no row of its own, so only the sweeps' tables can compare the two.
        if len(settings) == 1 and not (len(routes) > 1 and task != ANSWER):
            return None
        options = [Option(own, list(self._swept({**earlier, task: own}))) for own in settings]
        if not any(own.chooses for own in options[0].scored):
            raise InputError(f"decode.{task}: validation has no explanations to choose by")
        return Sweep(task, choosing_metrics(task, self.recipe), options)

    def _swept(self, decoding: _Decodings) -> Iterator[Scored]:
        for member in self.data.members:
            tested = member.tested if member.settings.is_trained and not self.is_trial else {}
            for name, part in (member.choosing | tested).items():
                if part.has_explanations or list(decoding) == [ANSWER]:
                    yield self._scored(member, name, part, decoding)

    def _conclude(self, decoding: _Decodings) -> None:
        self.decoding, self.scored = decoding, self._everywhere(decoding)
        for member in self.data.members if self._answers_unlabelled else ():
            for part in member.unlabelled.values():
                predictions, scoring = self.predicted(member, part, decoding)
                self.leaderboards[member] = scoring.leaderboard_stage(predictions, part)

    def _everywhere(self, decoding: _Decodings) -> list[Scored]:
        # In a purely zero-shot study, the training sets alone can choose the model to export.
        is_zero_shot = not any(own.tested and own.validation for own in self.data.members)

        def parts(member: Member) -> dict[str, Part]:
            if self.is_trial or (is_zero_shot and not member.tested):
                return member.choosing
            return member.tested | member.validation if member.tested else {}

        return [
            self._scored(member, name, part, decoding)
            for member in self.data.members
            for name, part in parts(member).items()
        ]

    def _scored(self, member: Member, name: str, part: Part, decoding: _Decodings) -> Scored:
        predictions, scoring = self.predicted(member, part, decoding)
        return Scored(member, name, predictions, scoring.score_stage(predictions, part))

    def predicted(self, member: Member, part: Part, decoding: _Decodings) -> tuple[Stage, Scoring]:
        model = self.recipe.model
        if not part.has_explanations:  # nothing could score them
            decoding = {task: own for task, own in decoding.items() if task != EXPLAIN}
        explains = model.explains() and list(decoding) != [ANSWER]
        scoring = replace(self.scoring(member, explains=explains), writes_sentences=bool(decoding))
        return model.predict(self.setup_for(member, decoding), self.trained, part), scoring

    def setup_for(self, member: Member, decoding: _Decodings) -> Setup:
        format = member.settings.format
        return replace(self.setup, dataset=member.number, format=format, decoding=decoding)

    def scoring(self, member: Member, *, explains: bool) -> Scoring:
        format, name = member.settings.format, self.recipe.score.word_vectors
        if format in JUDGED_BY_CHOICE:
            name = name or DEFAULT_VECTORS
        vectors = self.setup.word_vectors(name) if name else None
        evaluator = self.recipe.score.evaluator_for(format)
        is_free = any(cell.recipe.model.answers_freely for cell in self.models)
        spelling = (
            spelling_for(format, evaluator, is_csv=member.dataset.is_csv) if is_free else None
        )
        return Scoring(
            format, self.recipe.score, vectors, self.setup.pretrained, explains, spelling
        )


class CellBuilder:
    """Reads each dataset, and pins each pretrained model, once for all cells."""

    def __init__(self, ledger: Ledger, precision: str) -> None:
        self.ledger, self.precision = ledger, precision
        self._data = DataBuilder(ledger)
        self._word_vectors = cache(partial(recorded_vectors, ledger=ledger))
        self._pretrained = cache(ledger.sources.model)
        self._file = cache(ledger.sources.file)

    def cell(
        self,
        row: Row,
        recipe: Recipe,
        seed: int,
        split_seed: int | None,
        epoch_divisor: int | None = None,
    ) -> Cell:
        """With `epoch_divisor`, a search's trial."""
        data = self._data.build(recipe.data, split_seed or 0)
        train = {
            name: self._resolved(settings).sized_for(
                data.split.train.size, recipe.model.largest_batch
            )
            for name, settings in recipe.train.items()
        }
        recipe = replace(recipe, features=self._resolved(recipe.features), train=train)
        setup = Setup(
            split=data.split,
            seed=seed,
            train=recipe.train,
            epoch_divisor=epoch_divisor or 1,
            features=partial(data.photos.features, recipe.features),
            photos=data.photos,
            word_vectors=self._word_vectors,
            pretrained=self._pretrained,
            file=self._file,
            datasets=[own.split.train for own in data.members if own.settings.is_trained],
        )
        trained = recipe.model.train(setup)
        return Cell(row, recipe, split_seed, data, setup, trained, epoch_divisor is not None)

    def _resolved(self, settings: _WithPrecision) -> _WithPrecision:
        if settings.precision != "auto":
            return settings
        return settings.model_copy(update={"precision": self.precision})
