"""The connected cluster's nodes: those it has, those it can add, and whether they see our files."""

import ipaddress
import sys
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from ruamel.yaml import YAML

from vqalab.cluster.hardware import Allocation, Node, local_precision, places_on
from vqalab.cluster.node_requirements import NodeRequirements
from vqalab.cluster.ray_internals import HEAD_RESOURCE
from vqalab.errors import InputError
from vqalab.study.schema import Resources

_MOST_NODES_OF_A_TYPE = 1000
_WATCH_SECONDS = 5


def cluster_nodes() -> list[Node]:
    return [_node(node["Resources"]) for node in _alive_nodes()]


def cluster_allocation(resources: Resources) -> Allocation:
    """Fit `resources` to the nodes that the cluster has or its autoscaler can add."""
    nodes = cluster_nodes()
    head = next(node for node in _alive_nodes() if HEAD_RESOURCE in node["Resources"])
    if head["NodeID"] == ray.get_runtime_context().get_node_id():
        possible = _autoscalers_nodes()
    else:
        possible = ray.get(_run_on(head, _autoscalers_nodes))
    most, now = Node.total(possible), Node.total(nodes)
    can_grow = most.cpus > now.cpus or most.gpus > now.gpus
    allocation = Allocation.of(resources, possible if can_grow else nodes)
    return replace(allocation, driver_node=f"node:{ray.util.get_node_ip_address()}")


def require_visible(expected: NodeRequirements) -> None:
    """Check `expected` on every other node that could get work."""
    here = ray.get_runtime_context().get_node_id()
    working = (node for node in _alive_nodes() if any(_node(node["Resources"])))
    checks = {
        _run_on(node, _problems, expected): node for node in working if node["NodeID"] != here
    }
    problems = []
    for check, node in checks.items():
        try:
            problems += ray.get(check)
        except ray.exceptions.RayTaskError as error:
            problems.append(f"node {node['NodeManagerAddress']} cannot run vqalab: {error.cause}")
        except ray.exceptions.RayError:  # it has just gone, and so gets no work
            continue
    InputError.raise_for(problems)


def training_precision(allocation: Allocation, expected: NodeRequirements) -> str:
    """Return what `auto` means on a node that will train, which an autoscaler may have to add."""
    probe = ray.remote(num_cpus=min(allocation.cpus, 1), num_gpus=allocation.gpus)(_probe)
    task = probe.remote(expected, bool(allocation.gpus))
    if not ray.wait([task], timeout=15)[0]:
        print("Waiting for the cluster to add or free a node…", file=sys.stderr)
    problems, precision = ray.get(task)
    InputError.raise_for(problems)
    return precision


def is_on_loopback() -> bool:
    """Whether this process's node is that of a private Ray."""
    return ipaddress.ip_address(ray.util.get_node_ip_address()).is_loopback


@contextmanager
def watching_nodes(allocation: Allocation, say: Callable[[str], None]) -> Iterator[None]:
    """Say so if too many nodes are lost. Ray would wait for them in silence."""
    has_ended = threading.Event()

    def watch() -> None:
        did_fit = True
        while not has_ended.wait(_WATCH_SECONDS):
            fitting = places_on(cluster_nodes(), allocation.cpus, allocation.gpus)
            if did_fit and fitting < allocation.workers:
                say("Too few nodes are up to train; waiting for more to join.")
            did_fit = fitting >= allocation.workers

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        has_ended.set()
        watcher.join(_WATCH_SECONDS)


def launcher_nodes(config: Mapping[str, Any]) -> list[Node]:
    """Return the most nodes that a cluster launcher's file allows, preferring those with GPUs."""
    types, limit = config["available_node_types"], config.get("max_workers", _MOST_NODES_OF_A_TYPE)
    workers = [
        _node(spec.get("resources", {}))
        for name, spec in types.items()
        for _ in range(spec.get("max_workers", 0 if name == config["head_node_type"] else limit))
    ]
    workers.sort(key=lambda node: -node.gpus)
    return [_node(types[config["head_node_type"]].get("resources", {})), *workers[:limit]]


def _autoscalers_nodes() -> list[Node]:
    """Read the autoscaler's limits on the head, from the file that its command line names."""
    ours = f"--gcs-address={ray.get_runtime_context().gcs_address}"
    for process in psutil.process_iter(["cmdline"]):
        command: Collection[str] = process.info["cmdline"] or ()
        for option, _, file in (word.partition("=") for word in command if ours in command):
            if option == "--autoscaling-config":
                return launcher_nodes(YAML(typ="safe").load(Path(file).expanduser()))
    return []


def _problems(expected: NodeRequirements) -> list[str]:
    return expected.problems(ray.util.get_node_ip_address())


def _probe(expected: NodeRequirements, use_gpu: bool) -> tuple[list[str], str]:
    return _problems(expected), local_precision(use_gpu)


def _run_on(node: Mapping[str, Any], function: Any, *arguments: Any) -> Any:
    there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
    return ray.remote(function).options(num_cpus=0, scheduling_strategy=there).remote(*arguments)


def _alive_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def _node(resources: Mapping[str, float]) -> Node:
    return Node(resources.get("CPU", 0), resources.get("GPU", 0))
