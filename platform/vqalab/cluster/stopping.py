"""Stopping a run so that its training loses nothing."""

import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from vqalab.store import leases
from vqalab.store.progress import ask_to_stop
from vqalab.store.run_state import RunState
from vqalab.store.stage import Stage

GRACE_SECONDS = 90
OUT_OF_TIME = getattr(signal, "SIGUSR2", signal.SIGTERM)
"""What a SLURM job gets before its time limit. Ray Tune takes SIGUSR1 for itself. Windows has
neither, and must still be able to import this module."""


class Stopped(KeyboardInterrupt):
    """A signal has stopped the run. SLURM jobs use the attributes to decide on a requeue."""

    def __init__(self, *, is_out_of_time: bool, has_advanced: bool) -> None:
        super().__init__()
        self.is_out_of_time, self.has_advanced = is_out_of_time, has_advanced


@contextmanager
def stopping_gently(state: RunState, say: Callable[[str], None]) -> Iterator[None]:
    """On a signal, wait for training's checkpoints and servers' replies. A second does not wait."""
    workspace, checkpoints = state.cache.workspace, state.cache.workspace.checkpoint_times()
    begun = set[str]()

    def still_saving() -> set[str]:
        stages = (s for s in state.requested.values() if s.kind == "training" or s.server)
        return {stage.checkpoint_key for stage in stages} & leases.held_claims(workspace)

    def wait() -> None:
        deadline = time.monotonic() + GRACE_SECONDS
        with suppress(OSError):
            ask_to_stop(workspace)
            begun.update(still_saving())
            if begun:
                say(
                    _describe_wait(s for s in state.requested.values() if s.checkpoint_key in begun)
                )
            while still_saving() and time.monotonic() < deadline:
                time.sleep(0.2)

    def has_advanced() -> bool:
        now = workspace.checkpoint_times()
        has_saved = any(now.get(key) != checkpoints.get(key) for key in begun)
        return has_saved or bool(state.computed or state.computed_pieces)

    # The wait is in the handler, because Tune may end its actors as the exception passes through.
    with stopping_on((signal.SIGINT, signal.SIGTERM, OUT_OF_TIME), wait, has_advanced):
        yield


def _describe_wait(stages: Iterable[Stage]) -> str:
    activities = {
        "waiting for the API's replies that are under way" if stage.server else "saving checkpoints"
        for stage in stages
    }
    text = " and ".join(sorted(activities))
    return f"{text[0].upper()}{text[1:]}; interrupt again to stop without them."


@contextmanager
def stopping_on(
    signals: tuple[int, ...],
    first: Callable[[], None] = lambda: None,
    has_advanced: Callable[[], bool] = lambda: False,
) -> Iterator[None]:
    """Within the block, any of `signals` calls `first` and then raises `Stopped`."""
    causes = list[int]()

    def stop(cause: int, _frame: Any) -> None:
        causes.append(cause)
        if len(causes) == 1:
            first()
        raise KeyboardInterrupt

    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, stop) for number in signals if is_main}
    try:
        yield
    except KeyboardInterrupt:  # Ray would replace a subclass that the handler raised
        if not causes:
            raise
        is_out_of_time = set(causes) == {OUT_OF_TIME}
        raise Stopped(is_out_of_time=is_out_of_time, has_advanced=has_advanced()) from None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
