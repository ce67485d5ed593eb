"""What the command line and Python users call."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.console import Console

from vqalab.cluster.connection import connected, is_connected
from vqalab.cluster.hardware import Allocation, local_node, local_precision
from vqalab.cluster.node_requirements import NodeRequirements
from vqalab.cluster.progress import Progress
from vqalab.cluster.tracking import require_trackers
from vqalab.errors import InputError
from vqalab.paths import DEFAULT_WORKSPACE
from vqalab.report.page.writing import with_page
from vqalab.report.results import Results
from vqalab.settings import require_path
from vqalab.store import leases
from vqalab.store.garbage import Garbage
from vqalab.store.integrity import DamagedError
from vqalab.store.planning import PlanContext
from vqalab.store.snapshot import InputSnapshot
from vqalab.store.workspace import Workspace
from vqalab.study.folder import StudyFolder
from vqalab.study.input_notes import input_notes
from vqalab.study.plan import Plan
from vqalab.study.preview import preview
from vqalab.study.retention import Retention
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
    loaded = load_study(study, set)
    loaded.require_data()
    with leased_workspace(workspace) as own:
        return run_in(own, loaded, address, Console(stderr=True, quiet=not progress))


def run_in(workspace: Workspace, study: Study, address: str | None, console: Console) -> Results:
    computed, damaged = set[str](), set[str]()
    while True:
        context = _context(study, workspace)
        context.state.computed = computed
        try:
            return _run(study, context, address, console)
        except DamagedError as error:  # its stage no longer counts, so a new plan computes it
            if str(error) in damaged:
                raise
            damaged.add(str(error))
            for file in error.files:
                console.print(f"{file} is damaged, and is computed again.", markup=False)


def _run(study: Study, context: PlanContext, address: str | None, console: Console) -> Results:
    with console.status("Checking the study and its data"):
        planned = _planned(study, context)
        Retention(planned).record()
        context.check_inputs(goal for work in planned.runnable() for goal in work.goals)
    if planned.runnable():
        for note in input_notes(planned):  # a wrong guess should not cost a training run
            console.print(note, style="dim", markup=False)
        planned = _computed(planned, address, console)
    else:  # all of it was cached by other studies, perhaps
        _with_pinned_precision(planned, planned.precision, console)
    (retention := Retention(planned)).record_sources()
    return _reported(planned, retention)


def _computed(planned: Plan, address: str | None, console: Console) -> Plan:
    study, state = planned.study, planned.state
    planned.require_scorers()
    require_trackers(study.schema.track)
    resources, elsewhere = study.schema.resources, address is not None or is_connected()
    if not elsewhere:
        Allocation.of(resources, [local_node()])
    with connected(address):
        from vqalab.cluster import nodes
        from vqalab.cluster.executor import execute

        allocation, native = nodes.cluster_allocation(resources), _native_precision(study)
        if elsewhere:
            expected = NodeRequirements.of(planned.workspace, study.paths(), planned.scorers())
            nodes.require_visible(expected)
            native = nodes.training_precision(allocation, expected)
        planned = _with_pinned_precision(planned, native, console)
        try:
            with Progress(planned, console).shown() as shown:
                execute(planned, Retention(planned), allocation, shown)
        finally:
            with suppress(OSError):  # a full disk may be the very cause
                planned.folder.record_errors(state.errors, state.computed)
    return planned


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
    with opened_for_reading(workspace) as own:
        planned = finished_plan(study, set, own)
        planned.state.restore_errors(planned.folder.errors())
        has_ended = (
            planned.is_finished(entry) or planned.failure_of(entry) for entry in planned.entries
        )
        if not any(has_ended):  # it would replace a full report
            raise InputError(
                f"{study}: no run with these settings has finished in {workspace}; give the same "
                "--set options as to `run`, or run it again if the study or its data has changed"
            )
        if own.is_read_only:
            return with_page(Results.write(planned), planned)
        (retention := Retention(planned)).record()
        return _reported(planned, retention)


def gc(workspace: str | Path = DEFAULT_WORKSPACE, *, delete: bool = False) -> Garbage:
    """What no study's results and no running command need. It goes only with `delete`."""
    with leases.hold_lease(Workspace.open(workspace, create=False), "gc") as own:
        garbage = Garbage.find(own)
        if delete:
            garbage.remove()
    return garbage


@contextmanager
def leased_workspace(location: str | Path, *, create: bool = True) -> Iterator[Workspace]:
    with leases.hold_lease(Workspace.open(location, create=create), "run") as workspace:
        leases.wait_for_gc(workspace)
        yield workspace


@contextmanager
def opened_for_reading(location: str | Path) -> Iterator[Workspace]:
    """Occupied where this user can write to it, and otherwise read-only."""
    with ExitStack() as stack:
        try:
            workspace = stack.enter_context(leased_workspace(location, create=False))
        except OSError:
            workspace = replace(Workspace.open(location, create=False), is_read_only=True)
        yield workspace


def load_study(file: str | Path, overrides: Overrides) -> Study:
    if isinstance(overrides, Mapping):
        overrides = [
            f"{key}={json.dumps(value, default=_as_json)}" for key, value in overrides.items()
        ]
    require_path(file, "a study")
    return Study.load(file, [overrides] if isinstance(overrides, str) else overrides)


def load_plan(file: str | Path, overrides: Overrides, location: str | Path) -> Plan:
    """Read the study and its data, and see what the workspace already has."""
    study = load_study(file, overrides)
    study.require_data()
    workspace = Workspace.open(location)
    return _planned(study, _context(study, workspace))


def finished_plan(file: str | Path, overrides: Overrides, workspace: Workspace) -> Plan:
    """For reading results. Data that this machine lacks is taken as the study's runs saw it."""
    study = load_study(file, overrides)
    folder = StudyFolder(workspace, study)

    def planned_from(earlier: dict[str, Any]) -> Plan:
        if not earlier:
            study.require_data()
        return _planned(study, _context(study, workspace, earlier))

    if earlier := folder.sources():
        return planned_from(earlier)
    planned = planned_from(shared := folder.shared_sources())
    return planned if not shared or folder.are_its_own(planned.scores()) else planned_from({})


def _reported(planned: Plan, retention: Retention) -> Results:
    results = Results.write(planned)
    retention.conclude()
    return with_page(results, planned)


def _context(
    study: Study, workspace: Workspace, earlier: dict[str, Any] | None = None
) -> PlanContext:
    return PlanContext(workspace, InputSnapshot(workspace, study.as_written(), earlier))


def _planned(study: Study, context: PlanContext) -> Plan:
    pinned = StudyFolder(context.workspace, study).precision.read_json()
    return Plan(study, context, pinned or _native_precision(study))


def _as_json(value: Any) -> Any:
    """Ranges, arrays, NumPy's numbers and paths."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return list(value) if isinstance(value, Iterable) else str(value)


def _native_precision(study: Study) -> str:
    return local_precision(use_gpu=study.schema.resources.gpus != 0)


def _with_pinned_precision(planned: Plan, native: str, console: Console) -> Plan:
    pin = planned.folder.precision
    if not pin.exists():
        pin.write_json(native)
    if (pinned := pin.read_json()) != native:
        console.print(
            f"This study began in {pinned} and stays in it, though this hardware is "
            f"fastest in {native}. To switch, which computes everything again, delete {pin}",
            markup=False,
        )
    return planned if pinned == planned.precision else Plan(planned.study, planned.context, pinned)
