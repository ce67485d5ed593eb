"""What Ray Jobs and SLURM have in common."""

import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from vqalab.cluster.progress import LOG_PREFIX
from vqalab.errors import InputError, nearest_hint
from vqalab.study.study import Study

State = Literal["pending", "running", "finished", "failed", "stopped"]
_ACTIVE = ("pending", "running")


class Queue(ABC):
    poll_seconds = 1

    @abstractmethod
    def submit(self, id: str, study: Study, workspace: str) -> None: ...

    @abstractmethod
    def states(self) -> dict[str, State]:
        """Of vqalab's jobs by id, the oldest first."""

    @abstractmethod
    def log(self, id: str) -> str: ...

    @abstractmethod
    def stop(self, id: str) -> None: ...

    def start(self, study: Study, workspace: str) -> "SubmittedJob":
        id = f"{study.name}.{datetime.now(UTC):%m%d-%H%M%S}-{secrets.token_hex(2)}"
        self.submit(id, study, workspace)
        return SubmittedJob(self, id)

    def find(self, name: str | None, *, active_first: bool = False) -> "SubmittedJob":
        """By its id; or the newest, of a study or of all."""
        states = self.states()
        ids = sorted(states, key=lambda id: active_first and states[id] in _ACTIVE)
        if found := [id for id in ids if name in (None, id, study_of(id))]:
            return SubmittedJob(self, found[-1])
        if not ids:
            raise InputError(f"there is no job of vqalab's {self}")
        raise InputError(f"no job '{name}' {self}; {nearest_hint(name or '', ids[-10:])}")


@dataclass(frozen=True)
class SubmittedJob:
    queue: Queue
    id: str

    def __repr__(self) -> str:
        return f"<job {self.id} {self.queue}>"

    def status(self) -> dict[str, Any]:
        """Its state, and the last that its log says of its stages or of an error."""
        return self.described(self.queue.states()[self.id])

    def described(self, state: State) -> dict[str, Any]:
        log = self.logs()
        counts = [line for line in log.splitlines() if line.lower().startswith(LOG_PREFIX)]
        error = f"\n{log}".rpartition("\nerror: ")
        return {
            "job": self.id,
            "study": study_of(self.id),
            "state": state,
            "stages": counts[-1][len(LOG_PREFIX) :] if counts else None,
            "error": error[2].strip() if error[1] and state == "failed" else None,
        }

    def logs(self) -> str:
        return self.queue.log(self.id)

    def follow(self) -> Iterator[str]:
        """The log in pieces, until the job ends."""
        shown, is_over = 0, False
        while not is_over:
            is_over, log = self._is_over(), self.logs()
            yield log[shown:]
            shown = len(log)
            time.sleep(0 if is_over else self.queue.poll_seconds)

    def wait(self) -> dict[str, Any]:
        while not self._is_over():
            time.sleep(self.queue.poll_seconds)
        return self.status()

    def stop(self) -> dict[str, Any]:
        """Returns once its training has saved checkpoints and it has ended."""
        if not self._is_over():
            self.queue.stop(self.id)
        return self.wait()

    def await_checks(self, seconds: float) -> None:
        """Wait this long at most for it to pass its checks, and raise what it refused."""
        deadline = time.monotonic() + seconds
        while True:
            status = self.status()
            if status["error"] and not status["stages"]:
                raise InputError(f"job {self.id}: {status['error']}")
            is_waiting = status["state"] in _ACTIVE and not status["stages"]
            if not is_waiting or time.monotonic() >= deadline:
                return
            time.sleep(self.queue.poll_seconds)

    def _is_over(self) -> bool:
        return self.queue.states()[self.id] not in _ACTIVE


def study_of(id: str) -> str:
    return id.partition(".")[0]
