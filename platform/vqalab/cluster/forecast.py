"""Estimating when a run will end, from how long its stages have taken so far."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from statistics import fmean

from vqalab.store.stage import Stage

_COUNT = re.compile(r"(\d[\d,]*(?:\.\d+)?)/([1-9][\d,]*)$")


class Forecast:
    """Takes a stage to last as long as those most like it, and the run to keep its pace."""

    def __init__(self, started_at: float) -> None:
        self._started_at = started_at
        self._finished: list[tuple[Stage, float]] = []
        self._first_seen: dict[str, tuple[float, float]] = {}
        """The time and the share done at each stage's first status. It may have been resumed."""

    def record(self, stage: Stage, seconds: float) -> None:
        """Note how long a finished stage took."""
        self._finished.append((stage, seconds))

    def seconds_left(
        self, left: Collection[Stage], statuses: Mapping[str, str], now: float
    ) -> float | None:
        """Return the time that the stages `left` will take, or None if it is too early to say.

        `statuses` has the running stages' latest lines, such as "epoch 2.50/20", by their keys.
        """
        timed, shares = list(self._finished), {}
        worked = sum(seconds for _, seconds in timed)
        for stage in left:
            if count := _COUNT.search(statuses.get(stage.key, "")):
                done, total = (float(number.replace(",", "")) for number in count.groups())
                shares[stage.key] = share = min(done / total, 1)
                since, first_share = self._first_seen.setdefault(stage.key, (now, share))
                if share > first_share:
                    timed.append((stage, (now - since) / (share - first_share)))
                    worked += now - since
        times = defaultdict(list)
        for stage, seconds in timed:
            for group in _groups(stage):
                times[group].append(seconds)
        means, needs = {group: fmean(seconds) for group, seconds in times.items()}, [0.0]
        for stage in left:
            known = next((means[group] for group in _groups(stage) if group in means), None)
            if known is None and stage.kind == "training":
                return None
            needs.append((known or 0) * (1 - shares.get(stage.key, 0)))
        if not worked:
            return None
        stages_at_once = worked / (now - self._started_at)
        return max(sum(needs) / stages_at_once, *needs)


def _groups(stage: Stage) -> tuple[tuple[str, ...], ...]:
    """Return the groups that a stage is in, from the one that is most like it."""
    return (stage.key,), (stage.kind, stage.cost_class), (stage.kind, stage.title), (stage.kind,)
