"""What one command has asked for, what it has computed, and what has failed."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping

from vqalab.store.cache import StageCache
from vqalab.store.pieces import Piece
from vqalab.store.stage import Stage, with_dependencies


class RunState:
    """Tracks the stages of one command. What earlier commands stored is looked up in `cache`."""

    def __init__(self, cache: StageCache) -> None:
        self.cache, self.started_at = cache, time.monotonic()
        self.requested: dict[str, Stage] = {}
        """Every stage that the command has needed so far, by key."""
        self.computed: set[str] = set()
        self.computed_pieces: set[str] = set()
        self.errors: dict[str, str] = {}
        """Why each stage that failed in this command did so, by key."""

    def request(self, stages: Iterable[Stage]) -> None:
        """Note that the command needs these stages, and all that they depend on."""
        self.requested |= with_dependencies(stages, stop_at=lambda s: s.key in self.requested)

    def record(self, key: str, error: str | None = None) -> None:
        """Note that a stage has just run, in this process or another."""
        stage = self.cache.pieces.get(key) or self.requested[key]
        self.cache.refresh(stage)
        if error is not None:
            self.errors[_whole(stage).key] = error
        elif isinstance(stage, Piece):
            self.computed_pieces.add(key)
        else:
            self.computed.add(key)

    def restore_errors(self, errors: Mapping[str, str]) -> None:
        """Take over an earlier command's failures, for the stages that are still missing."""
        for key in errors.keys() & self.requested.keys():
            if not self.cache.find(self.requested[key]):
                self.errors[key] = errors[key]

    def error(self, stage: Stage) -> str | None:
        """Return why the stage failed, in this command or for good in an earlier one."""
        return self.errors.get(_whole(stage).key) or self.cache.permanent_failure(stage)

    def first_failure(self, stages: Iterable[Stage]) -> Stage | None:
        """Return the first failed stage that keeps `stages` from being computed."""
        return next(filter(self.error, self.cache.missing(stages).values()), None)

    def is_ready(self, stage: Stage) -> bool:
        """Whether a missing stage can run now."""
        return not self.error(stage) and all(map(self.cache.result, stage.dependencies))

    def status(self, key: str) -> str | None:
        """Return `computed`, `cached`, `failed`, or None for a stage that has not run."""
        stage = self.requested[key]
        if self.error(stage):
            return "failed"
        if key in self.computed:
            return "computed"
        return "cached" if self.cache.find(stage) else None

    def counts(self) -> dict[str, int]:
        """Return how many of the requested stages were computed, were cached, and failed."""
        statuses = Counter(map(self.status, self.requested))
        return {status: statuses[status] for status in ("computed", "cached", "failed")}


def _whole(stage: Stage) -> Stage:
    """A piece fails together with its stage, which is all that the plan knows of."""
    return stage.whole if isinstance(stage, Piece) else stage
