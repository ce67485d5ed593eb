"""Running one stage, in this process or another."""

import json
import math
import pkgutil
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from vqalab.errors import DeadEndError
from vqalab.store.artefact import Artefact, Draft
from vqalab.store.keys import describe
from vqalab.store.stage import Kind, Stage, opened
from vqalab.store.workspace import Workspace

_LIBRARIES = ("vqalab", "torch", "timm", "transformers", "scikit-learn", "numpy", "pillow", "ray")


@dataclass(frozen=True)
class Run:
    """What a stage's function gets besides its arguments."""

    output: Draft
    seed: int
    """Derived from the cell's seed and the stage's name."""
    device: str
    checkpoint: Path
    checkpoint_seconds: float
    budget: int | None
    status: Path
    """A line of text written here shows beside the progress bar."""


@dataclass(frozen=True)
class Job:
    """A stage cut loose from its graph, so that it is cheap to send to a worker."""

    name: str
    key: str
    kind: Kind
    function: str | Callable[..., Any]
    arguments: Mapping[str, Any]
    seed: int
    lineage: str
    budget: int | None
    description: dict[str, Any]
    workspace: Workspace
    checkpoint_seconds: float

    @classmethod
    def of(cls, stage: Stage, workspace: Workspace, checkpoint_seconds: float = math.inf) -> "Job":
        description = {
            "stage": stage.name,
            "version": stage.version,
            "seed": stage.seed,
            "budget": stage.budget,
            "likeness": stage.likeness,
            "settings": json.loads(json.dumps(stage.arguments, default=describe)),
        }
        return cls(
            name=stage.name,
            key=stage.key,
            kind=stage.kind,
            function=stage.function,
            arguments=opened(stage.arguments, workspace),
            seed=stage.own_seed,
            lineage=stage.lineage,
            budget=stage.budget,
            description=description,
            workspace=workspace,
            checkpoint_seconds=checkpoint_seconds,
        )

    @property
    def artefact(self) -> Artefact:
        return self.workspace.artefact(self.name, self.key)

    def run(self, device: str = "cpu", *, publish: bool = True) -> None:
        """Compute the artefact. Of a group of workers, all run and only one publishes."""
        function = self.function
        call = pkgutil.resolve_name(function) if isinstance(function, str) else function
        checkpoint = self.workspace.checkpoint(self.lineage)
        status = self.workspace.status(self.key)
        started = time.monotonic()
        with self.workspace.draft() as draft:
            run = Run(
                draft, self.seed, device, checkpoint, self.checkpoint_seconds, self.budget, status
            )
            try:
                outcome = {"facts": call(run, **self.arguments) or {}}
            except DeadEndError as error:
                outcome = {"facts": {}, "dead_end": str(error)}
            finally:
                status.unlink(missing_ok=True)
            if not publish:
                return
            made = {
                "seconds": round(time.monotonic() - started, 3),
                "finished": datetime.now(UTC).isoformat(timespec="seconds"),
                "device": _device_name(device),
                "libraries": _library_versions(),
            }
            draft.publish(self.artefact, self.description | made | outcome)
        if self.kind == "training" and self.budget is None:
            checkpoint.unlink(missing_ok=True)


def _device_name(device: str) -> str:
    return "cpu" if device == "cpu" else sys.modules["torch"].cuda.get_device_name(device)


@cache
def _library_versions() -> dict[str, str]:
    return {name: version(name) for name in _LIBRARIES}
