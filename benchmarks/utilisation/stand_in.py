"""A work item that takes a stated time and copies its result, instead of computing it."""

import shutil
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vqalab.store.pieces import Join, Piece
from vqalab.store.stage import Stage
from vqalab.store.work_item import WorkItem


@dataclass(frozen=True)
class StandIn(WorkItem):
    seconds: float
    results: Path
    """The workspace in which its stages have been computed."""

    def run(self, device: str = "cpu", *, publish: bool = True, listener: Any = None) -> None:
        time.sleep(self.seconds)
        if self.kind == "training" and listener:
            listener.on_epoch({"epoch": 1, "loss": 0.0, "score": 0.0})
        for target in self.targets:
            if target.whole:  # A piece may be empty, since its join copies the whole result.
                with self.workspace.temporary_output() as output:
                    target.publish(output, {"facts": {}, "seconds": self.seconds}, is_model=False)
            else:
                folder = Path("stages", self.name, target.key)
                shutil.copytree(self.results / folder, self.workspace.root.local / folder)


@dataclass(frozen=True)
class StandIns:
    """Takes the place of the class `WorkItem` in the dispatcher."""

    results: Path
    seconds: Mapping[str, float]
    """Each stage's stated time, by key."""

    def of(self, *stages: Stage, **options: Any) -> StandIn:
        item, seconds = WorkItem.of(*stages, **options), sum(map(self._seconds, stages))
        return StandIn(**vars(item), seconds=seconds, results=self.results)

    def _seconds(self, stage: Stage) -> float:
        if isinstance(stage, Piece):
            return self.seconds[stage.whole.key] / int(stage.label.partition("/")[2])
        return 0 if isinstance(stage, Join) else self.seconds[stage.key]
