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
    """A stage's argument that refers to stored results. The function gets what `open` returns."""

    @property
    def stages(self) -> Iterable["Stage"]:
        """The stages that must have run before this input can be read."""
        return ()

    @property
    def cost_class(self) -> str:
        """A key that is equal for inputs that make a stage cost about the same."""
        return self.key

    @abstractmethod
    def open(self, workspace: Workspace) -> Any:
        """Return a light handle that can be sent to a worker, without reading the workspace yet."""


class Batching(NamedTuple):
    """Lets one call compute up to `most` stages that differ only in `argument` and the seed.

    The function then takes a list of runs and a list for `argument`. It returns a list, with each
    stage's facts or its `PermanentError`. No result may depend on the others in the call.
    """

    argument: str
    most: int


class Call(NamedTuple):
    """A stage's function and arguments, as its key holds them."""

    function: str | Callable[..., Any]
    """A function, or the bare name of one of vqalab's."""
    arguments: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Stage(Input):
    """One call of `function(run, **arguments)`, whose result is kept in the workspace.

    Making a stage runs nothing. Its key is a hash of its name, function, arguments, version, seed
    and budget. Stages with equal keys are computed once, however many cells or studies ask for
    them, so the function must get all that it uses as arguments.

    The function gets a `StageRun` first. It writes its files to `run.output`, and may return a
    dictionary of small facts that JSON can hold.

    Args:
        name: What progress and the workspace call it. A qualifier may follow a slash.
        function: A function at the top level of its module. A user's function enters the key by
            its source. vqalab's own may be given as `module:function`, so that planning need not
            import torch.
        arguments: Numbers, text, settings, selected rows, `setup.file(path)` or other stages, also
            inside lists and dictionaries. A stage arrives in the function as its `Artefact`.
        version: A number to raise whenever the function gives other results although its key is
            the same, as happens when vqalab's own code changes.
        seed: The cell's seed, if the result is random. The function draws from `run.seed`.
        kind: `light` runs on one CPU, `network` gets a device, and `training` a group of workers.
        budget: Stop training after this many epochs, and keep a checkpoint to continue from.
        shared: Run as a task of its own, even when only one cell needs it.
        shares_gpu: It is small, so it is first tried on a GPU together with other stages.
        expected_bytes: The size of its large files, where that is known beforehand.
        batching: Lets one call compute several stages that are alike.
        memory_advice: Which settings to change if it runs out of memory.
        in_key: Maps its function and arguments to what the key holds in their place. This keeps
            stored results valid when a function is renamed or its arguments are rearranged.
        split: Maps the stage to one that computes the same from pieces. vqalab's own long stages
            have it.
        server: The server that a light stage sends requests to. Stages with the same one run one
            after another, so that each can bound the load on it.

    Example:
        >>> def count_answers(run, rows):
        ...     counts = Counter(rows.read()["answer"].to_pylist())
        ...     run.output.save_json("counts", counts)
        ...     return {"answer": counts.most_common(1)[0][0]}
        >>> class Prior(Family):
        ...     def train(self, setup):
        ...         rows = setup.split.train.select("answer")
        ...         return {"prior": Stage("prior", count_answers, {"rows": rows})}
    """

    name: str
    function: str | Callable[..., Any]
    arguments: Mapping[str, Any]
    version: int = 1
    seed: int | None = None
    kind: Kind = "light"
    budget: int | None = None
    shared: bool = False
    shares_gpu: bool = False
    expected_bytes: int = 0
    batching: Batching | None = None
    memory_advice: str | None = None
    in_key: Callable[[Call], Call] | None = None
    split: Callable[["Stage"], "Stage"] | None = None
    server: str | None = None

    @cached_property
    def key(self) -> str:
        """A hash of all that can change the stage's result."""
        if self.budget is None:
            return self.checkpoint_key
        return key_of([self.checkpoint_key, self.budget])

    @cached_property
    def checkpoint_key(self) -> str:
        """The key without the budget, which names the checkpoint that all budgets share."""
        function, arguments = self.keyed_call
        return key_of([self.name, function, self.version, self.seed, arguments])

    @property
    def keyed_call(self) -> Call:
        """The function and arguments that the key holds. vqalab's functions count by name only."""
        function = self.function
        if isinstance(function, str):
            module, _, function = function.partition(":")
            if not is_builtin(module):
                advice = "pass the function itself, so that its source counts"
                raise InputError(f"{self.function}: {advice}")
        call = Call(function, self.arguments)
        return self.in_key(call) if self.in_key else call

    @cached_property
    def batch_key(self) -> str:
        """A key that is equal for stages that one call can compute."""
        if self.batching is None:
            return self.key
        return key_of([self.name, self.version, {**self.arguments, self.batching.argument: None}])

    @cached_property
    def cost_class(self) -> str:
        """A key that is equal for stages that differ only in seeds and rates, and so cost alike."""
        return key_of([self.name, self.budget, _without_floats(self.arguments)])

    @property
    def title(self) -> str:
        """The name without the qualifier that may follow a slash."""
        return self.name.partition("/")[0]

    @property
    def is_costly(self) -> bool:
        """Whether it takes a device or a server, so that two runs should not both compute it."""
        return self.kind != "light" or self.server is not None

    @property
    def derived_seed(self) -> int:
        """The seed that the function gets, which differs between the stages of one cell."""
        return derive_seed(self.seed, self.name)

    @property
    def stages(self) -> Iterable["Stage"]:
        return (self,)

    @cached_property
    def dependencies(self) -> list["Stage"]:
        """The stages that this one reads directly."""
        return list({stage.key: stage for stage in _stages_in(self.arguments)}.values())

    @cached_property
    def models(self) -> dict[str, "Stage"]:
        """The training stages among all that it reads, directly or not, by key."""
        models: dict[str, Stage] = {}
        for dependency in self.dependencies:
            models |= dependency.models
            if dependency.kind == "training":
                models[dependency.key] = dependency
        return models

    def open(self, workspace: Workspace) -> Artefact:
        """Return the stage's artefact in a workspace, where it need not exist yet."""
        return workspace.artefact(self.name, self.key)


def open_inputs(value: Any, workspace: Workspace) -> Any:
    """Return a stage's argument as its function gets it, with every input in it opened."""
    if isinstance(value, Input):
        return value.open(workspace)
    if isinstance(value, Mapping):
        return {name: open_inputs(item, workspace) for name, item in value.items()}
    if isinstance(value, list):
        return [open_inputs(item, workspace) for item in value]
    return value


def with_dependencies(
    stages: Iterable[Stage],
    stop_at: Callable[[Stage], bool] = lambda _: False,
    substitute: Callable[[Stage], Stage] = lambda stage: stage,
) -> dict[str, Stage]:
    """Return `stages` and all that they read, by key and dependencies first.

    A stage for which `stop_at` is true is left out, and its dependencies are not followed. Every
    other is replaced by what `substitute` returns for it.
    """
    found: dict[str, Stage] = {}

    def visit(stage: Stage) -> None:
        if stage.key not in found and not stop_at(stage):
            stage = substitute(stage)
            for dependency in stage.dependencies:
                visit(dependency)
            found[stage.key] = stage

    for stage in stages:
        visit(stage)
    return found


def _without_floats(value: Any) -> Any:
    """Reduce an argument to what decides its cost. Floats are taken for rates, which do not."""
    if isinstance(value, Input):
        return value.cost_class
    if isinstance(value, Mapping | BaseModel):
        return {name: _without_floats(item) for name, item in dict(value).items()}
    if isinstance(value, list):
        return [_without_floats(item) for item in value]
    return None if isinstance(value, float) else value


def _stages_in(value: Any) -> Iterator[Stage]:
    if isinstance(value, Input):
        yield from value.stages
    elif isinstance(value, Mapping):
        yield from _stages_in(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from _stages_in(item)
