"""Going on after nodes are lost."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import filterfalse

from vqalab.cluster.hardware import Allocation, places_on
from vqalab.cluster.nodes import cluster_nodes, lost_nodes
from vqalab.cluster.progress import Progress
from vqalab.store.run_state import RunState

_MOST_ATTEMPTS = 5
_WATCH_SECONDS = 5


class Retries:
    """Decides after each wave what runs again, and sees that nothing does so for ever."""

    def __init__(self, state: RunState, progress: Progress) -> None:
        self._state, self._progress = state, progress
        self._lost = lost_nodes()
        self._attempts = Counter[tuple[str, float | None]]()
        """By the stage's key and the time of its checkpoint, so that progress starts afresh."""

    def review(self, finished: set[str], failed: set[str]) -> None:
        state, before, self._lost = self._state, self._lost, lost_nodes()
        times = state.cache.workspace.checkpoint_times() if failed else {}

        def is_hopeless(key: str) -> bool:
            self._attempts[attempt := (key, times.get(state.requested[key].checkpoint_key))] += 1
            return self._attempts[attempt] > _MOST_ATTEMPTS

        for key in finished:
            if not state.cache.find(state.requested[key]) and is_hopeless(key):
                state.record(key, "its workers finish it, but the driver does not see the result")
        if failed and self._lost - before:
            self._progress.say("A node was lost, so the stages that failed meanwhile run again.")
            for key in filterfalse(is_hopeless, failed):
                del state.errors[key]


@contextmanager
def watching_nodes(allocation: Allocation, progress: Progress) -> Iterator[None]:
    """Ray waits in silence for resources that have gone."""
    has_ended = threading.Event()

    def watch() -> None:
        did_fit = True
        while not has_ended.wait(_WATCH_SECONDS):
            fitting = places_on(cluster_nodes(), allocation.cpus, allocation.gpus)
            fits = fitting >= allocation.workers
            if did_fit and not fits:
                progress.say("Too few nodes are up to train; waiting for more to join.")
            did_fit = fits

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        has_ended.set()
        watcher.join(_WATCH_SECONDS)
