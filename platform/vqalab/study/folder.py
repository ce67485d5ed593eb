"""Where a study's report and records are stored, in a workspace that other studies may share.

Several study files may use one name, and each may be run with different `--set` options. None of
them may show or replace another's results, so `studies/NAME/` is laid out like this:

    precision.json        is shared by all of them
    results.json, …       is the report of the first file that used the name, without options
    namesake-ID/          holds the report of any other file
    set-HASH/             holds the report of a file with options
    files/ID/             holds one file's origin.json, errors.json and sources-HASH.json
"""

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

_FILES, _ORIGIN, _ERRORS = "files", "origin.json", "errors.json"


class _Origin(NamedTuple):
    """The record of one study file that has used the name, as stored in `origin.json`."""

    id: str
    file: str
    from_workspace: str | None
    """The file's path relative to the workspace, which survives moving the two together."""
    content: str
    """A hash of the file's settings."""
    is_first: bool
    """Whether it used the name first, so that its report is in `studies/NAME` itself."""


class StudyFolder:
    """The files in `studies/NAME` that belong to one study file with one set of options."""

    def __init__(self, workspace: Workspace, study: Study) -> None:
        self._workspace, self._study, self._call = workspace, study, study.call
        self._folder = workspace.study_folder(study.name)

    @property
    def precision(self) -> StoragePath:
        """The file that pins `precision: auto` at the first run, so all machines agree on keys."""
        return self._folder / "precision.json"

    @property
    def report(self) -> StoragePath:
        """The folder to write the report and leaderboard files to. No other call writes there."""
        return self._workspace.writable / self._report_path

    @property
    def stored_report(self) -> StoragePath:
        """The report's folder in the workspace. In a read-only one, `report` lies elsewhere."""
        return self._workspace.root / self._report_path

    def sources(self) -> dict[str, Any]:
        """Return the `InputSnapshot` records of what this study's runs read."""
        origin = self._origin_that_ran()
        return self._sources_file(origin).read_json({}) if origin else {}

    def record_sources(self, sources: Mapping[str, Any]) -> None:
        """Add to the stored sources. Even an empty file is written, to show that the study ran."""
        file = self._sources_file(self._register_origin())
        earlier = file.read_json({})
        merged = {**earlier, **sources}
        if merged != earlier or not earlier:
            file.write_json(merged)

    def shared_sources(self) -> dict[str, Any]:
        """Return the sources that vqalab 0.3 stored, in one file for all the studies of a name."""
        return (self._folder / "sources.json").read_json({})

    def owns_scores(self, scores: Iterable[Stage]) -> bool:
        """Whether scores found through `shared_sources` are this call's, as far as records tell."""
        stages_by_call = calls_of(self._workspace, self._study.name)
        if self._call.id not in stages_by_call:
            return not self._has_foreign_report()
        return all(stage_path(stage) in stages_by_call[self._call.id] for stage in scores)

    def errors(self) -> dict[str, str]:
        """Return why stages failed in this study's runs, by the stage's key."""
        origin = self._origin_that_ran()
        return self._file(origin, _ERRORS).read_json({}) if origin else {}

    def record_errors(self, errors: Mapping[str, str], computed: set[str]) -> None:
        """Store new errors, and forget those of the stages that have been `computed` since."""
        file = self._file(self._register_origin(), _ERRORS)
        earlier = file.read_json({})
        kept = {key: error for key, error in earlier.items() if key not in computed}
        if (merged := {**kept, **errors}) != earlier:
            file.write_json(merged)

    @cached_property
    def _report_path(self) -> str:
        origin, path = self._register_origin(), f"studies/{self._study.name}"
        options = [text for text in self._call.overrides if text.split("=")[0].strip() != "name"]
        if options:
            return f"{path}/set-{key_of([origin.id, options, self._study.option_paths()])[:8]}"
        return path if origin.is_first else f"{path}/namesake-{origin.id[:8]}"

    def _file(self, origin: _Origin, name: str) -> StoragePath:
        return self._folder / f"{_FILES}/{origin.id}/{name}"

    def _sources_file(self, origin: _Origin) -> StoragePath:
        return self._file(origin, f"sources-{key_of(self._study.option_paths())[:8]}.json")

    def _all_origins(self) -> list[_Origin]:
        files = self._folder / _FILES
        names = sorted(entry.name for entry in files.entries())
        return [_Origin(**(files / n).read_json()) for n in names if n.endswith(f"/{_ORIGIN}")]

    def _find_origin(self) -> _Origin | None:
        """Return this file's record, by its absolute path or else its path from the workspace."""
        origins, relative = self._all_origins(), self._path_from_workspace()
        here = [origin for origin in origins if origin.file == self._call.file]
        moved = [origin for origin in origins if relative and origin.from_workspace == relative]
        return next(iter(here + moved), None)

    def _origin_that_ran(self) -> _Origin | None:
        """Return the record under which this study has run, perhaps on another machine.

        A file that never ran adopts the runs of one with the same settings, provided that there
        is just one, and that it no longer exists at its recorded path.
        """
        if (known := self._find_origin()) and self._sources_file(known).exists():
            return known
        copies = [origin for origin in self._all_origins() if origin.content == self._call.content]
        ran = [origin for origin in copies if self._sources_file(origin).exists()]
        return ran[0] if len(ran) == 1 and not Path(ran[0].file).exists() else None

    def _register_origin(self) -> _Origin:
        """Return this file's record, which is stored first if it is new or out of date."""
        known = self._find_origin()
        if known and known.content == self._call.content:
            return known
        origin = known._replace(content=self._call.content) if known else self._new_origin()
        if not self._workspace.is_read_only:
            file = self._file(origin, _ORIGIN)
            file.write_json(origin._asdict())
            if origin.is_first and sum(other.is_first for other in self._all_origins()) > 1:
                # Another file claimed the name at the same moment.
                origin = origin._replace(is_first=False)
                file.write_json(origin._asdict())
        return origin

    def _new_origin(self) -> _Origin:
        file, content, _ = self._call
        is_taken = any(o.is_first for o in self._all_origins()) or self._has_foreign_report()
        return _Origin(key_of(file)[:12], file, self._path_from_workspace(), content, not is_taken)

    def _has_foreign_report(self) -> bool:
        """Whether vqalab 0.3, which stored no origins, left the report of another call here."""
        report = (self._folder / "results.json").read_json({}).get("report")
        if not report or Path(report).parent != self._folder.local:
            return False  # Once a workspace has moved, its calls' ids prove nothing.
        calls = calls_of(self._workspace, self._study.name)
        our_calls = {self._call.id, self._call._replace(overrides=()).id}
        return bool(calls) and our_calls.isdisjoint(calls)

    def _path_from_workspace(self) -> str | None:
        root = self._workspace.root
        return os.path.relpath(self._call.file, root.path) if isinstance(root, LocalPath) else None
