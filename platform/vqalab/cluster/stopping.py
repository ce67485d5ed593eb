"""Stopping a run so that its training loses nothing."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from vqalab.store import presence
from vqalab.store.ledger import Ledger
from vqalab.store.link import ask_to_stop

GRACE_SECONDS = 90
OUT_OF_TIME = signal.SIGUSR1
"""What a SLURM job gets before its time limit."""


class Stopped(KeyboardInterrupt):
    def __init__(self, cause: int, *, has_advanced: bool) -> None:
        super().__init__()
        self.cause, self.has_advanced = cause, has_advanced


@contextmanager
def stopping_gently(ledger: Ledger, say: Callable[[str], None]) -> Iterator[None]:
    """On a signal, wait until all training has saved a checkpoint. A second one does not wait."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    workspace, causes = ledger.workspace, list[int]()

    def training() -> set[str]:
        lineages = {own.lineage for own in ledger.asked.values() if own.kind == "training"}
        return lineages & presence.own_claims(workspace)

    def stop(cause: int, _frame: Any) -> None:
        # The wait is here, because Tune may end its actors as the exception passes through it.
        causes.append(cause)
        deadline, begun = time.monotonic() + GRACE_SECONDS, set[str]()
        with suppress(OSError):
            ask_to_stop(workspace)
            if len(causes) == 1 and (begun := training()):
                say("Saving checkpoints; interrupt again to stop without them.")
                while training() and time.monotonic() < deadline:
                    time.sleep(0.2)
        saved = any(workspace.checkpoint(lineage).exists() for lineage in begun)
        raise Stopped(causes[0], has_advanced=saved or bool(ledger.computed))

    before = {own: signal.signal(own, stop) for own in (signal.SIGINT, signal.SIGTERM, OUT_OF_TIME)}
    try:
        yield
    finally:
        for own, handler in before.items():
            signal.signal(own, handler or signal.SIG_DFL)
