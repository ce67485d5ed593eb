"""Where one study's report and records lie in a workspace that others may share."""

import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from vqalab.store.gc_roots import calls_of, stage_path
from vqalab.store.keys import key_of
from vqalab.store.paths import LocalPath, StoragePath
from vqalab.store.stage import Stage
from vqalab.store.workspace import Workspace
from vqalab.study.study import Study

_FILES, _ORIGIN = "files", "origin.json"


class _Origin(NamedTuple):
    """One of the study files that have used a name."""

    id: str
    file: str
    from_workspace: str | None
    """The same path from the workspace, which holds when the two are moved together."""
    content: str
    is_first: bool
    """Then its report stands in `studies/NAME` itself."""


class StudyFolder:
    """`studies/NAME`, as one study file with one set of `--set` options sees it."""

    def __init__(self, workspace: Workspace, study: Study) -> None:
        self._workspace, self._study, self._call = workspace, study, study.call
        self._home = workspace.study_folder(study.name)

    @property
    def precision(self) -> StoragePath:
        """What `auto` meant at the study's first run, so that any machine finds the same keys."""
        return self._home / "precision.json"

    @property
    def report(self) -> StoragePath:
        """The folder of its report and leaderboard files, which no other call writes to."""
        return self._workspace.writable / self._report_path

    @property
    def stored_report(self) -> StoragePath:
        """The same in the workspace itself, where a read-only one holds what its run wrote."""
        return self._workspace.root / self._report_path

    @cached_property
    def _report_path(self) -> str:
        origin = self._registered()
        options = [text for text in self._call.overrides if text.split("=")[0].strip() != "name"]
        path = f"studies/{self._study.name}"
        if options:
            path += f"/set-{key_of([origin.id, options, self._study.paths_by_option()])[:8]}"
        elif not origin.is_first:
            path += f"/namesake-{origin.id[:8]}"
        return path

    def sources(self) -> dict[str, Any]:
        """What this very study's runs read outside the workspace."""
        origin = self._that_ran()
        return self._sources_file(origin).read_json({}) if origin else {}

    def shared_sources(self) -> dict[str, Any]:
        """The same as vqalab 0.3 wrote it, in one file for all the studies of a name."""
        return (self._home / "sources.json").read_json({})

    def are_its_own(self, scores: Iterable[Stage]) -> bool:
        """Whether results found by the shared sources are this call's, as far as records tell."""
        calls = calls_of(self._workspace, self._study.name)
        if self._call.id not in calls:
            return not self._has_others_report()
        return all(stage_path(stage) in calls[self._call.id] for stage in scores)

    def record_sources(self, noted: Mapping[str, Any]) -> None:
        file = self._sources_file(self._registered())
        if (earlier := file.read_json({})) != (merged := {**earlier, **noted}) or not earlier:
            file.write_json(merged)

    def errors(self) -> dict[str, str]:
        """Why stages failed in its runs, by key."""
        origin = self._that_ran()
        return self._record(origin, "errors.json").read_json({}) if origin else {}

    def record_errors(self, errors: Mapping[str, str], computed: set[str]) -> None:
        file = self._record(self._registered(), "errors.json")
        earlier = file.read_json({})
        kept = {key: error for key, error in earlier.items() if key not in computed}
        if (merged := {**kept, **errors}) != earlier:
            file.write_json(merged)

    def _record(self, origin: _Origin, name: str) -> StoragePath:
        return self._home / f"{_FILES}/{origin.id}/{name}"

    def _sources_file(self, origin: _Origin) -> StoragePath:
        return self._record(origin, f"sources-{key_of(self._study.paths_by_option())[:8]}.json")

    def _origins(self) -> list[_Origin]:
        files = self._home / _FILES
        names = sorted(entry.name for entry in files.entries())
        return [_Origin(**(files / n).read_json()) for n in names if n.endswith(f"/{_ORIGIN}")]

    def _known(self) -> _Origin | None:
        origins, relative = self._origins(), self._from_workspace()
        here = [origin for origin in origins if origin.file == self._call.file]
        moved = [origin for origin in origins if relative and origin.from_workspace == relative]
        return next(iter(here + moved), None)

    def _that_ran(self) -> _Origin | None:
        """This file; or, if it never ran, the only one like it, provided that is elsewhere."""
        if (known := self._known()) and self._sources_file(known).exists():
            return known
        alike = [origin for origin in self._origins() if origin.content == self._call.content]
        alike = [origin for origin in alike if self._sources_file(origin).exists()]
        return alike[0] if len(alike) == 1 and not Path(alike[0].file).exists() else None

    def _registered(self) -> _Origin:
        call, known = self._call, self._known()
        if known and known.content == call.content:
            return known
        origin = (known or self._new_origin())._replace(content=call.content)
        if not self._workspace.is_read_only:
            self._record(origin, _ORIGIN).write_json(origin._asdict())
            if origin.is_first and sum(other.is_first for other in self._origins()) > 1:
                origin = origin._replace(is_first=False)  # a namesake began at the same moment
                self._record(origin, _ORIGIN).write_json(origin._asdict())
        return origin

    def _new_origin(self) -> _Origin:
        call = self._call
        is_taken = any(origin.is_first for origin in self._origins()) or self._has_others_report()
        id = key_of(call.file)[:12]
        return _Origin(id, call.file, self._from_workspace(), call.content, not is_taken)

    def _has_others_report(self) -> bool:
        """Written here by vqalab 0.3, which kept no origins, for another file or other options."""
        written = (self._home / "results.json").read_json({}).get("report")
        calls = calls_of(self._workspace, self._study.name)
        ours = {self._call.id, self._call._replace(overrides=()).id}
        is_unmoved = written and Path(written).parent == self._home.local
        return bool(is_unmoved and calls and not ours & calls.keys())

    def _from_workspace(self) -> str | None:
        root = self._workspace.root
        return os.path.relpath(self._call.file, root.path) if isinstance(root, LocalPath) else None
