"""Which missing stages can run now, and which cells wait for each."""

from collections import defaultdict

from vqalab.store.stage import Stage
from vqalab.study.plan import Plan, Work, seed_of


class StageGraph:
    """The missing stages of some work. A stage is ready as soon as its own dependencies exist."""

    def __init__(self, plan: Plan) -> None:
        self._cache = plan.cache
        self._by_seed = plan.study.schema.resources.max_hours is not None
        """If time may run out, a seed's stages go before the next one's."""
        self.running: dict[str, Stage] = {}
        self.pending: dict[Work, set[str]] = {}
        """The keys of the stages that each cell or trial still waits for."""
        self.users: dict[str, dict[Work, None]] = {}
        """The cells and trials that wait for each stage, in the order in which they were added."""
        self._ready: dict[str, Stage] = {}
        self._lacks: dict[str, set[str]] = {}
        """The keys of each stage's dependencies that are still missing."""
        self._dependants: dict[str, list[Stage]] = defaultdict(list)
        self._work_after: dict[str, int] = defaultdict(int)

    def add(self, work: Work) -> None:
        """Add the stages that `work` lacks. It may be added again when its goals have grown."""
        missing = self._cache.missing(work.goals)
        self.pending.setdefault(work, set()).update(missing)
        for key, stage in missing.items():
            if key not in self.users:
                self._lacks[key] = {d.key for d in stage.dependencies if d.key in missing}
                for dependency in self._lacks[key]:
                    self._dependants[dependency].append(stage)
                if not self._lacks[key]:
                    self._ready[key] = stage
            self.users.setdefault(key, {})[work] = None
        for key, stage in reversed(missing.items()):  # Dependants come first.
            for dependency in self._lacks[key]:
                longest = max(self._work_after[dependency], self.priority(stage))
                self._work_after[dependency] = longest

    def ready(self) -> list[Stage]:
        """Return the stages that can start, beginning with those that head the longest chains."""
        wanted = (stage for key, stage in self._ready.items() if self.users[key])
        stages = sorted(wanted, key=self.priority, reverse=True)
        if self._by_seed:
            stages.sort(key=lambda stage: min(map(seed_of, self.users[stage.key])))
        return stages

    def start(self, stage: Stage) -> None:
        self.running[stage.key] = self._ready.pop(stage.key)

    def put_back(self, stage: Stage) -> None:
        """Offer a started stage again."""
        self._ready[stage.key] = self.running.pop(stage.key)

    def finish(self, key: str, *, failed: bool) -> list[Work]:
        """Take a started stage out. Return the work that now waits for nothing, or has failed."""
        del self.running[key]
        ended = []
        for work in self.users.pop(key):
            self.pending[work].remove(key)
            if failed or not self.pending[work]:
                ended.append(work)
                for other in self.pending.pop(work):
                    del self.users[other][work]
        if not failed:
            for stage in self._dependants.pop(key, ()):
                self._lacks[stage.key].remove(key)
                if not self._lacks[stage.key]:
                    self._ready[stage.key] = stage
        return ended

    def priority(self, stage: Stage) -> int:
        """Guess the length of the longest chain of stages that `stage` heads."""
        return _guessed_cost(stage) + self._work_after[stage.key]


def _guessed_cost(stage: Stage) -> int:
    """Guess how long a stage takes, relative to others. It only decides which starts first."""
    if stage.kind != "training":
        return 1 if stage.kind == "network" else 0
    reads_images = any(dependency.shared for dependency in stage.dependencies)
    return 20 if reads_images else 5
