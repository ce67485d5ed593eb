"""How a long stage reports its progress, and learns that its command is stopping.

Both pass through small files in the command's scratch folder, which every node can reach.
"""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from vqalab.store.workspace import Workspace

_STATUS_FOLDER, _STOP_FILE = "status", "stop"


class StoppedError(Exception):
    """The stage has saved its state and given up, as its command asked."""


class StageStatus(NamedTuple):
    """What a running stage last reported."""

    line: str
    """The text to show beside the progress bar."""
    curve: list[dict[str, Any]]
    """The loss and the validation score of each epoch so far."""


class ProgressReporter:
    """Reports a running stage's progress. It seldom writes, so it may be called at every step."""

    def __init__(self, workspace: Workspace, key: str) -> None:
        self._workspace, self._file = workspace, workspace.scratch / _STATUS_FOLDER / key
        self._interval = 5 if workspace.is_remote else 0.5
        self._reported_at = time.monotonic()
        self._has_reported = False
        self._curve: list[dict[str, Any]] = []

    def report(self, line: str) -> bool:
        """Say how far the stage is, and return whether its command has asked it to stop."""
        if not self._workspace.owner or time.monotonic() - self._reported_at < self._interval:
            return False
        self._reported_at, self._has_reported = time.monotonic(), True
        with suppress(OSError):  # A failed report is no reason to lose the training.
            self._file.write_json(StageStatus(line, self._curve))
        with suppress(OSError):
            return is_stopping(self._workspace)
        return False

    def report_epoch(self, metrics: dict[str, Any]) -> None:
        """Pass on an epoch's number, loss and score. Every worker of a group must call this."""
        self._curve.append(metrics)

    def close(self) -> None:
        if self._has_reported:
            self._file.remove()


def statuses(workspace: Workspace) -> Iterator[tuple[str, StageStatus]]:
    """Yield the key and the latest status of each running stage that has reported."""
    folder = workspace.scratch / _STATUS_FOLDER
    with suppress(OSError):
        for entry in sorted(folder.entries()):
            if not entry.name.startswith(".") and (fields := (folder / entry.name).read_json()):
                yield entry.name, StageStatus(*fields)


def ask_to_stop(workspace: Workspace) -> None:
    """Ask all of this command's running stages to save their state and stop."""
    (workspace.scratch / _STOP_FILE).touch()


def is_stopping(workspace: Workspace) -> bool:
    """Whether this command has asked its stages to stop."""
    (request := workspace.scratch / _STOP_FILE).refresh()
    return request.exists()
