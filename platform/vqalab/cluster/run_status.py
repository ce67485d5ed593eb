"""The file in which a run says how far it is, for `vqalab status` to read."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from vqalab.store import leases
from vqalab.store.workspace import Workspace

_FILE = "status.json"


def write_status(workspace: Workspace, study: str, stages: str, running: list[str]) -> None:
    """Store the status, in the form of a job's. It goes when the command ends."""
    job = {"job": study, "study": study, "state": "running", "stages": stages, "error": None}
    with suppress(OSError):  # A full disk is for the stages to report.
        (workspace.scratch / _FILE).write_json(job | {"running": running})


def running_studies(workspace: Workspace) -> list[dict[str, Any]]:
    """Return the status of each run that is computing in the workspace, on any machine."""
    owners = (replace(workspace, owner=owner) for owner in sorted(leases.other_owners(workspace)))
    return [status for owner in owners if (status := (owner.scratch / _FILE).read_json())]
