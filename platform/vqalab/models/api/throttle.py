"""Deciding when a request may be sent to a server that is short of capacity."""

import asyncio
import random
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

_FIRST_DELAY, _LONGEST_DELAY = 1.0, 60.0
_POLL_SECONDS = 0.05


class ClosedError(Exception):
    """The throttle was closed before the request's turn came."""


def backoff(failures: int) -> float:
    """Return the seconds to wait, which double with each failure in a row and have some jitter."""
    return min(_FIRST_DELAY * 2 ** (failures - 1), _LONGEST_DELAY) * random.uniform(1, 1.25)


class Throttle:
    """Lets up to `most` requests run at once, and fewer while the server turns them away.

    Refused requests count against a rate limit too. So one refusal pauses all requests and halves
    their number, which then grows back slowly, as in TCP's congestion control.
    """

    def __init__(self, most: int) -> None:
        self._most, self._allowed, self._running = most, float(most), 0
        self._paused_at = self._resume_at = 0.0
        self.pauses = 0
        """How often it has paused since the last request that got through."""
        self.is_closed = False
        """Once this is set, no further request gets a turn."""

    @asynccontextmanager
    async def turn(self, delay: float = 0) -> AsyncIterator[float]:
        """Wait at least `delay` seconds and for a free place, and yield the time of the turn."""
        earliest = time.monotonic() + delay
        while not self.is_closed and not self._has_room(earliest):
            await asyncio.sleep(_POLL_SECONDS)
        if self.is_closed:
            raise ClosedError
        self._running += 1
        try:
            yield time.monotonic()
        finally:
            self._running -= 1

    def speed_up(self) -> None:
        """Note that a request got through."""
        self.pauses = 0
        self._allowed = min(self._allowed + 1 / self._allowed, self._most)

    def slow_down(self, sent_at: float, least_seconds: float) -> None:
        """Pause because a request was turned away. Those sent before the last pause add none."""
        now = time.monotonic()
        if sent_at >= self._paused_at:
            self.pauses += 1
            self._paused_at, self._allowed = now, max(self._allowed / 2, 1)
            least_seconds = max(least_seconds, backoff(self.pauses))
        self._resume_at = max(self._resume_at, now + least_seconds)

    def _has_room(self, earliest: float) -> bool:
        is_due = time.monotonic() >= max(earliest, self._resume_at)
        return is_due and self._running < int(self._allowed)
