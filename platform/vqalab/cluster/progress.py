"""Showing a run's progress on standard error."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice

from rich.console import Console, RenderableType
from rich.progress import BarColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bars
from rich.text import Text

from vqalab.study.plan import Plan

_SECONDS_BETWEEN_LINES = 15
_SECONDS_BETWEEN_STATUSES = 60
_RUNNING_SHOWN = 8
LOG_PREFIX = "stages: "


class Progress:
    """A bar for all stages and one for training; in a log file, a line now and then."""

    def __init__(self, plan: Plan, console: Console) -> None:
        self._plan, self._state, self._console = plan, plan.state, console
        self._bars = _BarsWithStatus(self, console)
        self._groups = {name: self._bars.add_task(name, text="") for name in ("stages", "training")}
        self._counts: dict[str, Counter[str]] = {}
        self._left, self._said = set[str](), set[str]()
        self._printed_at = -float("inf")
        self._statuses: Callable[[], dict[str, str]] = dict

    @contextmanager
    def reading_statuses(self, statuses: Callable[[], dict[str, str]]) -> Iterator[None]:
        """Within the block, show what `statuses()` says of the running stages, by their keys."""
        self._statuses = statuses
        try:
            yield
        finally:
            self._statuses = dict

    @contextmanager
    def shown(self) -> Iterator["Progress"]:
        has_ended = threading.Event()
        if not self._console.is_terminal and not self._console.quiet:
            threading.Thread(target=self._log_running, args=[has_ended], daemon=True).start()
        with self._bars, ExitStack() as ending:
            ending.callback(has_ended.set)
            yield self
            self._printed_at = -float("inf")
            self.update()

    def update(self) -> None:
        """Count afresh, as a search's new round needs."""
        state = self._state
        goals = (goal for cell in self._plan.runnable() for goal in cell.goals)
        self._left = set(state.cache.missing(goals))
        self._counts = {name: Counter() for name in self._groups}
        for key in state.requested:
            self._count(key, "left" if key in self._left else state.status(key), 1)
        self._show()

    def finished(self, key: str) -> None:
        if key not in self._left:
            return
        self._left.remove(key)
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

    def running(self) -> list[str]:
        """Return a line for each long stage that is running, with its latest status."""
        lines = []
        running = ((key, s) for key, s in self._statuses().items() if key in self._left)
        for key, status in islice(running, _RUNNING_SHOWN):
            piece = self._state.cache.pieces.get(key)
            stage = piece or self._state.requested[key]
            seed = "" if stage.seed is None else f", seed {stage.seed}"
            label = f", {piece.label}" if piece else ""
            lines.append(f"  {stage.title}{seed}{label}: {status}")
        return lines

    def say(self, line: str, *, once: bool = False) -> None:
        if not (once and line in self._said):
            self._console.print(Text(line), soft_wrap=True)
        self._said.add(line)

    def _log_running(self, has_ended: threading.Event) -> None:
        """A log would otherwise be silent for as long as a training takes."""
        while not has_ended.wait(_SECONDS_BETWEEN_STATUSES):
            for line in self.running():
                self.say(line)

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
                text=_describe(counts),
            )
        due = time.monotonic() - self._printed_at > _SECONDS_BETWEEN_LINES
        if due and not self._console.is_terminal:
            self._console.print(LOG_PREFIX + _describe(self._counts["stages"]), highlight=False)
            self._printed_at = time.monotonic()


class _BarsWithStatus(Bars):
    def __init__(self, progress: Progress, console: Console) -> None:
        self._running = progress.running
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
            yield from (Text(line, "dim") for line in self._running())


def _describe(counts: Counter[str]) -> str:
    failed = f", {counts['failed']} failed" if counts["failed"] else ""
    return f"{counts['computed']} done, {counts['cached']} cached, {counts['left']} left{failed}"
