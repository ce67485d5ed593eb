"""Finding the files of a workspace that no study and no running command needs."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple

from vqalab.store import leases
from vqalab.store.artefact import MANIFEST
from vqalab.store.gc_roots import UNKNOWN, RootSet, read_root_sets
from vqalab.store.paths import FileEntry, LocalPath, RemotePath, StoragePath, map_in_threads
from vqalab.store.remote_artefact import copies_folder
from vqalab.store.workspace import Workspace

# A run that was suspended, or cut off from the disk, may still have workers.
_LONGEST_PAUSE_SECONDS = 12 * 3600
# A workspace may share its folder with the user's own `runs/` or `checkpoints/`, so only names
# that hold a key are ever removed.
_KEY = re.compile(r"(?<![^/])[0-9a-f]{32}(?![^/])")
_KEYED_FILE = re.compile(
    r"(?:[^/]*-|\.)?([0-9a-f]{32})\.(?:(?:safetensors|log)(?:\.[0-9a-f]{32})?|shards/[^/]+)"
)


class GarbageItem(NamedTuple):
    """A file or folder that can be removed."""

    kind: str
    """The heading under which `vqalab gc` counts it."""
    path: StoragePath
    bytes: int


@dataclass
class Garbage:
    """What can be removed from a workspace, how much stays, and notes on why it stays."""

    items: list[GarbageItem] = field(default_factory=list)
    kept_bytes: int = 0
    notes: list[str] = field(default_factory=list)

    @classmethod
    def find(cls, workspace: Workspace) -> "Garbage":
        """Search a workspace. The caller must hold a `gc` lease, which keeps runs from planning."""
        garbage, running = cls(), leases.other_owners(workspace, _LONGEST_PAUSE_SECONDS)
        roots, unrecorded_studies = read_root_sets(workspace)
        garbage.notes += [
            f"Study {name} has results that no record covers, so every stage is kept. To "
            "free them, `vqalab report` it with each set of options that matters to you, and "
            f"delete {workspace.study_folder(name)}/needs/{UNKNOWN}"
            for name in sorted(unrecorded_studies)
        ]
        if running:
            garbage.notes.append(f"{len(running)} running command(s) keep what they use.")
        # Nothing tells what a command needs before it has written its first root set.
        may_free = not unrecorded_studies and running <= {root.owner for root in roots}
        garbage._add_results(workspace, roots, running, may_free)
        garbage._add_leftovers(workspace, {*running, workspace.owner})
        return garbage

    def as_json(self) -> dict[str, Any]:
        """Return the summary that `vqalab gc` prints."""
        kinds: dict[str, Counter[str]] = defaultdict(Counter)
        for item in self.items:
            kinds[item.kind].update(count=1, bytes=item.bytes)
        spare = sum(item.bytes for item in self.items)
        return {"spare": kinds, "bytes": spare, "kept_bytes": self.kept_bytes, "notes": self.notes}

    def remove(self) -> None:
        map_in_threads(lambda item: item.path.remove(), self.items)

    def _add_results(
        self, workspace: Workspace, roots: list[RootSet], running: set[str], may_free: bool
    ) -> None:
        """Sort the stages, checkpoints and failure logs into those to keep and those to remove."""
        stages = {stage for root in roots for stage in root.stages}
        for name, size in _stage_sizes((workspace.root / "stages").entries(), stages).items():
            is_spare = may_free and name not in stages and bool(_KEY.search(name))
            if is_spare and running:  # A command may have made it since it wrote its root set.
                is_spare = _computed_by(workspace, name) not in (None, *running)
            kind = f"stage {name.partition('/')[0]}"
            self._add(is_spare, kind, workspace.root / f"stages/{name}", size)
        stage_keys = {stage.rpartition("/")[2] for stage in stages}
        checkpoint_keys = {key for root in roots for key in root.checkpoints}
        for kind, needed in (("checkpoints", checkpoint_keys), ("failures", stage_keys)):
            for name, size, _ in (workspace.root / kind).entries():
                match = _KEYED_FILE.fullmatch(name)
                is_abandoned = name.startswith(".") and not running  # It was left half written.
                is_spare = match is not None and (match[1] not in needed or is_abandoned)
                self._add(may_free and is_spare, kind, workspace.root / f"{kind}/{name}", size)

    def _add_leftovers(self, workspace: Workspace, alive: Collection[str]) -> None:
        """Add the temporary files of commands that are no longer `alive`."""
        scratch = workspace.root / "scratch"
        if isinstance(workspace.root, RemotePath) and len(alive) == 1:
            for cache in map(LocalPath, (copies_folder(workspace.root), scratch.local)):
                if entries := cache.entries():
                    self._add(True, "this machine's cache", cache, sum(e.size for e in entries))
        for folder in (scratch, workspace.root / leases.CLAIMS, workspace.root / leases.RUNS):
            sizes = Counter[str]()
            for entry in folder.entries():
                sizes[entry.name.partition("/")[0]] += entry.size
            for name, size in sizes.items():
                if _is_left_over(name, alive):
                    self._add(True, "left by killed runs", folder / name, size)

    def _add(self, is_spare: bool, kind: str, path: StoragePath, size: int) -> None:
        if is_spare:
            self.items.append(GarbageItem(kind, path, size))
        else:
            self.kept_bytes += size


def _computed_by(workspace: Workspace, stage: str) -> str | None:
    """Return the command that computed a stage, or None if it is incomplete and may be underway."""
    artefact = workspace.artefact(*stage.rsplit("/", 1))
    return artefact.manifest.get("command", "") if artefact.is_whole() else None


def _is_left_over(name: str, alive: Collection[str]) -> bool:
    """Whether a temporary file has a name that vqalab gives, and no living owner."""
    owner = name.rpartition(".")[2]
    return owner not in alive and bool(leases.OWNER.fullmatch(owner) or _KEY.fullmatch(name))


def _stage_sizes(entries: Sequence[FileEntry], needed: set[str]) -> Counter[str]:
    """Return the bytes in each stage's folder. A file outside any such folder counts by itself."""
    ending = f"/{MANIFEST}"
    folders = needed | {e.name.removesuffix(ending) for e in entries if e.name.endswith(ending)}
    sizes = Counter[str]()
    for entry in entries:
        parents = accumulate(entry.name.split("/"), lambda above, name: f"{above}/{name}")
        sizes[next((parent for parent in parents if parent in folders), entry.name)] += entry.size
    return sizes
