"""Deploys the application on the Ray that this process is connected to."""

import logging

import ray
from ray import serve

from vqalab.cluster import ray_internals
from vqalab.cluster.nodes import cluster_nodes
from vqalab.errors import InputError
from vqalab.serving.application import APP_NAME, build
from vqalab.serving.launching import fit_to_nodes
from vqalab.serving.settings import Launch

_QUIET = {"log_level": "WARNING", "enable_access_log": False}


def deploy(launch: Launch, host: str, port: int, *, is_private: bool) -> str:
    """Start the models, or replace those that are running, and return their URL once they answer.

    `is_private` says that this Ray was started for the server alone.
    """
    launch = fit_to_nodes(launch, cluster_nodes(), is_private=is_private)
    free, cpus, gpus = ray.available_resources(), launch.cpus or 0, launch.gpus or 0
    has_room = free.get("CPU", 0) >= cpus and free.get("GPU", 0) >= gpus
    logging.getLogger("ray.serve").setLevel(logging.ERROR)
    try:
        serve.start(http_options={"host": host, "port": port}, logging_config=_QUIET)
        serve.run(build(launch.model_dump() | {"surge": has_room}), name=APP_NAME)
    except (RuntimeError, ray.exceptions.RayError, serve.exceptions.RayServeException) as error:
        raise InputError(f"the models did not start: {str(error).strip()[-1500:]}") from None
    # A Serve that was running already keeps the address that it had.
    options = ray_internals.serve_http_options()
    host = f"[{options.host}]" if ":" in options.host else options.host
    return f"http://{host}:{options.port}"
