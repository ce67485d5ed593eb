"""Each study's record of the stages that its results need, which `gc` keeps."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from vqalab.store import presence
from vqalab.store.places import Place
from vqalab.store.stage import Stage
from vqalab.store.workspace import Workspace

_FOLDER = "needs"


class Needs(NamedTuple):
    study: str
    owner: str
    modified: float
    stages: list[str]
    """Each as `name/key`."""
    checkpoints: list[str]


class NeedsRecord:
    """One for each way of calling a study, so that a trial with `--set` frees nothing."""

    def __init__(self, workspace: Workspace, study: str, call: str) -> None:
        self._workspace, self._call = workspace, call
        self._folder = workspace.study_folder(study) / _FOLDER
        self._written: dict[str, list[str]] | None = None

    def write(self, stages: Collection[Stage], checkpoints: Iterable[str]) -> None:
        needs = {"stages": [folder_of(own) for own in stages], "checkpoints": sorted(checkpoints)}
        if needs != self._written:
            self._file.write_json(needs)
            self._written = needs

    def supersede(self) -> None:
        """Drop this call's earlier records, once its new results stand in the report."""
        kept = {self._workspace.owner, *presence.others(self._workspace)}
        for entry in self._folder.entries():
            call, owner = _parsed(entry.name)
            if call == self._call and owner not in kept:
                (self._folder / entry.name).remove()

    @property
    def _file(self) -> Place:
        return self._folder / f"{self._call}.{self._workspace.owner}.json"


def folder_of(stage: Stage) -> str:
    return f"{stage.name}/{stage.key}"


def all_needs(workspace: Workspace) -> tuple[list[Needs], list[str]]:
    """Every record, and the studies that have results but no record."""
    studies = workspace.root / "studies"
    entries = [(*entry.name.partition("/")[::2], entry) for entry in studies.entries()]

    def records() -> Iterator[Needs]:
        for study, name, entry in entries:
            folder, _, file = name.partition("/")
            is_record = folder == _FOLDER and not file.startswith(".")
            if is_record and (needs := (studies / entry.name).read_json()):
                yield Needs(study, _parsed(file)[1], entry.modified, **needs)

    found = list(records())
    unrecorded = {study for study, name, _ in entries if name} - {own.study for own in found}
    return found, sorted(unrecorded)


def _parsed(name: str) -> tuple[str, str]:
    return name.removesuffix(".json").partition(".")[::2]
