"""Every use of Ray's private API. Check each of them before allowing another release of Ray.

Most of them keep an embedded Ray off the network, for which Ray has no public switch. Ray is
imported inside each function, because it reads its environment variables when it is imported.
"""

import logging
import os
import runpy
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil

HEAD_RESOURCE = "node:__internal_head__"
"""The resource that only a cluster's head has."""


def prepare_start(*, loopback_only: bool) -> None:
    """Set again what Ray read at its import, which the user's program may have done earlier."""
    from ray._private import ray_constants

    ray_constants.ENABLE_RAY_CLUSTER = not loopback_only
    ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
    forget_token()


def forget_token() -> None:
    """Make Ray read its token again. It reads it once per process, but each Ray has another."""
    sys.modules["ray._raylet"].AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def workers_started_by(script: str) -> Iterator[None]:
    """Have a Ray that starts in this block run `script` in the place of its `setup_worker.py`."""
    from ray._private import ray_constants

    stock, ray_constants.SETUP_WORKER_FILENAME = ray_constants.SETUP_WORKER_FILENAME, script
    try:
        yield
    finally:
        ray_constants.SETUP_WORKER_FILENAME = stock


def become_worker() -> None:
    """Do what `setup_worker.py` does with `sys.argv`, but in this interpreter if that suffices."""
    from ray._private.runtime_env.context import Language, RuntimeEnvContext, update_envs
    from ray._private.workers.setup_worker import parser

    options, command = parser.parse_known_args()
    context = RuntimeEnvContext.deserialize(options.serialized_runtime_env_context or "{}")
    only_sets_variables = vars(context) == vars(RuntimeEnvContext(env_vars=context.env_vars))
    if not only_sets_variables or "PYTHONPATH" in context.env_vars or command[0].startswith("-"):
        context.exec_worker(command, Language.Value(options.language))
    update_envs(context.env_vars)
    sys.argv = command
    runpy.run_path(command[0], run_name="__main__")


def usable_cpus() -> float:
    """Return the number of CPUs within this container's quota."""
    from ray._private.utils import get_num_cpus

    return get_num_cpus()


def tensorboard_callback(folder: Path) -> Any:
    """Return Tune's callback, writing below `folder` instead of into each trial's own folder."""
    from ray.tune.logger import TBXLoggerCallback

    callback: Any = TBXLoggerCallback()
    writer = callback._summary_writer_cls
    callback._summary_writer_cls = lambda path, **_: writer(str(folder / Path(path).name))
    return callback


def trial_variables() -> dict[str, str]:
    """Return the environment variables that Tune gives a trial, and so the tasks that it starts."""
    from ray.tune.execution.class_cache import DEFAULT_ENV_VARS, ENV_VARS_TO_PROPAGATE

    passed_on = ENV_VARS_TO_PROPAGATE & os.environ.keys()
    return DEFAULT_ENV_VARS | {name: os.environ[name] for name in passed_on}


def job_client(address: str, first_reply_seconds: float, reply_seconds: float) -> Any:
    """Connect a `JobSubmissionClient` whose requests time out. Ray's would wait for ever."""
    from ray.job_submission import JobSubmissionClient

    class Client(JobSubmissionClient):
        seconds = first_reply_seconds

        def _do_request(self, *arguments: Any, **options: Any) -> Any:
            return super()._do_request(*arguments, timeout=self.seconds, **options)

    client = Client(address)
    client.seconds = reply_seconds
    for name in ("ray.dashboard.modules.dashboard_sdk", "ray._private.runtime_env.packaging"):
        logging.getLogger(name).setLevel(logging.WARNING)
    return client


def serve_http_options() -> Any:
    """Return the host and port of the running Serve."""
    from ray import serve

    return serve.context._get_global_client().http_config  # type: ignore[union-attr]


def keep_replica_on_loopback() -> None:
    """Stop Serve from opening this replica's gRPC port on every interface."""
    from ray.serve._private import replica

    add_port = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, _: add_port(server, "127.0.0.1:0")


def lean_trainer(*, with_torch: bool) -> Any:
    """Return a trainer class that starts no process for Ray Data, which our stages do not use.

    Without torch it is based on `TorchTrainer`'s own base, whose controller starts sooner.
    """
    from ray.train.v2._internal.callbacks import DatasetsCallback
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    base: Any = DataParallelTrainer
    if with_torch:
        from ray.train.torch import TorchTrainer as base

    class Trainer(base):
        def _create_default_callbacks(self) -> list[Any]:
            callbacks = super()._create_default_callbacks()
            return [c for c in callbacks if not isinstance(c, DatasetsCallback)]

    return Trainer


def torch_config(*, loopback_only: bool) -> Any:
    """Return a `TorchConfig` whose workers meet through a file if they must stay on loopback.

    Torch's usual meeting point, a TCP store, opens a port on every interface.
    """
    import ray
    from ray.train.torch import config

    class Backend(config._TorchBackend):
        def on_start(self, worker_group: Any, backend_config: Any) -> None:
            if not loopback_only:
                worker_group.execute(_use_rays_interface)
                return super().on_start(worker_group, backend_config)
            self._folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
            worker_group.execute(config._set_torch_distributed_env_vars)
            group = {
                "backend": "nccl" if worker_group.get_resources_per_worker().get("GPU") else "gloo",
                "world_size": len(worker_group),
                "init_method": (Path(self._folder.name) / "store").as_uri(),
                "timeout_s": backend_config.timeout_s,
            }
            start, join = worker_group.execute_single_async, config._setup_torch_process_group
            ray.get([start(n, join, world_rank=n, **group) for n in range(len(worker_group))])
            return None

    class Config(config.TorchConfig):
        backend_cls = Backend

    return Config()


def _use_rays_interface() -> None:
    """Gloo would go by the host's name, which Debian and Ubuntu resolve to loopback."""
    import ray

    for name, addresses in psutil.net_if_addrs().items():
        if any(address.address == ray.util.get_node_ip_address() for address in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
