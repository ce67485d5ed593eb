"""Which commands are using a workspace, and which stages each is computing.

All of it stands in the names of empty files, so it needs no lock and works on a full disk.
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
    """The workspace with this process as its owner."""
    owner = f"{role}-{_machine()}-{os.getpid()}-{secrets.token_hex(4)}"
    workspace, has_left = replace(workspace, owner=owner), threading.Event()
    sign = lease_file(workspace)

    def beat() -> None:
        while not has_left.wait(_HEARTBEAT_SECONDS):
            with suppress(OSError):  # the next may get through
                sign.touch()

    sign.touch()
    (heart := threading.Thread(target=beat, daemon=True)).start()
    try:
        yield workspace
    finally:
        has_left.set()
        heart.join()
        with suppress(OSError):
            release(workspace, own_claims(workspace))
            workspace.scratch.remove()
            with suppress(OSError):
                workspace.scratch.local.rmdir()
            sign.remove()


def lease_file(workspace: Workspace) -> StoragePath:
    return workspace.root / f"{RUNS}/{workspace.owner}"


def others(workspace: Workspace, silence: float = _SILENCE_SECONDS) -> set[str]:
    """The other owners that are alive."""
    seen = {entry.name: entry.modified for entry in (workspace.root / RUNS).entries()}
    now = seen.pop(workspace.owner, None) or time.time()
    heard = (owner for owner, when in seen.items() if now - when < silence)
    return {owner for owner in heard if OWNER.fullmatch(owner) and not _has_died_here(owner)}


def wait_for_gc(workspace: Workspace) -> bool:
    """Whether one was at work."""
    has_waited = False
    while any(owner.startswith("gc-") for owner in others(workspace)):
        time.sleep(1)
        has_waited = True
    return has_waited


@contextmanager
def claiming(workspace: Workspace, checkpoint_keys: Collection[str]) -> Iterator[bool]:
    """Whether no other run is computing these. Of two that ask at once, both may hear no."""
    try:
        for checkpoint_key in checkpoint_keys:
            _claim(workspace, checkpoint_key).touch()
        yield not (checkpoint_keys and claimed_by_others(workspace).intersection(checkpoint_keys))
    finally:
        with suppress(OSError):
            release(workspace, checkpoint_keys)


def release(workspace: Workspace, checkpoint_keys: Collection[str]) -> None:
    for checkpoint_key in checkpoint_keys:
        _claim(workspace, checkpoint_key).remove()


def own_claims(workspace: Workspace) -> set[str]:
    return {
        checkpoint_key for checkpoint_key, owner in _claims(workspace) if owner == workspace.owner
    }


def claimed_by_others(workspace: Workspace) -> set[str]:
    foreign = [claim for claim in _claims(workspace) if claim[1] != workspace.owner]
    alive = others(workspace) if foreign else ()
    return {checkpoint_key for checkpoint_key, owner in foreign if owner in alive}


def _claim(workspace: Workspace, checkpoint_key: str) -> StoragePath:
    return workspace.root / f"{CLAIMS}/{checkpoint_key}.{workspace.owner}"


def _claims(workspace: Workspace) -> list[tuple[str, str]]:
    return [entry.name.partition(".")[::2] for entry in (workspace.root / CLAIMS).entries()]


def _has_died_here(owner: str) -> bool:
    """So that a rerun after a kill need not wait for the silence."""
    try:
        _, machine, process, _ = owner.split("-")
        if machine == _machine():
            os.kill(int(process), 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        pass
    return False


@cache
def _machine() -> str:
    """Equal for processes that see the same process ids."""
    marks: list[object] = [socket.gethostname()]
    with suppress(OSError):
        marks += [Path("/proc/sys/kernel/random/boot_id").read_text()]
        marks += [Path("/proc/self/ns/pid").stat().st_ino]
    return key_of(marks)[:12]
