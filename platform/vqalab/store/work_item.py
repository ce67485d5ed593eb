"""Running one stage, or several in one call, in this process or another."""

import json
import math
import pkgutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from typing import Any

from pydantic import BaseModel

from vqalab.errors import PermanentError
from vqalab.store.artefact import Artefact, Draft
from vqalab.store.keys import describe
from vqalab.store.paths import StoragePath
from vqalab.store.progress import ProgressReporter
from vqalab.store.stage import Kind, Stage, opened
from vqalab.store.user_code import is_builtin, running_from_source
from vqalab.store.workspace import Workspace

_LIBRARIES = ("vqalab", "torch", "timm", "transformers", "scikit-learn", "numpy", "pillow", "ray")


@dataclass(frozen=True)
class ExecutionOptions:
    """How to fit a stage into the hardware. It changes no result, so no key holds it."""

    checkpoint_seconds: float = math.inf
    gradient_accumulation: int = 1
    gradient_checkpointing: bool = False
    fsdp: bool = False
    decode_batch: int = 512
    gpu_share: float = 1.0


@dataclass(frozen=True)
class StageRun:
    """What a stage's function gets besides its arguments."""

    output: Draft
    seed: int
    """Derived from the cell's seed and the stage's name."""
    device: str
    checkpoint: StoragePath
    options: ExecutionOptions
    budget: int | None
    progress: ProgressReporter


@dataclass(frozen=True)
class Target:
    """One artefact that a job makes."""

    key: str
    seed: int
    checkpoint_key: str
    description: dict[str, Any]
    artefact: Artefact
    varied: Any
    """Its own value of the argument in which a job's stages differ."""
    models: Mapping[str, Artefact]
    """Of the training stages that it comes from, by key."""

    def whole_models(self) -> dict[str, Artefact]:
        return {key: model for key, model in self.models.items() if model.is_whole()}

    def is_done(self) -> bool:
        self.artefact.place.refresh()
        return self.artefact.is_whole() and self.artefact.is_made_by(self.whole_models())


@dataclass(frozen=True)
class WorkItem:
    """Stages cut loose from their graph, so that they are cheap to send to a worker."""

    name: str
    kind: Kind
    function: str | Callable[..., Any]
    arguments: Mapping[str, Any]
    varies: str | None
    budget: int | None
    targets: Sequence[Target]
    workspace: Workspace
    options: ExecutionOptions
    memory_advice: str | None

    @classmethod
    def of(
        cls, *stages: Stage, workspace: Workspace, options: ExecutionOptions | None = None
    ) -> "WorkItem":
        """Several `stages` must be of one company."""
        first = stages[0]
        varies = first.batching.argument if first.batching else None
        common = {name: value for name, value in first.arguments.items() if name != varies}
        return cls(
            name=first.name,
            kind=first.kind,
            function=first.function,
            arguments=opened(common, workspace),
            varies=varies,
            budget=first.budget,
            targets=[_target(stage, varies, workspace) for stage in stages],
            workspace=workspace,
            options=options or ExecutionOptions(),
            memory_advice=first.memory_advice,
        )

    @property
    def key(self) -> str:
        return self.targets[0].key

    def remainder(self) -> "WorkItem":
        """Without what another run has finished since this job was planned."""
        return replace(self, targets=[own for own in self.targets if not own.is_done()])

    def run(self, device: str = "cpu", *, publish: bool = True) -> None:
        """Compute the artefacts. Of a group of workers, all run and only one publishes."""
        workspace, progress = self.workspace, ProgressReporter(self.workspace, self.key)
        started = time.monotonic()
        with ExitStack() as drafts:
            drafts.callback(progress.close)
            runs = [
                StageRun(
                    drafts.enter_context(workspace.draft()),
                    target.seed,
                    device,
                    workspace.checkpoint(target.checkpoint_key),
                    self.options,
                    self.budget,
                    progress,
                )
                for target in self.targets
            ]
            with running_from_source() if self._runs_user_code else nullcontext():
                results = self._results(runs)
            if not publish:
                return
            made = {
                "seconds": round((time.monotonic() - started) / len(runs), 3),
                "finished": datetime.now(UTC).isoformat(timespec="seconds"),
                "device": _device_name(device),
                "libraries": _library_versions(),
                "command": workspace.owner,
            }
            for target, run, result in zip(self.targets, runs, results, strict=True):
                outcome: dict[str, Any] = {"facts": result or {}}
                if isinstance(result, PermanentError):
                    outcome = {"facts": {}, "dead_end": str(result)}
                self._publish(target, run.output, made | outcome)
                if self.kind == "training" and self.budget is None:
                    run.checkpoint.remove()

    @property
    def _runs_user_code(self) -> bool:
        code = [type(value) for value in self.arguments.values() if isinstance(value, BaseModel)]
        defined = code if isinstance(self.function, str) else [*code, self.function]
        return not all(is_builtin(each.__module__) for each in defined)

    def _publish(self, target: Target, draft: Draft, outcome: dict[str, Any]) -> None:
        artefact, models = target.artefact, target.whole_models()
        if models and artefact.is_whole() and not artefact.is_made_by(models):
            artefact.remove()
        digests = {key: model.weights_digest for key, model in models.items()}
        manifest = target.description | outcome | {"models": dict.fromkeys(target.models) | digests}
        artefact.publish(draft, manifest, is_model=self.kind == "training")

    def _results(self, runs: list[StageRun]) -> list[Any]:
        function = self.function
        call = pkgutil.resolve_name(function) if isinstance(function, str) else function
        try:
            if self.varies is None:
                return [call(*runs, **self.arguments)]
            varied = {self.varies: [target.varied for target in self.targets]}
            return call(runs, **varied, **self.arguments)
        except PermanentError as error:
            return [error] * len(runs)


def group_for_batching(stages: Iterable[Stage]) -> list[list[Stage]]:
    """`stages`, whose inputs are all there, grouped into jobs."""
    companies = defaultdict(list)
    for stage in stages:
        companies[stage.batch_key].append(stage)
    groups = []
    for own in companies.values():
        count = math.ceil(len(own) / own[0].batching.most) if own[0].batching else 1
        groups += [own[start::count] for start in range(count)]
    return groups


def _target(stage: Stage, varies: str | None, workspace: Workspace) -> Target:
    description = {
        "stage": stage.name,
        "version": stage.version,
        "seed": stage.seed,
        "budget": stage.budget,
        "likeness": stage.cost_class,
        "settings": json.loads(json.dumps(stage.keyed_call.arguments, default=describe)),
    }
    varied = opened(stage.arguments[varies], workspace) if varies else None
    artefact = stage.open(workspace)
    models = {key: model.open(workspace) for key, model in stage.models.items()}
    return Target(
        stage.key, stage.derived_seed, stage.checkpoint_key, description, artefact, varied, models
    )


def _device_name(device: str) -> str:
    if device == "cpu":
        return device
    import torch

    return torch.cuda.get_device_name(device)


@cache
def _library_versions() -> dict[str, str]:
    return {name: version(name) for name in _LIBRARIES}
