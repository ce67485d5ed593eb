"""Showing a run's progress on standard error."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from itertools import count

from rich.console import Console, RenderableType
from rich.progress import BarColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bars
from rich.text import Text

from vqalab.cluster.forecast import Forecast
from vqalab.cluster.graph import StageGraph
from vqalab.cluster.run_status import write_status
from vqalab.errors import named
from vqalab.report.table import duration
from vqalab.store.pieces import Piece
from vqalab.store.stage import Stage
from vqalab.study.plan import Plan, Work
from vqalab.study.same_subset import SameSubset

_SECONDS_BETWEEN_LINES = 15
_SECONDS_BETWEEN_STATUSES = 60
_SECONDS_BETWEEN_LOOKS, _LOOKS_PER_FORECAST = 1, 5
_RUNNING_SHOWN = 8
LOG_PREFIX = "stages: "


class Progress:
    """A bar for all stages and one for training; in a log file, a line now and then."""

    def __init__(self, plan: Plan, console: Console) -> None:
        self._plan, self._state, self._console = plan, plan.state, console
        self._bars = _BarsWithStatus(self, console)
        self._groups = {name: self._bars.add_task(name, text="") for name in ("stages", "training")}
        self._counts: dict[str, Counter[str]] = {}
        self._left: dict[str, Stage] = {}
        self._said = set[str]()
        self._printed_at = -float("inf")
        self._forecast = Forecast(time.monotonic())
        self._end = ""
        self.running: list[str] = []
        """A line for each stage that is running, with its latest status."""

    @contextmanager
    def following(
        self, graph: StageGraph, statuses: Callable[[], dict[str, str]]
    ) -> Iterator[None]:
        """Within the block, show the graph's running stages, and what `statuses()` says of each."""
        has_ended = threading.Event()
        thread = threading.Thread(
            target=self._follow, args=[graph, statuses, has_ended], daemon=True
        )
        thread.start()
        try:
            yield
        finally:
            has_ended.set()
            thread.join(timeout=10)
            self.running, self._end = [], ""

    @contextmanager
    def shown(self) -> Iterator["Progress"]:
        with self._bars:
            yield self
            self._printed_at = -float("inf")
            self.update()

    def update(self) -> None:
        """Count afresh, as a search's new round needs."""
        state = self._state
        goals = (goal for cell in self._plan.runnable() for goal in cell.goals)
        self._left = state.cache.missing(goals)
        self._counts = {name: Counter() for name in self._groups}
        for key in state.requested:
            self._count(key, "left" if key in self._left else state.status(key), 1)
        self._show()

    def finished(self, key: str) -> None:
        if key not in self._left:
            return
        if artefact := self._state.cache.result(ran := self._left.pop(key)):
            self._forecast.record(ran, artefact.manifest["seconds"])
        if piece := self._state.cache.pieces.get(key):  # The bars count only whole stages.
            if self._state.error(piece):
                self.finished(piece.whole.key)
            return
        self._count(key, "left", -1)
        self._count(key, self._state.status(key), 1)
        stage = self._state.requested[key]
        if error := self._state.error(stage):
            self._console.print(Text(f"{stage.title} failed: {error}", "red"), soft_wrap=True)
        self._show()

    def say(self, line: str, *, once: bool = False) -> None:
        if not (once and line in self._said):
            self._console.print(Text(line), soft_wrap=True)
        self._said.add(line)

    @property
    def _summary(self) -> str:
        return _describe(self._counts.get("stages", Counter())) + self._end

    def _follow(
        self, graph: StageGraph, statuses: Callable[[], dict[str, str]], has_ended: threading.Event
    ) -> None:
        """Keep the running stages and the expected end up to date. It copies what may change."""
        logged_at = time.monotonic()
        for look in count():
            if has_ended.wait(_SECONDS_BETWEEN_LOOKS):
                return
            latest = statuses()
            running = [stage for stage in [*graph.running.values()] if stage.kind != "light"]
            self.running = [
                _describe_running(stage, [*graph.users.get(stage.key, ())], latest.get(stage.key))
                for stage in running[:_RUNNING_SHOWN]
            ]
            if look % _LOOKS_PER_FORECAST == 0:
                self._end = self._describe_end(latest)
                self._bars.update(self._groups["stages"], text=self._summary)
                write_status(
                    self._plan.workspace, self._plan.study.name, self._summary, self.running
                )
            # A log would otherwise be silent for as long as a training takes.
            is_due = time.monotonic() - logged_at > _SECONDS_BETWEEN_STATUSES
            if is_due and not self._console.is_terminal:
                logged_at = time.monotonic()
                self.say("\n  ".join([LOG_PREFIX + self._summary, *self.running]))

    def _describe_end(self, statuses: dict[str, str]) -> str:
        seconds = self._forecast.seconds_left([*self._left.values()], statuses, time.monotonic())
        if seconds is None:
            return ""
        end = datetime.now().astimezone() + timedelta(seconds=seconds)
        when = f"{end:%H:%M}" if seconds < 12 * 3600 else f"{end:%d %b %H:%M}"
        amount = "at least" if self._plan.may_grow else "about"
        return f"; {amount} {duration(seconds)} more, until {when}"

    def _count(self, key: str, state: str | None, change: int) -> None:
        if state is not None:
            self._counts["stages"][state] += change
            if self._state.requested[key].kind == "training":
                self._counts["training"][state] += change

    def _show(self) -> None:
        for name, counts in self._counts.items():
            total = counts.total()
            self._bars.update(
                self._groups[name],
                total=total,
                completed=total - counts["left"],
                text=self._summary if name == "stages" else _describe(counts),
            )
        due = time.monotonic() - self._printed_at > _SECONDS_BETWEEN_LINES
        if due and not self._console.is_terminal:
            self._console.print(LOG_PREFIX + self._summary, highlight=False)
            self._printed_at = time.monotonic()


class _BarsWithStatus(Bars):
    def __init__(self, progress: Progress, console: Console) -> None:
        self._progress = progress
        super().__init__(
            TextColumn("{task.description}"),
            BarColumn(bar_width=20),
            TextColumn("{task.fields[text]}"),
            TimeElapsedColumn(),
            console=console,
            disable=not console.is_terminal,
            refresh_per_second=1,
            redirect_stdout=False,
        )

    def get_renderables(self) -> Iterable[RenderableType]:
        yield from super().get_renderables()
        if self.tasks:
            yield from (Text(f"  {line}", "dim") for line in self._progress.running)


def _describe_running(stage: Stage, users: list[Work], status: str | None) -> str:
    """Return a line such as "vcc of GVQA, seed 0: epoch 2.50/20"."""
    rows = dict.fromkeys(work.model.row.label for work in users if not isinstance(work, SameSubset))
    parts = [f"{stage.title} of {named([*rows], 1)}" if rows else stage.title]
    if stage.seed is not None:
        parts.append(f"seed {stage.seed}")
    if isinstance(stage, Piece):
        parts.append(stage.label)
    return ", ".join(parts) + (f": {status}" if status else "")


def _describe(counts: Counter[str]) -> str:
    failed = f", {counts['failed']} failed" if counts["failed"] else ""
    return f"{counts['computed']} done, {counts['cached']} cached, {counts['left']} left{failed}"
