"""Starting a private Ray on this machine, or joining a cluster.

Ray reads some settings when it is imported, so this module imports it only after setting them.
"""

import logging
import os
import secrets
import socket
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vqalab.cluster import ray_internals
from vqalab.cluster.fork_server import forked_workers
from vqalab.cluster.hardware import local_node
from vqalab.errors import InputError

# Unix sockets' paths are limited to about 105 bytes, and Ray adds some 70 to this.
_LONGEST_TEMPORARY_ROOT = 16
_CONNECT_SECONDS = 5
_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
TOKEN_ADVICE = (
    "the cluster's token is missing or wrong; put it in ~/.ray/auth_token or RAY_AUTH_TOKEN"
)
_ON_LOOPBACK = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # means loopback, on Linux too
    "GLOO_SOCKET_IFNAME": _LOOPBACK,
    "NCCL_SOCKET_IFNAME": _LOOPBACK,
}
_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
HIDE_UNASSIGNED_GPUS = {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1"}
"""Without this, a worker that was given no GPU sees all, and torch may open a context on one."""
_WORKER_ENVIRONMENT = {
    # At the default of two seconds, every launch of Ray Train idles that long several times.
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    **HIDE_UNASSIGNED_GPUS,
}
_START_SECONDS = 180
# Ray gives each of its processes 30 to 60 seconds to start, which is too few on a busy machine.
_PATIENT_START = {
    "RAY_raylet_start_wait_time_s": str(_START_SECONDS),
    "RAY_agent_register_timeout_ms": str(_START_SECONDS * 1000),
    "RAY_worker_register_timeout_seconds": str(_START_SECONDS),
    "RAY_DASHBOARD_STARTUP_TIMEOUT_S": str(_START_SECONDS),
    "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT": str(_START_SECONDS),
}


def require_supported_system() -> None:
    """Refuse Windows, where neither our signals nor our way of keeping Ray on loopback exist."""
    if sys.platform == "win32":
        raise InputError("training and serving need Linux or macOS; on Windows, use WSL 2")


def hub_token() -> dict[str, str]:
    """Return the variable with which other nodes can download this user's gated models."""
    return {"HF_TOKEN": token} if (token := os.environ.get("HF_TOKEN")) else {}


def is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


@contextmanager
def connected(address: str | None = None) -> Iterator[None]:
    """Use the Ray that this process already has, else the one at `address`, else a new one."""
    require_supported_system()
    if is_connected():
        yield
        return
    with _joined(address) if address else embedded():
        yield


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    """Set these environment variables until the block ends."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def _joined(address: str) -> Iterator[None]:
    if address != "auto":
        host, _, port = address.rpartition(":")
        if not port.isdecimal() or "/" in host:
            raise InputError(f"--address {address}: expected 'auto' or the head's HOST:PORT")
        try:  # Ray itself would keep trying for minutes
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
        except (OSError, OverflowError) as error:
            raise InputError(f"--address {address}: cannot connect: {error}") from None
    import ray

    workers = _WORKER_ENVIRONMENT | hub_token()
    try:
        ray.init(address=address, runtime_env={"env_vars": workers}, **_QUIET)
    except ray.exceptions.AuthenticationError:
        raise InputError(f"--address {address}: {TOKEN_ADVICE}") from None
    except ConnectionError as error:
        raise InputError(f"--address {address}: {error}") from None
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def private_folder() -> Iterator[Path]:
    """Yield a folder for Ray's temporary files, with a path that is short enough for sockets."""
    root = tempfile.gettempdir()
    root = root if len(root) <= _LONGEST_TEMPORARY_ROOT else "/tmp"
    with tempfile.TemporaryDirectory("", "vqalab-", root, ignore_cleanup_errors=True) as name:
        yield Path(name)


@contextmanager
def embedded(token: Path | None = None) -> Iterator[None]:
    """Start a Ray that listens on loopback, demands a token and contacts nobody.

    Given a file for its `token`, it lets other nodes join that can read it.
    """
    with private_folder() as private:
        loopback_only, token = token is None, token or private / "token"
        token.touch(mode=0o600)
        token.write_text(secrets.token_hex(32))
        # Without this file in its home, the head asks cloud metadata addresses where it runs.
        (private / "ray_bootstrap_config.yaml").write_text("{}")
        settings = {
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled",
            "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` would upload the current folder
            "RAY_TMPDIR": str(private),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN_PATH": str(token),
        }
        settings |= {name: os.environ.get(name, value) for name, value in _PATIENT_START.items()}
        with (
            environment(settings | (_ON_LOOPBACK if loopback_only else {})),
            forked_workers(private) as variables,
            environment(variables),
        ):
            import ray

            try:
                _start(private, loopback_only=loopback_only)
                yield
            finally:
                ray.shutdown()
                ray_internals.forget_token()


@contextmanager
def _explain_failed_start() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Ray raises a bare `Exception` when it times out.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise OSError(
            f"Ray did not start; the machine may be overloaded, or short of memory ({cause})"
        ) from None


def _start(private: Path, *, loopback_only: bool) -> None:
    import ray

    ray_internals.prepare_start(loopback_only=loopback_only)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    workers = _WORKER_ENVIRONMENT | {
        "HOME": str(Path.home()),
        "TMPDIR": tempfile.gettempdir(),
        # Ray Train frees a stopped run's workers through the dashboard; this names ours.
        "RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{port}",
    }
    node = local_node()
    # Ray also finds cards that nvidia-smi does not list. Torch may drive AMD's, but on a Mac Ray
    # would count Apple's, and under SLURM those of other jobs.
    may_have_other_gpus = sys.platform != "darwin" and "SLURM_JOB_ID" not in os.environ
    # The dashboard makes sockets in TMPDIR too.
    with environment({"HOME": str(private), "TMPDIR": str(private)}), _explain_failed_start():
        ray.init(
            address="local",
            num_cpus=int(min(node.cpus, ray_internals.usable_cpus())),
            num_gpus=int(node.gpus) or (None if may_have_other_gpus else 0),
            include_dashboard=True,
            dashboard_port=port,
            runtime_env={"env_vars": workers},
            **_QUIET,
        )
