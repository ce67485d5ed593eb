"""Each study's record of the stages that its results need, which `gc` keeps."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from vqalab.store import leases
from vqalab.store.paths import StoragePath
from vqalab.store.stage import Stage
from vqalab.store.workspace import Workspace

_FOLDER = "needs"
_TRACES = ("precision.json", "results.json")
UNKNOWN = "unknown"
"""Marks a study that had results before its first record, as one from version 0.2 has."""


class RootSet(NamedTuple):
    study: str
    call: str
    owner: str
    stages: list[str]
    """Each as `name/key`."""
    checkpoints: list[str]


class GcRoots:
    """One for each way of calling a study, so that a trial with `--set` frees nothing."""

    def __init__(self, workspace: Workspace, study: str, call: str) -> None:
        self._workspace, self._call = workspace, call
        self._study = workspace.study_folder(study)
        self._folder = self._study / _FOLDER
        self._written: dict[str, list[str]] | None = None

    def write(self, stages: Collection[Stage], checkpoints: Iterable[str]) -> None:
        needs = {"stages": [stage_path(own) for own in stages], "checkpoints": sorted(checkpoints)}
        if self._written is None and self._has_results_without_record():
            (self._folder / UNKNOWN).touch()
        if needs != self._written:
            self._file.write_json(needs)
            self._written = needs

    def of_others(self) -> list[RootSet]:
        """Every record but this one and those that it will supersede."""
        own, alive = (self._study.local.name, self._call), leases.others(self._workspace)
        return [r for r in all_root_sets(self._workspace)[0] if r[:2] != own or r.owner in alive]

    def supersede(self) -> None:
        """Drop this call's earlier records, once its new results stand in the report."""
        kept = {self._workspace.owner, *leases.others(self._workspace)}
        for entry in self._folder.entries():
            call, owner = _parsed(entry.name)
            if call == self._call and owner not in kept:
                (self._folder / entry.name).remove()

    def _has_results_without_record(self) -> bool:
        return not self._folder.entries() and any((self._study / own).exists() for own in _TRACES)

    @property
    def _file(self) -> StoragePath:
        return self._folder / f"{self._call}.{self._workspace.owner}.json"


def stage_path(stage: Stage) -> str:
    return f"{stage.name}/{stage.key}"


def all_root_sets(workspace: Workspace) -> tuple[list[RootSet], set[str]]:
    """Every record, and the studies that have results without one."""
    studies, records = workspace.root / "studies", []
    with_results, unknown = set(), set()
    for entry in studies.entries():
        study, _, name = entry.name.partition("/")
        folder, _, file = name.partition("/")
        if name in _TRACES:
            with_results.add(study)
        elif (folder, file) == (_FOLDER, UNKNOWN):
            unknown.add(study)
        elif folder == _FOLDER and file[0] != "." and (needs := (studies / entry.name).read_json()):
            records.append(RootSet(study, *_parsed(file), **needs))
    return records, (with_results - {own.study for own in records}) | unknown


def calls_of(workspace: Workspace, study: str) -> dict[str, set[str]]:
    """The stages that each way of calling a study needs."""
    calls = defaultdict(set)
    for record in all_root_sets(workspace)[0]:
        if record.study == study:
            calls[record.call].update(record.stages)
    return calls


def _parsed(name: str) -> tuple[str, str]:
    return name.removesuffix(".json").partition(".")[::2]
