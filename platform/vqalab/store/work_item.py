"""Running one stage, or several in one call, in this process or another."""

import json
import math
import pkgutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from typing import Any

from pydantic import BaseModel

from vqalab.devices.model_cache import reusing_model
from vqalab.errors import PermanentError
from vqalab.store.artefact import Artefact, Draft
from vqalab.store.keys import json_for_key
from vqalab.store.paths import StoragePath
from vqalab.store.pieces import Join, Piece
from vqalab.store.progress import Listener, ProgressReporter
from vqalab.store.stage import Kind, Stage, open_inputs
from vqalab.store.user_code import is_builtin, running_from_source
from vqalab.store.workspace import Workspace

_LIBRARIES = ("vqalab", "torch", "timm", "transformers", "scikit-learn", "numpy", "pillow", "ray")

Outcomes = Mapping[str, str | None]
"""Why each of an item's stages failed, or None, by key. One left to another run is absent."""


@dataclass(frozen=True)
class ExecutionOptions:
    """How to fit a stage into the hardware. It changes no result, so no key holds it."""

    checkpoint_seconds: float = math.inf
    """Training saves a checkpoint this often."""
    gradient_accumulation: int = 1
    gradient_checkpointing: bool = False
    fsdp: bool = False
    decode_batch: int = 512
    gpu_share: float = 1.0
    """The share of a GPU's memory that the stage may use."""
    shares_gpu_by_default: bool = False
    """Whether vqalab chose that share. If memory runs out, it then runs the stage again alone."""


@dataclass(frozen=True)
class StageRun:
    """The first argument of a stage's function, which vqalab supplies.

    Attributes:
        output: The folder to write results to, with `save_table`, `save_array` and `save_json`.
        seed: The seed for all that is random, derived from the stage's seed and its name.
        device: The torch device to compute on, such as `cpu` or `cuda:0`.
        checkpoint: The file in which training keeps its state between runs.
        options: How to fit the work into the hardware.
        budget: The number of epochs after which training stops, if a search has set one.
        progress: Its `report(text)` shows a line beside the progress bar.
        pieces: The results of the stage's pieces, if vqalab has split it.

    Example:
        >>> def guess(run, rows):
        ...     ids = rows.read()["id"]
        ...     answers = np.random.default_rng(run.seed).choice(["yes", "no"], len(ids))
        ...     run.output.save_table("predictions", pa.table({"id": ids, "answer": answers}))
    """

    output: Draft
    seed: int
    device: str
    checkpoint: StoragePath
    options: ExecutionOptions
    budget: int | None
    progress: ProgressReporter
    pieces: Sequence[Artefact] = ()


@dataclass(frozen=True)
class Target:
    """One of the stages that a work item computes."""

    key: str
    seed: int
    checkpoint_key: str
    description: dict[str, Any]
    """What the manifest says about the stage and its settings."""
    artefact: Artefact
    batched_value: Any
    """Its value of the argument in which the work item's stages differ."""
    models: Mapping[str, Artefact]
    """The artefacts of the training stages that it comes from, by key."""
    whole: "Target | None"
    """The stage of which it is a piece."""
    pieces: Sequence[Artefact]
    """The pieces that it joins."""

    @classmethod
    def of(cls, stage: Stage, workspace: Workspace) -> "Target":
        description = {
            "stage": stage.name,
            "version": stage.version,
            "seed": stage.seed,
            "budget": stage.budget,
            "likeness": stage.cost_class,  # The stored format has this name for it.
            "settings": json.loads(json.dumps(stage.keyed_call.arguments, default=json_for_key)),
        }
        value = stage.arguments[stage.batching.argument] if stage.batching else None
        return cls(
            key=stage.key,
            seed=stage.derived_seed,
            checkpoint_key=stage.checkpoint_key,
            description=description,
            artefact=stage.open(workspace),
            batched_value=open_inputs(value, workspace),
            models={key: model.open(workspace) for key, model in stage.models.items()},
            whole=cls.of(stage.whole, workspace) if isinstance(stage, Piece) else None,
            pieces=[p.open(workspace) for p in stage.pieces] if isinstance(stage, Join) else [],
        )

    def result(self) -> Artefact | None:
        """Return what the workspace now holds for it, if that came from the weights stored now."""
        if self.whole and (joined := self.whole.result()):
            return joined
        self.artefact.place.refresh()
        is_done = self.artefact.is_whole() and self.artefact.is_made_by(self._stored_models())
        return self.artefact if is_done else None

    def publish(self, output: Draft, outcome: dict[str, Any], *, is_model: bool) -> None:
        """Store the stage's output, in place of its pieces and of any result of other weights."""
        if self.whole and "dead_end" in outcome:  # Unsplit, the stage would have failed alike.
            self.whole.publish(output, outcome, is_model=is_model)
            return
        artefact, models = self.artefact, self._stored_models()
        if models and artefact.is_whole() and not artefact.is_made_by(models):
            artefact.remove()
        digests = {key: model.weights_digest for key, model in models.items()}
        manifest = self.description | outcome | {"models": dict.fromkeys(self.models) | digests}
        if parts := [piece.manifest for piece in self.pieces]:
            manifest["seconds"] = round(sum(part["seconds"] for part in [manifest, *parts]), 3)
            manifest["device"] = " and ".join(sorted({part["device"] for part in parts}))
        artefact.publish(output, manifest, is_model=is_model)
        for piece in self.pieces:
            with suppress(OSError):  # `gc` frees what stays.
                piece.remove()

    def _stored_models(self) -> dict[str, Artefact]:
        return {key: model for key, model in self.models.items() if model.is_whole()}


@dataclass(frozen=True)
class WorkItem:
    """One call of a stage's function, cut loose from the graph so that it is cheap to send."""

    name: str
    kind: Kind
    function: str | Callable[..., Any]
    arguments: Mapping[str, Any]
    """The arguments that all targets share, with their inputs opened."""
    batched_argument: str | None
    """The name of the argument in which the targets differ, if the function takes several."""
    budget: int | None
    targets: Sequence[Target]
    workspace: Workspace
    options: ExecutionOptions
    memory_advice: str | None
    is_costly: bool

    @classmethod
    def of(
        cls, *stages: Stage, workspace: Workspace, options: ExecutionOptions | None = None
    ) -> "WorkItem":
        """Return the work item for one stage, or for several that have the same `batch_key`."""
        first = stages[0]
        batched_argument = first.batching.argument if first.batching else None
        common = {name: item for name, item in first.arguments.items() if name != batched_argument}
        return cls(
            name=first.name,
            kind=first.kind,
            function=first.function,
            arguments=open_inputs(common, workspace),
            batched_argument=batched_argument,
            budget=first.budget,
            targets=[Target.of(stage, workspace) for stage in stages],
            workspace=workspace,
            options=options or ExecutionOptions(),
            memory_advice=first.memory_advice,
            is_costly=first.is_costly,
        )

    @property
    def key(self) -> str:
        """The key of its first stage, under which it reports progress and failures."""
        return self.targets[0].key

    def remainder(self) -> "WorkItem":
        """Return it without the stages that another run has finished since it was planned."""
        return replace(self, targets=[target for target in self.targets if not target.result()])

    def outcomes(self) -> Outcomes:
        """Return the stored failure, or None, of each of its stages that now has a result."""
        results = {target.key: target.result() for target in self.targets}
        return {key: result.permanent_failure for key, result in results.items() if result}

    def run(
        self, device: str = "cpu", *, publish: bool = True, listener: Listener | None = None
    ) -> None:
        """Compute the artefacts. Of a group of workers, all run and only one publishes."""
        progress, started = ProgressReporter(self.workspace, listener), time.monotonic()
        with ExitStack() as stack:
            runs = []
            for target in self.targets:
                output = stack.enter_context(self.workspace.temporary_output())
                checkpoint = self.workspace.checkpoint(target.checkpoint_key)
                common = device, checkpoint, self.options, self.budget, progress
                runs.append(StageRun(output, target.seed, *common, target.pieces))
            # A light stage between two pieces leaves their model loaded.
            stack.enter_context(
                nullcontext() if self.kind == "light" else reusing_model(self.function)
            )
            with running_from_source() if self._runs_user_code() else nullcontext():
                results = self._call(runs)
            if not publish:
                return
            provenance = {
                "seconds": round((time.monotonic() - started) / len(runs), 3),
                "finished": datetime.now(UTC).isoformat(timespec="seconds"),
                "device": _device_name(device),
                "libraries": _library_versions(),
                "command": self.workspace.owner,
            }
            for target, run, result in zip(self.targets, runs, results, strict=True):
                outcome: dict[str, Any] = {"facts": result or {}}
                if isinstance(result, PermanentError):  # Manifests store it as `dead_end`.
                    outcome = {"facts": {}, "dead_end": str(result)}
                target.publish(run.output, provenance | outcome, is_model=self.kind == "training")
                if self.kind == "training" and self.budget is None:
                    self.workspace.remove_checkpoint(target.checkpoint_key)

    def _runs_user_code(self) -> bool:
        """Whether the function, or the class of any settings that it takes, is a user's."""
        classes = [type(value) for value in self.arguments.values() if isinstance(value, BaseModel)]
        definitions = classes if isinstance(self.function, str) else [*classes, self.function]
        return not all(is_builtin(definition.__module__) for definition in definitions)

    def _call(self, runs: list[StageRun]) -> list[Any]:
        """Call the function, and return each target's facts or its `PermanentError`."""
        function = self.function
        call = pkgutil.resolve_name(function) if isinstance(function, str) else function
        try:
            if self.batched_argument is None:
                return [call(*runs, **self.arguments)]
            values = [target.batched_value for target in self.targets]
            return call(runs, **{self.batched_argument: values}, **self.arguments)
        except PermanentError as error:
            return [error] * len(runs)


def group_for_batching(stages: Iterable[Stage]) -> list[list[Stage]]:
    """Divide stages that are ready to run into even groups, each of which one call can compute."""
    by_batch_key = defaultdict(list)
    for stage in stages:
        by_batch_key[stage.batch_key].append(stage)
    groups = []
    for alike in by_batch_key.values():
        count = math.ceil(len(alike) / alike[0].batching.most) if alike[0].batching else 1
        groups += [alike[start::count] for start in range(count)]
    return groups


def _device_name(device: str) -> str:
    if device == "cpu":
        return device
    import torch

    return torch.cuda.get_device_name(device)


@cache
def _library_versions() -> dict[str, str]:
    return {name: version(name) for name in _LIBRARIES}
