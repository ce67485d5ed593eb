"""The actor through which the driver, its trials and running stages reach each other.

Tune has no way to hand a running trial more work, and `ray.util.queue` would cost one process for
each trial. This module imports little, so that the actor starts quickly.
"""

import asyncio
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import ray

DRIVER = "driver"
"""The driver's address. A trial's address is its id."""


class Mailbox:
    def __init__(self) -> None:
        self._messages: dict[str, list[Any]] = defaultdict(list)
        self._arrivals: dict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._statuses: dict[str, str] = {}

    def send(self, address: str, *messages: Any) -> None:
        self._messages[address] += messages
        self._arrivals.pop(address, asyncio.Event()).set()

    async def read(self, address: str, start: int) -> list[Any]:
        """Wait for messages from number `start` on. They are kept, for a restarted trial."""
        while len(self._messages[address]) <= start:
            await self._arrivals[address].wait()
        return self._messages[address][start:]

    def close(self, address: str) -> None:
        self._messages.pop(address, None)

    def set_status(self, key: str, line: str) -> None:
        self._statuses[key] = line

    def statuses(self) -> dict[str, str]:
        """Return the latest status of each long stage, by key."""
        return self._statuses


def start_mailbox(resources: dict[str, float]) -> Any:
    return ray.remote(num_cpus=0, resources=resources)(Mailbox).remote()


@dataclass(frozen=True)
class MailboxListener:
    """Passes a stage's status to the driver, and its epochs to the trial that trains it."""

    mailbox: Any
    key: str
    trial_id: str | None = None
    network: str = ""
    """The name of the stage's curves in the trial, which may train several networks."""

    def on_status(self, line: str) -> None:
        self.mailbox.set_status.remote(self.key, line)

    def on_epoch(self, metrics: dict[str, Any]) -> None:
        if self.trial_id:
            result = {f"{self.network}/{name}": metrics[name] for name in ("loss", "score")}
            # Tune's trackers plot against `timesteps_total`.
            result |= dict.fromkeys(("epoch", "timesteps_total"), metrics["epoch"])
            self.mailbox.send.remote(self.trial_id, result)
