"""From what `vqalab serve` was given to the application's arguments. This module needs no Ray."""

import os
import socket
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from vqalab.bundles.format import INDEX, Bundle
from vqalab.cluster.hardware import Node, places_on
from vqalab.errors import InputError
from vqalab.serving.guard import KEY_VARIABLE, is_loopback, key_digest
from vqalab.serving.settings import Capacity, Deployment, Launch, ModelSource
from vqalab.settings import absolute

_SHORTEST_KEY = 16


def launch_of(target: str | Path, host: str, exported: Callable[[ModelSource], Path]) -> Launch:
    """`target` is a bundle or a deployment file; `exported` gives a study's model as a bundle."""
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not is_loopback(host) and len(key) < _SHORTEST_KEY:
        raise InputError(
            f"--host {host} can be reached from other machines, so set {KEY_VARIABLE} to a secret "
            f"of at least {_SHORTEST_KEY} characters"
        )
    path = absolute(target)
    if path.is_dir() or path.name == INDEX:
        bundle = Bundle.open(path.parent if path.name == INDEX else target)
        capacity, bundles = Capacity(), {bundle.name: bundle}
    else:
        capacity = deployment = Deployment.read(target)
        bundles = {
            name: Bundle.open(source.bundle or exported(source))
            for name, source in deployment.models.items()
        }
    return Launch(
        bundles={name: str(bundle.folder) for name, bundle in bundles.items()},
        digests={name: bundle.digest for name, bundle in bundles.items()},
        key_sha256=key_digest(key) if key else None,
        **capacity.model_dump(exclude={"models"}),
    )


def fitted(launch: Launch, nodes: Sequence[Node], *, is_private: bool) -> Launch:
    """With `auto` decided. What can never fit is refused, because Serve would wait for it."""
    replicas, all_gpus = launch.replicas, sum(node.gpus for node in nodes)
    changes: dict[str, Any] = {}
    if (gpus := launch.gpus) is None:
        # Half of each one's share, which leaves room for its successor during an update.
        gpus = changes["gpus"] = int(50 * min(all_gpus / replicas.max, 1)) / 100
    if launch.cpus is None and is_private:  # nothing else runs here, so nothing need be reserved
        changes["threads"] = max(int(nodes[0].cpus) // replicas.max, 1)
    cpus = changes["cpus"] = launch.cpus or (None if is_private else 1)
    if places_on(nodes, cpus or 0, gpus) < replicas.min:
        raise InputError(
            f"{replicas.min} replica(s) with {cpus or 1} CPU(s) and {gpus:g} GPU(s) each do not "
            f"fit on {sum(node.cpus for node in nodes):g} CPU(s) and {all_gpus:g} GPU(s)"
        )
    return launch.model_copy(update=changes)


def require_free(host: str, port: int) -> None:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise InputError(f"cannot listen on {host}:{port}: {cause}; try another --port") from None


def serve_config(launch: Launch, host: str, port: int) -> dict[str, Any]:
    """For `serve deploy`, and for the `serveConfigV2` of KubeRay's RayService."""
    from vqalab.serving.application import IMPORT_PATH, NAME

    gpus = launch.gpus or 0  # nothing is known of the cluster
    arguments = launch.model_copy(
        update={"cpus": launch.cpus or 1, "gpus": gpus, "surge": gpus <= 0.5}
    )
    application = {"name": NAME, "route_prefix": "/", "import_path": IMPORT_PATH}
    return {
        "http_options": {"host": host, "port": port},
        "applications": [application | {"args": arguments.model_dump(exclude_none=True)}],
    }
