"""Runs jobs on a Ray cluster, through its dashboard."""

import os
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import requests
from ray.exceptions import AuthenticationError

from vqalab.cluster.connection import TOKEN_ADVICE, environment, hub_token
from vqalab.cluster.jobs.job_package import write_job_package
from vqalab.cluster.jobs.queue import JobQueue, JobState
from vqalab.cluster.ray_internals import job_client
from vqalab.cluster.stopping import GRACE_SECONDS
from vqalab.errors import InputError
from vqalab.study.study import Study

_DEFAULT_ADDRESS = "http://127.0.0.1:8265"
_FIRST_REPLY_SECONDS, _REPLY_SECONDS = 5, 60
_STATES: dict[str, JobState] = {
    "PENDING": "pending", "RUNNING": "running", "SUCCEEDED": "finished", "FAILED": "failed",
    "STOPPED": "stopped",
}  # fmt: skip


class RayQueue(JobQueue):
    """The jobs of the Ray cluster whose dashboard is at `address`. Its head runs `python`."""

    def __init__(self, address: str | None, python: str) -> None:
        address = address or os.environ.get("RAY_API_SERVER_ADDRESS") or _DEFAULT_ADDRESS
        self._address = address if "://" in address else f"http://{address}"
        self._python = python
        if address == "auto" or not self._address.startswith(("http://", "https://")):
            raise InputError(f"--address {address}: expected a dashboard, like {_DEFAULT_ADDRESS}")
        # Ray would let its variables override the address that it is given.
        variables = dict.fromkeys(("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"), self._address)
        with self._explain_errors(), environment(variables):
            # Where nothing listens, Ray's client would complain of a missing token.
            requests.head(self._address, timeout=_FIRST_REPLY_SECONDS)
            self._client = job_client(self._address, _FIRST_REPLY_SECONDS, _REPLY_SECONDS)

    def __str__(self) -> str:
        return f"at {self._address}"

    def enqueue(self, job_id: str, study: Study, workspace: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            write_job_package(study, workspace, Path(folder))
            # Ray must wait for the checkpoints to be saved before it kills a job that is stopping.
            variables = {"RAY_JOB_STOP_WAIT_TIME_S": str(GRACE_SECONDS + 10)} | hub_token()
            with self._explain_errors():
                self._client.submit_job(
                    entrypoint=f"exec {shlex.quote(self._python)} -m vqalab job",
                    submission_id=job_id,
                    runtime_env={"working_dir": folder, "env_vars": variables},
                    metadata={"vqalab": study.name},
                )

    def states(self) -> dict[str, JobState]:
        with self._explain_errors():
            jobs = [job for job in self._client.list_jobs() if "vqalab" in (job.metadata or {})]
        jobs.sort(key=lambda job: job.start_time or 0)
        return {job.submission_id: _STATES[job.status] for job in jobs if job.submission_id}

    def read_log(self, job_id: str) -> str:
        with self._explain_errors():
            job = self._client.get_job_info(job_id)
            log = self._client.get_job_logs(job_id) if job.status != "PENDING" else ""
        # With the exit codes 1 and 2, vqalab has printed the error itself.
        if job.status != "FAILED" or job.driver_exit_code in (1, 2):
            return log
        cause = (job.message or "").partition(", last available logs")[0]
        if job.driver_exit_code == 127:
            cause = "the head has no such command; name the Python that runs Ray with --python"
        return f"{log}\nerror: {cause}\n"

    def stop(self, job_id: str) -> None:
        with self._explain_errors():
            self._client.stop_job(job_id)

    @contextmanager
    def _explain_errors(self) -> Iterator[None]:
        """Turn the errors of Ray's client into an `InputError` that says what to do."""
        try:
            yield
        except AuthenticationError:
            raise InputError(f"{self._address}: {TOKEN_ADVICE}") from None
        except (ConnectionError, requests.RequestException, KeyError):
            raise InputError(
                f"no Ray dashboard answers at {self._address}. It is usually on port 8265 of the "
                "head's loopback, which `ray dashboard cluster.yaml` or `ssh -L` brings here"
            ) from None
        except RuntimeError as error:
            raise InputError(f"{self._address}: {str(error).strip().splitlines()[-1]}") from None
