"""Defines what Ray Jobs and SLURM have in common: a queue, and a job that was submitted to it."""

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

JobState = Literal["pending", "running", "finished", "failed", "stopped"]
_ACTIVE = ("pending", "running")


class JobQueue(ABC):
    """A scheduler that runs jobs. Its `str` says where it is, to complete a message."""

    poll_seconds = 1

    @abstractmethod
    def enqueue(self, job_id: str, study: Study, workspace: str) -> None:
        """Package the study, and hand it to the scheduler under this id."""

    @abstractmethod
    def states(self) -> dict[str, JobState]:
        """Return the state of each of vqalab's jobs by its id, with the oldest first."""

    @abstractmethod
    def read_log(self, job_id: str) -> str:
        """Return all that the job has printed so far."""

    @abstractmethod
    def stop(self, job_id: str) -> None:
        """Ask the job to stop, without waiting for it."""

    def submit(self, study: Study, workspace: str) -> "SubmittedJob":
        """Submit the study under a new id, which starts with the study's name."""
        job_id = f"{study.name}.{datetime.now(UTC):%m%d-%H%M%S}-{secrets.token_hex(2)}"
        self.enqueue(job_id, study, workspace)
        return SubmittedJob(self, job_id)

    def find(self, name: str | None, *, prefer_active: bool = False) -> "SubmittedJob":
        """Return the job with this id, or the newest of the study with this name.

        Without a name, this returns the newest job of all. With `prefer_active`, a job that is
        pending or running is chosen over a newer one that has ended.
        """
        states = self.states()
        ids = sorted(states, key=lambda job_id: prefer_active and states[job_id] in _ACTIVE)
        if matches := [job_id for job_id in ids if name in (None, job_id, _study_name(job_id))]:
            return SubmittedJob(self, matches[-1])
        if not ids:
            raise InputError(f"vqalab has submitted no job {self}")
        raise InputError(f"no job '{name}' {self}; {nearest_hint(name or '', ids[-10:])}")


@dataclass(frozen=True)
class SubmittedJob:
    """A study that was submitted to a cluster. `vqalab.submit` returns one.

    The job goes on when this object, or this process, is gone. A method raises `InputError` if
    the cluster cannot be reached.

    Attributes:
        id: The job's id, which `vqalab status`, `vqalab logs` and `vqalab stop` take.

    Example:
        >>> job = vqalab.submit("study.yaml", slurm=["--time=8:00:00"])
        >>> if job.wait()["state"] == "failed":
        ...     print(job.logs())
    """

    queue: JobQueue
    id: str

    def __repr__(self) -> str:
        return f"<job {self.id} {self.queue}>"

    def status(self) -> dict[str, Any]:
        """Report how far the job is.

        Returns:
            A dictionary with these keys. `job` is its id, and `study` the study's name. `state` is
            `pending`, `running`, `finished`, `failed` or `stopped`. `stages` is the last count of
            stages in its log, and `error` the message with which it failed; either may be None.

        Example:
            >>> job.status()["state"]
            'running'
        """
        return self.summarize(self.queue.states()[self.id])

    def summarize(self, state: JobState) -> dict[str, Any]:
        """Return what `status` does, for a caller that already knows the job's state."""
        log = self.logs()
        progress = [line for line in log.splitlines() if line.lower().startswith(LOG_PREFIX)]
        _, has_error, error = f"\n{log}".rpartition("\nerror: ")
        return {
            "job": self.id,
            "study": _study_name(self.id),
            "state": state,
            "stages": progress[-1][len(LOG_PREFIX) :] if progress else None,
            "error": error.strip() if has_error and state == "failed" else None,
        }

    def logs(self) -> str:
        """Return all that the job has printed so far. A finished job's log ends with its tables.

        Example:
            >>> print(job.logs())
        """
        return self.queue.read_log(self.id)

    def follow(self) -> Iterator[str]:
        """Yield each new piece of the log, until the job ends."""
        position = 0
        while True:
            # The state is read before the log, so that the log's last lines are not missed.
            has_ended, log = self._has_ended(), self.logs()
            yield log[position:]
            if has_ended:
                return
            position = len(log)
            time.sleep(self.queue.poll_seconds)

    def wait(self) -> dict[str, Any]:
        """Wait until the job has finished, failed or been stopped. A failure does not raise.

        Returns:
            Its final `status()`.

        Example:
            >>> job.wait()["state"]
            'finished'
        """
        while not self._has_ended():
            time.sleep(self.queue.poll_seconds)
        return self.status()

    def stop(self) -> dict[str, Any]:
        """Stop the job, and wait until its training has saved checkpoints and it has ended.

        Submitting the study again continues from those checkpoints.

        Returns:
            Its final `status()`.

        Example:
            >>> job.stop()["state"]
            'stopped'
        """
        if not self._has_ended():
            self.queue.stop(self.id)
        return self.wait()

    def wait_for_checks(self, seconds: float) -> None:
        """Wait up to `seconds` for the job to pass its first checks, and raise any that it fails.

        A job has passed them once its log counts stages.
        """
        deadline = time.monotonic() + seconds
        while not (status := self.status())["stages"]:
            if status["error"]:
                raise InputError(f"job {self.id}: {status['error']}")
            if status["state"] not in _ACTIVE or time.monotonic() >= deadline:
                return
            time.sleep(self.queue.poll_seconds)

    def _has_ended(self) -> bool:
        return self.queue.states()[self.id] not in _ACTIVE


def _study_name(job_id: str) -> str:
    return job_id.partition(".")[0]
