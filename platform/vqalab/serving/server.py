"""Deploying the application on the connected Ray."""

import logging

import ray
from ray import serve

from vqalab.cluster import ray_internals
from vqalab.cluster.nodes import cluster_nodes
from vqalab.errors import InputError
from vqalab.serving.application import NAME, build
from vqalab.serving.launching import fitted
from vqalab.serving.settings import Launch

_QUIET = {"log_level": "WARNING", "enable_access_log": False}


def deploy(launch: Launch, host: str, port: int, *, is_private: bool) -> str:
    """Start the models, or replace those that run. Returns their address once they answer."""
    launch = fitted(launch, cluster_nodes(), is_private=is_private)
    free = ray.available_resources()
    launch = launch.model_copy(
        update={
            "surge": free.get("CPU", 0) >= (launch.cpus or 0)
            and free.get("GPU", 0) >= (launch.gpus or 0)
        }
    )
    logging.getLogger("ray.serve").setLevel(logging.ERROR)
    try:
        serve.start(http_options={"host": host, "port": port}, logging_config=_QUIET)
        serve.run(build(launch.model_dump()), name=NAME)
    except (RuntimeError, ray.exceptions.RayError, serve.exceptions.RayServeException) as error:
        raise InputError(f"the models did not start: {str(error).strip()[-1500:]}") from None
    # A Serve that was running already keeps its own address.
    options = ray_internals.serve_http_options()
    return f"http://{f'[{options.host}]' if ':' in options.host else options.host}:{options.port}"
