"""Running, planning and reporting a study, for the command line and for Python users."""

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
from vqalab.study.gather import gather_record
from vqalab.study.input_notes import input_notes
from vqalab.study.plan import Plan
from vqalab.study.preview import preview
from vqalab.study.retention import Retention
from vqalab.study.study import Study

StudySource = str | Path | Mapping[str, Any]
"""A study's file, or a dictionary with the same keys, whose paths start at the current folder."""
Overrides = Mapping[str, Any] | Sequence[str]
"""Changes to a study file: dotted keys with their values, or texts as `--set` takes them."""


def run(
    study: StudySource,
    *,
    set: Overrides = (),
    workspace: str | Path = DEFAULT_WORKSPACE,
    address: str | None = None,
    progress: bool = True,
) -> Results:
    """Compute whatever the workspace lacks of a study, and write the study's report.

    Running it again resumes it. Ray is started or joined only if something is missing, and a Ray
    that this process has already initialised is used as it is. A failed cell does not raise, and is
    listed in the results' `failures`.

    Args:
        study: The path of the study file, or a dictionary with the same keys.
        set: Changes to the file, as a dictionary with dotted keys or as `KEY=VALUE` texts.
        workspace: The folder or URI in which stages and reports are kept.
        address: The address of a Ray cluster to join. By default Ray starts on this machine.
        progress: Whether to show progress on standard error.

    Returns:
        The study's tables, scores and predictions.

    Raises:
        InputError: If the study file or its data is wrong.

    Example:
        >>> results = vqalab.run("ablations/quickstart.yaml", set={"seeds": [0, 1]})
        >>> print(results)
        >>> vqalab.run({"data": {"format": "shapes"}, "model": {"family": "prior"}})
    """
    loaded = load_study(study, set)
    loaded.require_data()
    with leased_workspace(workspace) as leased:
        return run_in(leased, loaded, address, Console(stderr=True, quiet=not progress))


def plan(
    study: StudySource, *, set: Overrides = (), workspace: str | Path = DEFAULT_WORKSPACE
) -> dict[str, Any]:
    """Check a study and its data, and say what running it would take. Ray is not started.

    Args:
        study: The path of the study file, or a dictionary with the same keys.
        set: Changes to the file, as a dictionary with dotted keys or as `KEY=VALUE` texts.
        workspace: The folder or URI in which stages and reports are kept.

    Returns:
        What `vqalab plan --json` prints. `cells` gives each cell's `state`. `stages` gives, for
        each kind of stage, how many are `cached` and `missing`, and the `bytes` and `seconds` that
        the missing ones need, where that is known. `gpu_memory` estimates the bytes that each
        unfinished row of a generator needs on a GPU.

    Raises:
        InputError: If the study file or its data is wrong.

    Example:
        >>> stages = vqalab.plan("ablations/quickstart.yaml")["stages"]
        >>> sum(stage["missing"] for stage in stages)
    """
    study_plan = load_plan(study, set, workspace)
    study_plan.require_scorers()
    return preview(study_plan)


def report(
    study: StudySource, *, set: Overrides = (), workspace: str | Path = DEFAULT_WORKSPACE
) -> Results:
    """Write and return the results so far, also of an unfinished study, without starting Ray."""
    with opened_for_reading(workspace) as opened:
        plan = finished_plan(study, set, opened)
        plan.state.restore_errors(plan.folder.errors())
        # An empty report must not replace a full one.
        if not any(plan.is_finished(entry) or plan.failure_of(entry) for entry in plan.entries):
            raise InputError(
                f"{plan.study.reader.source}: no run with these settings has finished in "
                f"{workspace}; give the same --set options as to `run`, or run it again if the "
                "study or its data has changed"
            )
        if not opened.is_read_only:
            Retention(plan).record()
        return _write_report(plan)


def gc(workspace: str | Path = DEFAULT_WORKSPACE, *, delete: bool = False) -> Garbage:
    """Find what no study's results and no running command need, and remove it if `delete`."""
    with leases.hold_lease(Workspace.open(workspace, create=False), "gc") as leased:
        garbage = Garbage.find(leased)
        if delete:
            garbage.remove()
    return garbage


def run_in(workspace: Workspace, study: Study, address: str | None, console: Console) -> Results:
    """Run a loaded study in a leased workspace, and start over if a stored file proves damaged."""
    computed, damaged = set[str](), set[str]()
    while True:
        context = _new_context(study, workspace)
        context.state.computed = computed
        try:
            return _run_once(study, context, address, console)
        except DamagedError as error:  # its stage no longer counts, so a new plan computes it
            if str(error) in damaged:
                raise
            damaged.add(str(error))
            for file in error.files:
                console.print(f"{file} is damaged, and is computed again.", markup=False)


def _run_once(study: Study, context: PlanContext, address: str | None, console: Console) -> Results:
    """Plan the study, compute what is missing, and write the report."""
    with console.status("Checking the study and its data"):
        plan = _make_plan(study, context)
        Retention(plan).record()
        context.check_inputs(goal for work in plan.runnable() for goal in work.goals)
    if plan.runnable():
        for note in input_notes(plan):  # a wrong guess should not cost a training run
            console.print(note, style="dim", markup=False, soft_wrap=True)
        plan = _compute_on_ray(plan, address, console)
    else:  # other studies may have computed all of it, and then this one has no pin yet
        _pin_precision(plan, plan.precision, console)
    Retention(plan).record_sources()
    return _write_report(plan)


def _compute_on_ray(plan: Plan, address: str | None, console: Console) -> Plan:
    """Compute the missing stages. The plan returned is a new one if the precision changed."""
    study, resources = plan.study, plan.study.schema.resources
    plan.require_scorers()
    require_trackers(study.schema.track)
    joins_cluster = address is not None or is_connected()
    if not joins_cluster:  # refuse resources that this machine lacks before Ray starts
        Allocation.of(resources, [local_node()])
    with connected(address):
        from vqalab.cluster import nodes
        from vqalab.cluster.engine import execute
        from vqalab.cluster.gpu_check import require_usable_gpus

        allocation, fastest = nodes.cluster_allocation(resources), _fastest_precision(study)
        if joins_cluster:
            requirements = NodeRequirements.of(plan.workspace, study.paths(), plan.scorers())
            nodes.require_visible(requirements)
            fastest = nodes.training_precision(allocation, requirements)
        if allocation.gpus:
            require_usable_gpus(allocation.gpus)
        plan = _pin_precision(plan, fastest, console)
        try:
            with Progress(plan, console).shown() as progress:
                execute(plan, Retention(plan), allocation, progress)
        finally:
            with suppress(OSError):  # a full disk may be the very cause
                plan.folder.record_errors(plan.state.errors, plan.state.computed)
    return plan


def _write_report(plan: Plan) -> Results:
    """Write the report's files, let go of the results that they replace, and draw the page."""
    record = gather_record(plan)
    results = Results.write(record)
    if not plan.workspace.is_read_only:
        Retention(plan).conclude()
    return with_page(results, record)


@contextmanager
def leased_workspace(location: str | Path, *, create: bool = True) -> Iterator[Workspace]:
    """Open a workspace under a lease, so that `gc` spares what this command is using."""
    with leases.hold_lease(Workspace.open(location, create=create), "run") as workspace:
        leases.wait_for_gc(workspace)
        yield workspace


@contextmanager
def opened_for_reading(location: str | Path) -> Iterator[Workspace]:
    """Open a workspace under a lease if this user can write to it, and otherwise read-only."""
    with ExitStack() as stack:
        try:
            workspace = stack.enter_context(leased_workspace(location, create=False))
        except OSError:
            workspace = replace(Workspace.open(location, create=False), is_read_only=True)
        yield workspace


def load_study(file: StudySource, overrides: Overrides) -> Study:
    if isinstance(overrides, Mapping):
        overrides = [f"{key}={json.dumps(v, default=_as_json)}" for key, v in overrides.items()]
    if not isinstance(file, Mapping):
        require_path(file, "a study as a file's path or a dictionary")
    return Study.load(file, [overrides] if isinstance(overrides, str) else overrides)


def load_plan(file: StudySource, overrides: Overrides, location: str | Path) -> Plan:
    """Read the study and its data, and see what the workspace already has."""
    study = load_study(file, overrides)
    study.require_data()
    return _make_plan(study, _new_context(study, Workspace.open(location)))


def finished_plan(file: StudySource, overrides: Overrides, workspace: Workspace) -> Plan:
    """Plan a study to read its results. Data that is not here is taken as its runs saw it."""
    study = load_study(file, overrides)
    folder = StudyFolder(workspace, study)
    if sources := folder.sources():
        return _make_plan(study, _new_context(study, workspace, sources))
    if sources := folder.shared_sources():  # vqalab 0.3 kept one file for all studies of a name
        plan = _make_plan(study, _new_context(study, workspace, sources))
        if folder.owns_scores(plan.scores()):
            return plan
    study.require_data()
    return _make_plan(study, _new_context(study, workspace, {}))


def _new_context(
    study: Study, workspace: Workspace, sources: dict[str, Any] | None = None
) -> PlanContext:
    revisions = {model.name: model.revision for model in study.schema.pinned.models}
    return PlanContext(workspace, InputSnapshot(workspace, study.as_written(), sources, revisions))


def _make_plan(study: Study, context: PlanContext) -> Plan:
    pinned = StudyFolder(context.workspace, study).precision.read_json()
    return Plan(
        study, context, study.schema.pinned.precision or pinned or _fastest_precision(study)
    )


def _as_json(value: Any) -> Any:
    """Convert what JSON cannot hold: ranges, arrays, NumPy's numbers and paths."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return list(value) if isinstance(value, Iterable) else str(value)


def _fastest_precision(study: Study) -> str:
    return local_precision(use_gpu=study.schema.resources.gpus != 0)


def _pin_precision(plan: Plan, fastest: str, console: Console) -> Plan:
    """Fix the study's precision at its first run, and return a plan in the fixed precision."""
    if plan.study.schema.pinned.precision:
        return plan
    pin = plan.folder.precision
    if not pin.exists():
        pin.write_json(fastest)
    if (pinned := pin.read_json()) != fastest:
        console.print(
            f"This study began in {pinned} and stays in it, though this hardware is "
            f"fastest in {fastest}. To switch, which computes everything again, delete {pin}",
            markup=False,
        )
    return plan if pinned == plan.precision else Plan(plan.study, plan.context, pinned)
