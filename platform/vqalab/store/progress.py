"""How a long stage reports its progress, and learns that its command is stopping.

The request to stop is a file in the command's scratch folder, which every node can reach.
"""

import time
from contextlib import suppress
from typing import Any, Protocol

from vqalab.store.workspace import Workspace

_STOP_FILE = "stop"


class StoppedError(Exception):
    """The stage has saved its state and given up, as its command asked."""


class Listener(Protocol):
    """Whoever follows a running stage."""

    def on_status(self, line: str) -> None: ...

    def on_epoch(self, metrics: dict[str, Any]) -> None: ...


class ProgressReporter:
    """Lets a stage say how far it is, and learn whether its run is stopping."""

    def __init__(self, workspace: Workspace, listener: Listener | None = None) -> None:
        self._workspace, self._listener = workspace, listener
        self._interval = 5 if workspace.is_remote else 0.5
        self._reported_at = time.monotonic()

    def report(self, line: str) -> bool:
        """Show `line` below the progress bar, and return whether the stage should stop.

        It may be called at every step, since it ignores calls that follow each other closely.
        """
        if not self._listener or time.monotonic() - self._reported_at < self._interval:
            return False
        self._reported_at = time.monotonic()
        self._listener.on_status(line)
        with suppress(OSError):  # A failed look is no reason to lose the training.
            return is_stopping(self._workspace)
        return False

    def report_epoch(self, metrics: dict[str, Any]) -> None:
        """Pass on an epoch's number, loss and score. Every worker of a group must call this."""
        if self._listener:
            self._listener.on_epoch(metrics)


def ask_to_stop(workspace: Workspace) -> None:
    """Ask all of this command's running stages to save their state and stop."""
    (workspace.scratch / _STOP_FILE).touch()


def is_stopping(workspace: Workspace) -> bool:
    """Whether this command has asked its stages to stop."""
    (request := workspace.scratch / _STOP_FILE).refresh()
    return request.exists()
