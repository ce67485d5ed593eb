"""Stages: pure functions of their settings, seed and inputs."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from vqalab.errors import InputError
from vqalab.store.artefact import Artefact
from vqalab.store.keys import Keyed, derive_seed, key_of
from vqalab.store.user_code import is_builtin
from vqalab.store.workspace import Workspace

Kind = Literal["light", "network", "training"]
"""What a stage needs: one CPU, a device to run a network on, or a group of workers."""


class Input(Keyed):
    """An argument that a stage's function receives opened, once `stages` have run."""

    @property
    def stages(self) -> Iterable["Stage"]:
        return ()

    @property
    def cost_class(self) -> str:
        """Equal for inputs that make a stage cost about the same."""
        return self.key

    @abstractmethod
    def open(self, workspace: Workspace) -> Any:
        """A light handle that can be sent to a worker. It must not read the workspace yet."""


class Batching(NamedTuple):
    """Lets one call compute up to `most` stages that differ only in `argument` and the seed.

    The function then takes a list of runs and a list for `argument`. It returns a list, with each
    stage's facts or its `DeadEndError`. No result may depend on the others in the call.
    """

    argument: str
    most: int


class Call(NamedTuple):
    function: str | Callable[..., Any]
    """A function, or the bare name of one of ours."""
    arguments: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Stage(Input):
    """One call of `function(run, **arguments)`, kept in the workspace under its key.

    The function writes its files to `run.output` and may return a dictionary of small facts.
    Any argument may be a stage, alone or in a list or dictionary; it arrives as an `Artefact`.
    """

    name: str
    function: str | Callable[..., Any]
    """A function. Ours may be `module:function`, so that planning need not import torch."""
    arguments: Mapping[str, Any]
    version: int = 1
    """Raised whenever our code gives other results. A user's function counts by its source."""
    seed: int | None = None
    kind: Kind = "light"
    budget: int | None = None
    """Stop training after this many epochs, and keep a checkpoint to continue from."""
    shared: bool = False
    """Run as a task of its own even when only one cell needs it."""
    expected_bytes: int = 0
    """The size of its large files, where known beforehand."""
    batching: Batching | None = None
    memory_advice: str | None = None
    """Which settings to change if it runs out of memory."""
    in_key: Callable[[Call], Call] | None = None
    """From its function and arguments to what its key holds in their place."""

    @cached_property
    def checkpoint_key(self) -> str:
        """The key without the budget, which names the checkpoint that all budgets share."""
        function, arguments = self.keyed_call
        return key_of([self.name, function, self.version, self.seed, arguments])

    @property
    def keyed_call(self) -> Call:
        function = self.function
        if isinstance(function, str):
            module, _, function = function.partition(":")
            if not is_builtin(module):
                raise InputError(
                    f"{self.function}: pass the function itself, so that its source counts"
                )
        call = Call(function, self.arguments)
        return self.in_key(call) if self.in_key else call

    @cached_property
    def key(self) -> str:
        return (
            self.checkpoint_key
            if self.budget is None
            else key_of([self.checkpoint_key, self.budget])
        )

    @cached_property
    def batch_key(self) -> str:
        """Equal for stages that one call can compute."""
        if self.batching is None:
            return self.key
        return key_of([self.name, self.version, {**self.arguments, self.batching.argument: None}])

    @cached_property
    def cost_class(self) -> str:
        """Equal for stages that cost about the same: they differ at most in seeds and rates."""
        return key_of([self.name, self.budget, _outline(self.arguments)])

    @property
    def title(self) -> str:
        """The name without the qualifier that may follow a slash."""
        return self.name.partition("/")[0]

    @property
    def derived_seed(self) -> int:
        return derive_seed(self.seed, self.name)

    @property
    def stages(self) -> Iterable["Stage"]:
        return (self,)

    @cached_property
    def dependencies(self) -> list["Stage"]:
        """The stages that this one reads directly."""
        return list({s.key: s for i in _inputs(self.arguments) for s in i.stages}.values())

    @cached_property
    def models(self) -> dict[str, "Stage"]:
        """The training stages among all that it reads, directly or not, by key."""
        found: dict[str, Stage] = {}
        for dependency in self.dependencies:
            found |= dependency.models | (
                {dependency.key: dependency} if dependency.kind == "training" else {}
            )
        return found

    def open(self, workspace: Workspace) -> Artefact:
        return workspace.artefact(self.name, self.key)


def opened(value: Any, workspace: Workspace) -> Any:
    """`value` with every input in it opened."""
    if isinstance(value, Input):
        return value.open(workspace)
    if isinstance(value, Mapping):
        return {name: opened(item, workspace) for name, item in value.items()}
    if isinstance(value, list):
        return [opened(item, workspace) for item in value]
    return value


def with_dependencies(
    stages: Iterable[Stage], stop_at: Callable[[Stage], bool] = lambda _: False
) -> dict[str, Stage]:
    """`stages` and all they read, each once, inputs first; without those that `stop_at` picks."""
    found: dict[str, Stage] = {}

    def visit(stage: Stage) -> None:
        if stage.key not in found and not stop_at(stage):
            for dependency in stage.dependencies:
                visit(dependency)
            found[stage.key] = stage

    for stage in stages:
        visit(stage)
    return found


def _outline(value: Any) -> Any:
    if isinstance(value, Input):
        return value.cost_class
    if isinstance(value, Mapping | BaseModel):
        return {name: _outline(item) for name, item in dict(value).items()}
    if isinstance(value, list):
        return [_outline(item) for item in value]
    return None if isinstance(value, float) else value


def _inputs(value: Any) -> Iterator[Input]:
    if isinstance(value, Input):
        yield value
    elif isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _inputs(item)
