"""The Tune trial of a cell, or of a search's trial at one rung."""

import threading
from collections import deque
from typing import Any, NamedTuple

import ray
from ray import tune

from vqalab.cluster.mailbox import DRIVER


class TrainingOrder(NamedTuple):
    """Tells a trial to train a stage whose inputs now exist."""

    number: int
    arguments: Any
    """A reference to the arguments of `tasks.submit`, which the mailbox thus need not unpickle."""


class CellTrial(tune.Trainable):
    """Trains its cell's stages, and reports each of their epochs and at last the cell's scores.

    It holds no CPU or GPU itself, so a device is held only while a stage computes on it.
    """

    def setup(self, config: dict[str, Any], mailbox: Any = None) -> None:
        self._mailbox = mailbox
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._read, self._results = 0, deque[dict[str, Any]]()
        return True

    def step(self) -> dict[str, Any]:
        while not self._results:
            for message in ray.get(self._mailbox.read.remote(self.trial_id, self._read)):
                self._read += 1
                if isinstance(message, TrainingOrder):
                    threading.Thread(target=_train, args=(message, self._mailbox)).start()
                else:
                    self._results.append(message)
        return self._results.popleft()


def _train(order: TrainingOrder, mailbox: Any) -> None:
    from vqalab.cluster import tasks  # A trial with nothing to train starts sooner without it.

    item, *arguments = ray.get(order.arguments)
    outcomes = tasks.outcomes_of(tasks.submit(item, *arguments), item)
    mailbox.send.remote(DRIVER, (order.number, outcomes))
