"""Which commands are using a workspace, and which stages each is computing.

A command holds a lease, the file `runs/<owner>`, whose time it keeps renewing. It claims a stage
with the file `claims/<checkpoint key>.<owner>`. These files are empty, so this needs no lock and
works on a full disk.
"""

import os
import re
import secrets
import socket
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Literal

from vqalab.store.keys import key_of
from vqalab.store.paths import StoragePath
from vqalab.store.workspace import Workspace

_HEARTBEAT_SECONDS = 10
_SILENCE_SECONDS = 60
RUNS, CLAIMS = "runs", "claims"
OWNER = re.compile(r"(run|gc)-[0-9a-f]{12}-\d+-[0-9a-f]+")


@contextmanager
def hold_lease(workspace: Workspace, role: Literal["run", "gc"]) -> Iterator[Workspace]:
    """Yield the workspace with this process as its owner, and clear up its files afterwards."""
    owner = f"{role}-{_machine_id()}-{os.getpid()}-{secrets.token_hex(4)}"
    workspace, has_ended = replace(workspace, owner=owner), threading.Event()
    lease = lease_file(workspace)

    def renew() -> None:
        while not has_ended.wait(_HEARTBEAT_SECONDS):
            with suppress(OSError):  # The next attempt may get through.
                lease.touch()

    lease.touch()
    (heartbeat := threading.Thread(target=renew, daemon=True)).start()
    try:
        yield workspace
    finally:
        has_ended.set()
        heartbeat.join()
        with suppress(OSError):
            release(workspace, held_claims(workspace))
            workspace.scratch.remove()
            with suppress(OSError):
                workspace.scratch.local.rmdir()
            lease.remove()


def lease_file(workspace: Workspace) -> StoragePath:
    return workspace.root / f"{RUNS}/{workspace.owner}"


def other_owners(workspace: Workspace, silence: float = _SILENCE_SECONDS) -> set[str]:
    """Return the other commands that are alive, and have renewed a lease in `silence` seconds."""
    renewed_at = {entry.name: entry.modified for entry in (workspace.root / RUNS).entries()}
    # Our own lease gives the time by the storage's clock.
    now = renewed_at.pop(workspace.owner, None) or time.time()
    recent = (owner for owner, when in renewed_at.items() if now - when < silence)
    return {owner for owner in recent if OWNER.fullmatch(owner) and not _has_died_here(owner)}


def wait_for_gc(workspace: Workspace) -> bool:
    """Wait until no `gc` command is running, and return whether one was."""
    has_waited = False
    while any(owner.startswith("gc-") for owner in other_owners(workspace)):
        time.sleep(1)
        has_waited = True
    return has_waited


@contextmanager
def claiming(workspace: Workspace, checkpoint_keys: Collection[str]) -> Iterator[bool]:
    """Claim stages for the block, and yield whether no other command has claimed any of them.

    Two commands that claim a stage at the same moment may both get False.
    """
    try:
        for key in checkpoint_keys:
            _claim_file(workspace, key).touch()
        yield not checkpoint_keys or claimed_by_others(workspace).isdisjoint(checkpoint_keys)
    finally:
        with suppress(OSError):
            release(workspace, checkpoint_keys)


def release(workspace: Workspace, checkpoint_keys: Collection[str]) -> None:
    """Give up this command's claims on these stages."""
    for key in checkpoint_keys:
        _claim_file(workspace, key).remove()


def held_claims(workspace: Workspace) -> set[str]:
    """Return the checkpoint keys of the stages that this command has claimed."""
    return {key for key, owner in _read_claims(workspace) if owner == workspace.owner}


def claimed_by_others(workspace: Workspace) -> set[str]:
    """Return the checkpoint keys of the stages that other living commands have claimed."""
    claims = [(key, owner) for key, owner in _read_claims(workspace) if owner != workspace.owner]
    alive = other_owners(workspace) if claims else set()
    return {key for key, owner in claims if owner in alive}


def _claim_file(workspace: Workspace, checkpoint_key: str) -> StoragePath:
    return workspace.root / f"{CLAIMS}/{checkpoint_key}.{workspace.owner}"


def _read_claims(workspace: Workspace) -> list[tuple[str, str]]:
    """Return the checkpoint key and the owner of every claim."""
    return [entry.name.partition(".")[::2] for entry in (workspace.root / CLAIMS).entries()]


def _has_died_here(owner: str) -> bool:
    """Whether the owner ran on this machine and is gone, so that a rerun need not wait for it."""
    _, machine, process, _ = owner.split("-")
    try:
        if machine == _machine_id():
            os.kill(int(process), 0)  # Signal 0 only asks whether the process exists.
    except ProcessLookupError:
        return True
    except PermissionError:  # It exists, and is another user's.
        pass
    return False


@cache
def _machine_id() -> str:
    """Return an id that is equal for processes that see the same process ids."""
    marks: list[object] = [socket.gethostname()]
    with suppress(OSError):
        marks.append(Path("/proc/sys/kernel/random/boot_id").read_text())
        marks.append(Path("/proc/self/ns/pid").stat().st_ino)
    return key_of(marks)[:12]
