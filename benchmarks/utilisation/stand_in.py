"""A work item that takes a stated time and copies its result, instead of computing it."""

import shutil
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock

from vqalab.store.work_item import WorkItem

_TURN_SECONDS = 0.5


def stand_in_class(results: Path, seconds: Mapping[str, float]) -> type[WorkItem]:
    """Return a `WorkItem` that finds its result in the workspace `results`."""

    class StandIn(WorkItem):
        def run(self, device: str = "cpu", *, publish: bool = True, listener: Any = None) -> None:
            total = sum(seconds[target.key] for target in self.targets)
            if self.kind == "light":
                time.sleep(total)
            else:
                _use_gpu(total, results)
            if self.kind == "training" and listener:
                listener.epoch({"epoch": 1, "loss": 0.0, "score": 0.0})
            for target in self.targets:
                folder = Path("stages", self.name, target.key)
                shutil.copytree(results / folder, self.workspace.root.local / folder)

    return StandIn


def _use_gpu(seconds: float, locks: Path) -> None:
    """Stages that share a GPU take turns on it, so that sharing gains only their idle time."""
    import ray

    (gpu,) = ray.get_gpu_ids()
    lock = FileLock(locks / f"gpu-{gpu}.lock")
    while seconds > 0:
        with lock.acquire(poll_interval=0.002):
            started = time.monotonic()
            time.sleep(min(seconds, _TURN_SECONDS))
            seconds -= time.monotonic() - started
        time.sleep(0.004 if seconds > 0 else 0)  # gives a waiting neighbour its turn
