"""Finding the files of a workspace that no study and no running command needs."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple

from vqalab.store import leases
from vqalab.store.artefact import MANIFEST
from vqalab.store.gc_roots import UNKNOWN, RootSet, all_root_sets
from vqalab.store.paths import Entry, LocalPath, RemotePath, StoragePath
from vqalab.store.remote_artefact import copies_of, map_in_threads
from vqalab.store.workspace import Workspace

# A run that was suspended, or cut off from the disk, may still have workers.
_LONGEST_PAUSE_SECONDS = 12 * 3600
# A workspace may share its folder with the user's own `runs/` or `checkpoints/`.
_KEY = re.compile(r"(?<![^/])[0-9a-f]{32}(?![^/])")
_KEYED_FILE = re.compile(r"(?:[^/]*-|\.)?([0-9a-f]{32})\.(?:safetensors|log)(?:\.[0-9a-f]{32})?")


class Item(NamedTuple):
    kind: str
    place: StoragePath
    bytes: int


@dataclass
class Garbage:
    items: list[Item] = field(default_factory=list)
    kept_bytes: int = 0
    notes: list[str] = field(default_factory=list)

    @classmethod
    def find(cls, workspace: Workspace) -> "Garbage":
        """`workspace` must be announced as `gc`, which keeps runs from planning meanwhile."""
        garbage, running = cls(), leases.others(workspace, _LONGEST_PAUSE_SECONDS)
        records, unknown = all_root_sets(workspace)
        garbage.notes += [
            f"Study {name} has results that no record covers, so every stage is kept. To "
            "free them, `vqalab report` it with each set of options that matters to you, and "
            f"delete {workspace.study_folder(name)}/needs/{UNKNOWN}"
            for name in sorted(unknown)
        ]
        if running:
            garbage.notes.append(f"{len(running)} running command(s) keep what they use.")
        # Nothing tells what a command needs before it has written its first record.
        is_known = not unknown and running <= {record.owner for record in records}
        garbage._add_results(workspace, records, running, may_free=is_known)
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
        map_in_threads(lambda item: item.place.remove(), self.items)

    def _add_results(
        self,
        workspace: Workspace,
        records: Sequence[RootSet],
        running: Collection[str],
        *,
        may_free: bool,
    ) -> None:
        stages = {stage for own in records for stage in own.stages}
        keys = {stage.rpartition("/")[2] for stage in stages}
        checkpoint_keys = {checkpoint_key for own in records for checkpoint_key in own.checkpoints}
        for name, files in _by_stage((workspace.root / "stages").entries(), stages):
            is_spare = may_free and name not in stages and bool(_KEY.search(name))
            if is_spare and running:  # which may have made it since they last wrote their records
                is_spare = _maker(workspace, name) not in (None, *running)
            kind = f"stage {name.partition('/')[0]}"
            self._add(is_spare, kind, workspace.root / f"stages/{name}", files)
        for kind, needed in (("checkpoints", checkpoint_keys), ("failures", keys)):
            for entry in (workspace.root / kind).entries():
                ours = _KEYED_FILE.fullmatch(entry.name)
                is_partial = entry.name.startswith(".")
                is_needed = not ours or (ours[1] in needed and (bool(running) or not is_partial))
                is_spare = may_free and not is_needed
                self._add(is_spare, kind, workspace.root / f"{kind}/{entry.name}", [entry])

    def _add_leftovers(self, workspace: Workspace, alive: Collection[str]) -> None:
        folders = [workspace.root / name for name in ("scratch", leases.CLAIMS, leases.RUNS)]
        if isinstance(workspace.root, RemotePath) and len(alive) == 1:
            for cache in map(LocalPath, (copies_of(workspace.root), folders[0].local)):
                if entries := cache.entries():
                    self._add(True, "this machine's cache", cache, entries)
        for folder in folders:
            sizes = Counter[str]()
            for entry in folder.entries():
                sizes[entry.name.partition("/")[0]] += entry.size
            self.items += [
                Item("left by killed runs", folder / name, size)
                for name, size in sizes.items()
                if _is_left_over(name, alive)
            ]

    def _add(self, is_spare: bool, kind: str, place: StoragePath, files: Sequence[Entry]) -> None:
        size = sum(own.size for own in files)
        if is_spare:
            self.items.append(Item(kind, place, size))
        else:
            self.kept_bytes += size


def _maker(workspace: Workspace, stage: str) -> str | None:
    """The command that computed a stage; None if it is not whole, and so may be on its way."""
    artefact = workspace.artefact(*stage.rsplit("/", 1))
    return artefact.manifest.get("command", "") if artefact.is_whole() else None


def _is_left_over(name: str, alive: Collection[str]) -> bool:
    owner = name.rpartition(".")[2]
    return owner not in alive and bool(leases.OWNER.fullmatch(owner) or _KEY.fullmatch(name))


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
