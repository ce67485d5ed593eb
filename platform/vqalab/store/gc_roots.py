"""Each study's record of the stages that its results need, which `gc` keeps.

A root set is stored as `studies/<study>/needs/<call>.<owner>.json`.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from vqalab.store import leases
from vqalab.store.stage import Stage
from vqalab.store.workspace import Workspace

_FOLDER = "needs"
_RESULT_FILES = ("precision.json", "results.json")
UNKNOWN = "unknown"
"""A file of this name marks a study that had results before its first root set, as in 0.2."""


class RootSet(NamedTuple):
    """The stages and checkpoints that one command has said it needs."""

    study: str
    call: str
    """This tells apart the ways of calling the study, such as with different `--set` options."""
    owner: str
    """The command that wrote it."""
    stages: list[str]
    """Each is written as `name/key`."""
    checkpoints: list[str]


class GcRoots:
    """Writes this command's root set.

    Each way of calling a study keeps its own, so that a quick try with `--set` frees nothing.
    """

    def __init__(self, workspace: Workspace, study: str, call: str) -> None:
        self._workspace, self._call = workspace, call
        self._study = workspace.study_folder(study)
        self._folder = self._study / _FOLDER
        self._written: dict[str, list[str]] | None = None

    def write(self, stages: Collection[Stage], checkpoints: Iterable[str]) -> None:
        """Record all the stages and checkpoint keys that the command needs now."""
        needs = {"stages": list(map(stage_path, stages)), "checkpoints": sorted(checkpoints)}
        if self._written is None and self._has_unrecorded_results():
            (self._folder / UNKNOWN).touch()
        if needs != self._written:
            (self._folder / f"{self._call}.{self._workspace.owner}.json").write_json(needs)
            self._written = needs

    def of_others(self) -> list[RootSet]:
        """Return every root set but this one and those that it will supersede."""
        ours, alive = (self._study.local.name, self._call), leases.other_owners(self._workspace)
        roots, _ = read_root_sets(self._workspace)
        return [root for root in roots if (root.study, root.call) != ours or root.owner in alive]

    def supersede(self) -> None:
        """Drop this call's earlier root sets, once its new results stand in the report."""
        alive = {self._workspace.owner, *leases.other_owners(self._workspace)}
        for entry in self._folder.entries():
            call, owner = _call_and_owner(entry.name)
            if call == self._call and owner not in alive:
                (self._folder / entry.name).remove()

    def _has_unrecorded_results(self) -> bool:
        files = (self._study / name for name in _RESULT_FILES)
        return not self._folder.entries() and any(file.exists() for file in files)


def stage_path(stage: Stage) -> str:
    """Return the stage's folder below the workspace's `stages/`."""
    return f"{stage.name}/{stage.key}"


def read_root_sets(workspace: Workspace) -> tuple[list[RootSet], set[str]]:
    """Return every root set, and the names of the studies that have results without one."""
    studies, roots = workspace.root / "studies", []
    with_results, unknown = set(), set()
    for entry in studies.entries():
        study, _, name = entry.name.partition("/")
        folder, _, file = name.partition("/")
        if name in _RESULT_FILES:
            with_results.add(study)
        elif (folder, file) == (_FOLDER, UNKNOWN):
            unknown.add(study)
        elif folder == _FOLDER and file[0] != "." and (needs := (studies / entry.name).read_json()):
            roots.append(RootSet(study, *_call_and_owner(file), **needs))
    return roots, (with_results - {root.study for root in roots}) | unknown


def calls_of(workspace: Workspace, study: str) -> dict[str, set[str]]:
    """Return the stages that each way of calling a study needs."""
    calls = defaultdict(set)
    for root in read_root_sets(workspace)[0]:
        if root.study == study:
            calls[root.call].update(root.stages)
    return calls


def _call_and_owner(file_name: str) -> tuple[str, str]:
    return file_name.removesuffix(".json").partition(".")[::2]
