"""Turns what `vqalab serve` was given into a `Launch`. Importing this module imports no Ray."""

import errno
import math
import os
import socket
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from vqalab.bundles.format import Bundle
from vqalab.cluster.hardware import Node, places_on
from vqalab.errors import InputError
from vqalab.hosts import is_loopback
from vqalab.serving.guard import KEY_VARIABLE, key_digest
from vqalab.serving.settings import Capacity, Deployment, Launch, ModelSource
from vqalab.settings import absolute
from vqalab.store.bundle_index import INDEX

_MIN_KEY_LENGTH = 16


def read_launch(
    target: str | Path, host: str, export: Callable[[ModelSource], Path], trust_code: bool = False
) -> Launch:
    """Return the launch that serves `target`, which is a bundle or a deployment file.

    `export` is called for each model that the file takes from a study, and returns its bundle.
    Such a bundle's code is trusted, since reading its study has run that code already.
    """
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not is_loopback(host) and len(key) < _MIN_KEY_LENGTH:
        raise InputError(
            f"--host {host} can be reached from other machines, so set {KEY_VARIABLE} to a secret "
            f"of at least {_MIN_KEY_LENGTH} characters"
        )
    path, from_studies = absolute(target), set()
    if not path.exists():
        raise InputError(f"{target}: there is no such bundle or deployment file")
    if path.is_dir() or path.name == INDEX:
        bundle = Bundle.open(path.parent if path.name == INDEX else target)
        capacity, bundles = Capacity(), {bundle.name: bundle}
    else:
        capacity = deployment = Deployment.read(target)
        sources = deployment.models.items()
        bundles = {
            name: _open(source, export, f"{target}: models.{name}") for name, source in sources
        }
        from_studies = {name for name, source in sources if source.study}
    for name, bundle in bundles.items():
        bundle.index.require_trust(trust_code or name in from_studies)
    return Launch(
        trusted=[name for name, b in bundles.items() if any("code" in m for m in b.members)]
        or None,
        bundles={name: str(bundle.folder) for name, bundle in bundles.items()},
        digests={name: bundle.digest for name, bundle in bundles.items()},
        key_sha256=key_digest(key) if key else None,
        **capacity.model_dump(exclude={"models"}),
    )


def _open(source: ModelSource, export: Callable[[ModelSource], Path], place: str) -> Bundle:
    try:
        return Bundle.open(source.bundle or export(source))
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def fit_to_nodes(launch: Launch, nodes: Sequence[Node], *, is_private: bool) -> Launch:
    """Return `launch` with its `auto` resources decided for these nodes.

    Resources that can never fit are refused, because Serve would wait for them forever.
    `is_private` says that this Ray was started for the server alone, so it need reserve no CPUs.
    """
    replicas, cpus, gpus, threads = launch.replicas, launch.cpus, launch.gpus, launch.threads
    total = Node.total(nodes)
    if gpus is None:
        gpus = _gpu_share(replicas.max, total.gpus)
    if cpus is None and is_private:
        threads = max(int(nodes[0].cpus) // replicas.max, 1)
    elif cpus is None:
        cpus = 1
    if places_on(nodes, cpus or 0, gpus) < replicas.min:
        raise InputError(
            f"the replicas do not fit (replicas: {replicas.min}, each with cpus: {cpus or 1} and "
            f"gpus: {gpus:g}; all machines together have cpus: {total.cpus:g} and gpus: "
            f"{total.gpus:g}); lower one of these in the deployment file"
        )
    return launch.model_copy(update={"cpus": cpus, "gpus": gpus, "threads": threads})


def _gpu_share(replicas: int, cards: float) -> float:
    """Return the part of a card that each replica reserves."""
    if not cards:
        return 0
    places_per_card = math.ceil(replicas / cards)
    # Places to spare let a successor start during an update. But Ray fills one card before it
    # takes the next, so among several replicas and cards they would leave cards idle.
    if min(replicas, cards) <= 1:
        places_per_card *= 2
    return max(100 // places_per_card, 1) / 100


def require_free_port(host: str, port: int) -> None:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        cause = "this machine has no such address; try another --host"
        if error.errno in (errno.EADDRINUSE, errno.EACCES):
            cause = f"{os.strerror(error.errno)}; try another --port"
        raise InputError(f"cannot listen on {host}:{port}: {cause}") from None


def serve_config(launch: Launch, host: str, port: int) -> dict[str, Any]:
    """Return a config for `serve deploy`, or for the `serveConfigV2` of KubeRay's RayService."""
    from vqalab.serving.application import APP_NAME, IMPORT_PATH

    gpus = launch.gpus or 0  # Nothing is known about the cluster, so `auto` means none.
    resources = {"cpus": launch.cpus or 1, "gpus": gpus, "surge": gpus <= 0.5}
    arguments = launch.model_copy(update=resources).model_dump(exclude_none=True)
    app = {"name": APP_NAME, "route_prefix": "/", "import_path": IMPORT_PATH, "args": arguments}
    return {"http_options": {"host": host, "port": port}, "applications": [app]}
