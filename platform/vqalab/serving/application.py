"""Defines the Serve application. Users' Serve configs name `build` as their import path."""

from typing import Any

from ray import serve

from vqalab.cluster import ray_internals
from vqalab.cluster.connection import HIDE_UNASSIGNED_GPUS
from vqalab.cluster.nodes import is_on_loopback
from vqalab.serving.settings import Launch

APP_NAME = "vqalab"
IMPORT_PATH = f"{__name__}:build"
# An old replica gets this long to finish its requests. UMAE on a CPU takes seconds for each.
_SHUTDOWN_SECONDS = 300
# Models run in their own threads, so Serve's two extra threads would only add hand-overs.
_ENVIRONMENT = {
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
    "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0",
    "HF_HUB_OFFLINE": "1",
    **HIDE_UNASSIGNED_GPUS,
}


@serve.ingress()
class Replica:
    """A process that holds all the models, so that they share backbones and image features."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        from vqalab.serving.service import Service

        self._launch = Launch(**arguments)
        self._service = Service(self._launch, serve.get_replica_context().replica_id.unique_id)
        if is_on_loopback():
            ray_internals.keep_replica_on_loopback()

    def check_health(self) -> None:
        """Make Serve replace this replica after a CUDA fault, which only a new process mends."""
        if self._service.fault:
            raise RuntimeError(f"the GPU has failed: {self._service.fault}")

    def __serve_build_asgi_app__(self) -> Any:
        from vqalab.serving.routes import create_app

        return create_app(self._service, self._launch.key_sha256)


def build(arguments: dict[str, Any]) -> Any:
    """Return the Serve application for `arguments`, which are the fields of a `Launch`."""
    launch = Launch(**arguments)
    replicas = launch.replicas
    scaling: dict[str, Any] = {"num_replicas": replicas.min}
    if replicas.max > replicas.min:
        limits = {"min_replicas": replicas.min, "max_replicas": replicas.max}
        # A replica that keeps up has a batch running and few questions waiting.
        load = {"target_ongoing_requests": max(launch.max_batch // 4, 1), "upscale_delay_s": 10}
        scaling = {"autoscaling_config": limits | load}
    deployment = serve.deployment(
        name="models",
        ray_actor_options={
            "num_cpus": launch.cpus or 0,
            "num_gpus": launch.gpus or 0,
            "runtime_env": {"env_vars": _ENVIRONMENT},
        },
        max_ongoing_requests=2 * launch.max_batch,
        max_queued_requests=launch.max_queue,
        # Where there is no room for a second copy, requests wait for the new one instead.
        max_surge_percent=100 if launch.surge else 0,
        graceful_shutdown_timeout_s=_SHUTDOWN_SECONDS,
        health_check_period_s=1,
        max_constructor_retry_count=2,
        logging_config={"enable_access_log": False},
        **scaling,
    )
    return deployment(Replica).bind(arguments)
