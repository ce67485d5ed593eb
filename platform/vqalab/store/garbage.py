"""Finding the files of a workspace that no study and no running command needs."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple

from vqalab.store import presence
from vqalab.store.artefact import MANIFEST
from vqalab.store.needs import Needs, all_needs
from vqalab.store.places import Disk, Entry, Place, Remote
from vqalab.store.remote_artefact import at_once, copies_of
from vqalab.store.workspace import Workspace


class Item(NamedTuple):
    kind: str
    place: Place
    bytes: int


@dataclass
class Garbage:
    items: list[Item] = field(default_factory=list)
    kept_bytes: int = 0
    notes: list[str] = field(default_factory=list)

    @classmethod
    def find(cls, workspace: Workspace) -> "Garbage":
        """`workspace` must be announced as `gc`, which keeps runs from planning meanwhile."""
        garbage, running = cls(), presence.others(workspace)
        records, unrecorded = all_needs(workspace)
        garbage.notes += [
            f"Study {name} has no record of the stages that it needs, so all are kept. `vqalab "
            f"report` with its settings writes one; or delete {workspace.study_folder(name)}"
            for name in unrecorded
        ]
        if running:
            garbage.notes.append(f"{len(running)} running command(s) keep what they use.")
        # A running command may have made stages since it last wrote its record.
        written = {own.owner: own.modified for own in records}
        cutoff = min((written.get(owner, -math.inf) for owner in running), default=math.inf)
        garbage._add_results(workspace, records, -math.inf if unrecorded else cutoff)
        garbage._add_leftovers(workspace, {*running, workspace.owner})
        return garbage

    def as_json(self) -> dict[str, Any]:
        kinds: dict[str, dict[str, int]] = defaultdict(Counter)
        for item in self.items:
            kinds[item.kind]["count"] += 1
            kinds[item.kind]["bytes"] += item.bytes
        spare = sum(item.bytes for item in self.items)
        return {"spare": kinds, "bytes": spare, "kept_bytes": self.kept_bytes, "notes": self.notes}

    def remove(self) -> None:
        at_once(lambda item: item.place.remove(), self.items)

    def _add_results(self, workspace: Workspace, records: Sequence[Needs], cutoff: float) -> None:
        stages = {stage for own in records for stage in own.stages}
        keys = {stage.rpartition("/")[2] for stage in stages}
        lineages = {lineage for own in records for lineage in own.checkpoints}
        for name, files in _by_stage((workspace.root / "stages").entries(), stages):
            is_spare = name not in stages and max(own.modified for own in files) < cutoff
            kind = f"stage {name.partition('/')[0]}"
            self._add(is_spare, kind, workspace.root / f"stages/{name}", files)
        for kind, needed in (("checkpoints", lineages), ("failures", keys)):
            for entry in (workspace.root / kind).entries():
                key = entry.name.rpartition(".")[0].rpartition("-")[2]
                is_spare = key not in needed and entry.modified < cutoff
                self._add(is_spare, kind, workspace.root / f"{kind}/{entry.name}", [entry])

    def _add_leftovers(self, workspace: Workspace, alive: Collection[str]) -> None:
        folders = [workspace.root / name for name in ("scratch", presence.CLAIMS, presence.RUNS)]
        if isinstance(workspace.root, Remote) and len(alive) == 1:
            folders.append(Disk((workspace.root / "scratch").local))
            copies = Disk(copies_of(workspace.root))
            if entries := copies.entries():
                self._add(True, "this machine's cache", copies, entries)
        for folder in folders:
            sizes = Counter[str]()
            for entry in folder.entries():
                sizes[entry.name.partition("/")[0]] += entry.size
            self.items += [
                Item("left by killed runs", folder / name, size)
                for name, size in sizes.items()
                if name.rpartition(".")[2] not in alive
            ]

    def _add(self, is_spare: bool, kind: str, place: Place, files: Sequence[Entry]) -> None:
        size = sum(own.size for own in files)
        if is_spare:
            self.items.append(Item(kind, place, size))
        else:
            self.kept_bytes += size


def _by_stage(entries: Sequence[Entry], needed: set[str]) -> Iterator[tuple[str, list[Entry]]]:
    """Each stage's folder with its files. A file outside any stands alone."""
    ending = f"/{MANIFEST}"
    folders = needed | {
        own.name.removesuffix(ending) for own in entries if own.name.endswith(ending)
    }
    groups: dict[str, list[Entry]] = {}
    for entry in entries:
        parents = accumulate(entry.name.split("/"), lambda above, name: f"{above}/{name}")
        groups.setdefault(next((p for p in parents if p in folders), entry.name), []).append(entry)
    yield from groups.items()
