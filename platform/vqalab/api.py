"""What the command line and Python users call."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console

from vqalab.cluster.connection import connected, is_connected
from vqalab.cluster.hardware import Allocation, local_node, local_precision
from vqalab.cluster.progress import Progress
from vqalab.errors import InputError
from vqalab.paths import DEFAULT_WORKSPACE
from vqalab.report.results import Results
from vqalab.settings import absolute, require_path
from vqalab.store.ledger import Ledger
from vqalab.store.workspace import Workspace
from vqalab.study.plan import Plan
from vqalab.study.preview import preview
from vqalab.study.study import Study

Overrides = Mapping[str, Any] | Sequence[str]
"""Dotted keys with their values, or texts as `--set` takes them."""


def run(
    study: str | Path,
    *,
    set: Overrides = (),
    workspace: str | Path = DEFAULT_WORKSPACE,
    address: str | None = None,
    progress: bool = True,
) -> Results:
    """Compute what the study file lacks in the workspace, and return its results.

    Ray is started, or joined at `address`, only if something is missing. A Ray that this process
    has already initialised is used as it is. A wrong study or dataset raises `InputError`; a
    failed cell does not raise, and is listed in the result's `failures`.
    """
    console = Console(stderr=True, quiet=not progress)
    with console.status("Checking the study and its data"):
        planned = load_plan(study, set, workspace)
    if planned.runnable():
        planned.require_scorers()
        resources = planned.study.outline.resources
        elsewhere = address is not None or is_connected()
        if not elsewhere:
            Allocation.of(resources, [local_node()])
        with connected(address):
            from vqalab.cluster.executor import cluster_precision, execute

            native = cluster_precision(resources) if elsewhere else _native_precision(planned.study)
            planned = _with_pinned_precision(planned, native, console)
            with Progress(planned, console).shown() as shown:
                execute(planned, shown)
        planned.drop_search_checkpoints()
    return Results.write(planned)


def plan(
    study: str | Path, *, set: Overrides = (), workspace: str | Path = DEFAULT_WORKSPACE
) -> dict[str, Any]:
    """Check the study and its data, and list its cells and stages, without starting Ray."""
    planned = load_plan(study, set, workspace)
    planned.require_scorers()
    return preview(planned)


def report(
    study: str | Path, *, set: Overrides = (), workspace: str | Path = DEFAULT_WORKSPACE
) -> Results:
    """The results so far, also of an unfinished study, without starting Ray."""
    if not absolute(workspace).is_dir():
        raise InputError(f"{workspace}: no such workspace")
    planned = load_plan(study, set, workspace)
    if not any(map(planned.is_finished, planned.slots)):  # an empty report would replace a full one
        raise InputError(
            f"{study}: no run with these settings has finished in {workspace}; give the same --set "
            "options as to `run`"
        )
    return Results.write(planned)


def load_plan(file: str | Path, overrides: Overrides, location: str | Path) -> Plan:
    """Read the study and its data, and see what the workspace already has."""
    if isinstance(overrides, Mapping):
        overrides = [
            f"{key}={json.dumps(value, default=_as_json)}" for key, value in overrides.items()
        ]
    require_path(file, "a study")
    study = Study.load(file, [overrides] if isinstance(overrides, str) else overrides)
    study.require_data()
    workspace = Workspace.open(location)
    pin = _precision_file(study, workspace)
    precision = json.loads(pin.read_bytes()) if pin.exists() else _native_precision(study)
    return Plan(study, Ledger(workspace), precision)


def _as_json(value: Any) -> Any:
    """Ranges, arrays, NumPy's numbers and paths."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return list(value) if isinstance(value, Iterable) else str(value)


def _native_precision(study: Study) -> str:
    return local_precision(use_gpu=study.outline.resources.gpus != 0)


def _with_pinned_precision(planned: Plan, native: str, console: Console) -> Plan:
    pin = _precision_file(planned.study, planned.ledger.workspace)
    if not pin.exists():
        Workspace.write_json(pin, native)
        return (
            planned if native == planned.precision else Plan(planned.study, planned.ledger, native)
        )
    if native != planned.precision:
        console.print(
            f"This study began in {planned.precision} and stays in it, though this hardware is "
            f"fastest in {native}. To switch, which computes everything again, delete {pin}",
            markup=False,
        )
    return planned


def _precision_file(study: Study, workspace: Workspace) -> Path:
    """What `auto` meant at the study's first run, so that any machine finds the same keys."""
    return workspace.study_folder(study.name) / "precision.json"
