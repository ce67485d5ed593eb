"""What passes between a long stage and the run that started it."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from vqalab.store.paths import StoragePath
from vqalab.store.workspace import Workspace


class StoppedError(Exception):
    """The stage has saved its state and given up, as its run asked."""


class Status(NamedTuple):
    line: str
    """Shown beside the progress bar."""
    curve: list[dict[str, Any]]


class ProgressReporter:
    """A stage's end. It may be used at every step, since it seldom goes to the workspace."""

    def __init__(self, workspace: Workspace, key: str) -> None:
        self._workspace, self._status = workspace, _statuses(workspace) / key
        self._pause = 5 if workspace.is_remote else 0.5
        self._used_at = time.monotonic()
        self._has_spoken = False

    def report(self, line: str, curve: Sequence[dict[str, Any]] = ()) -> bool:
        """Tell the run how far the stage is, and learn whether the run is stopping."""
        if not self._workspace.owner or time.monotonic() - self._used_at < self._pause:
            return False
        self._used_at, self._has_spoken = time.monotonic(), True
        with suppress(OSError):  # no reason to lose the training
            self._status.write_json(Status(line, list(curve)))
        with suppress(OSError):
            return is_stopping(self._workspace)
        return False

    def close(self) -> None:
        if self._has_spoken:
            self._status.remove()


def statuses(workspace: Workspace) -> Iterator[tuple[str, Status]]:
    """The key of each stage that has reported, with what it last said."""
    folder = _statuses(workspace)
    with suppress(OSError):
        for entry in sorted(folder.entries()):
            if not entry.name.startswith(".") and (said := (folder / entry.name).read_json()):
                yield entry.name, Status(*said)


def ask_to_stop(workspace: Workspace) -> None:
    (workspace.scratch / "stop").touch()


def is_stopping(workspace: Workspace) -> bool:
    (request := workspace.scratch / "stop").refresh()
    return request.exists()


def _statuses(workspace: Workspace) -> StoragePath:
    return workspace.scratch / "status"
