"""What a machine or cluster has, and what each stage gets of it. This module needs no Ray."""

import math
import os
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from vqalab.errors import InputError
from vqalab.study.schema import Resources

_FIRST_BFLOAT16_GPU = 8.0  # compute capability: Ampere
_MOST_CPUS_PER_GPU = 8
_MOST_STAGES_PER_GPU = 4


class Node(NamedTuple):
    cpus: float
    gpus: float

    @classmethod
    def total(cls, nodes: Sequence["Node"]) -> "Node":
        return cls(sum(node.cpus for node in nodes), sum(node.gpus for node in nodes))


@dataclass(frozen=True)
class Allocation:
    """The workers of one training stage, and how many such stages fit at once."""

    workers: int
    cpus: int
    gpus: float
    slots: int
    stages_per_gpu: int = 1
    """How many small stages we may put on one GPU. It is 1 if the study names a share itself."""
    light_cpus: int = 1
    """What a light stage reserves. It is 0 where the GPUs' workers could take every CPU, and so
    would keep it waiting."""
    driver_node: str = ""
    """The Ray resource of the driver's node. Processes that only wait for workers run there,
    because other nodes may be taken away."""

    @classmethod
    def of(cls, resources: Resources, nodes: Sequence[Node]) -> "Allocation":
        """Fill in the automatic values. What can never fit is refused, since Ray would wait."""
        with_gpus = [node for node in nodes if node.gpus]
        gpus = float(bool(with_gpus)) if resources.gpus is None else resources.gpus
        cpus = resources.cpus or 1
        if gpus and with_gpus and not resources.cpus:
            # Half of a GPU's share of CPUs decodes its images; the rest runs the light stages.
            share = gpus * min(node.cpus / node.gpus for node in with_gpus) / 2
            cpus = min(max(int(share), 1), _MOST_CPUS_PER_GPU)
        fitting = max(int(places_on(nodes, cpus, gpus)), resources.grows_to or 0)
        if fitting < resources.workers:
            total = Node.total(nodes)
            raise InputError(
                f"resources: {resources.workers} worker(s) with {cpus} CPU(s) and {gpus:g} GPU(s) "
                f"each do not fit on {total.cpus:g} CPU(s) and {total.gpus:g} GPU(s); lower "
                "resources.workers, resources.cpus or resources.gpus"
            )
        may_share = bool(gpus) and resources.gpus is None and resources.workers == 1
        stages_per_gpu = min(cpus, _MOST_STAGES_PER_GPU) if may_share else 1  # each needs a CPU
        spare_cpus = Node.total(nodes).cpus - cpus * places_on(nodes, cpus, gpus)
        slots, light_cpus = fitting // resources.workers, int(not gpus or spare_cpus >= 1)
        return cls(resources.workers, cpus, gpus, slots, stages_per_gpu, light_cpus)

    def scaled(self, share: float) -> "Allocation":
        """Return what a stage gets that shares its GPU with others."""
        return replace(self, cpus=max(int(self.cpus * share), 1), gpus=self.gpus * share)

    @property
    def worker_slots(self) -> int:
        """How many single workers fit at once."""
        return self.slots * self.workers

    @property
    def trials_at_once(self) -> int:
        """More than `slots`, since trials also wait for their predictions, and may share GPUs."""
        return self.slots * max(self.stages_per_gpu, 2) + 2 if self.gpus else self.slots + 1

    @property
    def on_driver_node(self) -> dict[str, float]:
        return {self.driver_node: 0.0001}

    @property
    def trains_in_task(self) -> bool:
        """Whether training needs one CPU worker, for which launching Ray Train would not pay."""
        return self.workers == 1 and not self.gpus


def places_on(nodes: Sequence[Node], cpus: float, gpus: float) -> float:
    """Count the processes of this size that fit at once: infinity if they reserve nothing."""
    per_gpu = math.floor(1 / gpus + 1e-9) if gpus else 0
    by_cpus = (node.cpus // cpus if cpus else math.inf for node in nodes)
    by_gpus = (math.floor(node.gpus * per_gpu) if gpus else math.inf for node in nodes)
    return sum(map(min, by_cpus, by_gpus))


def local_node() -> Node:
    """Return the CPUs and GPUs of this machine that this process may use."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # SLURM confines a job to its grant only where the site has set that up.
    granted = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE")
    return Node(min(cpus or 1, int(granted or cpus or 1)), len(_gpu_capabilities()))


def local_precision(use_gpu: bool) -> str:
    """Return the fastest precision that this machine computes natively."""
    if use_gpu and (capabilities := _gpu_capabilities()):
        return "bfloat16" if min(capabilities) >= _FIRST_BFLOAT16_GPU else "float16"
    cpu = Path("/proc/cpuinfo")
    flags = set(cpu.read_text().split()) if cpu.exists() else set()
    return "bfloat16" if flags & {"avx512_bf16", "amx_bf16"} else "float32"


def _gpu_capabilities() -> list[float]:
    """Return the compute capability of each visible GPU. Asking torch would take seconds."""
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    reply = subprocess.run(query, capture_output=True, text=True, check=False)
    lines = reply.stdout.split() if reply.returncode == 0 else []
    capabilities = [float(line) for line in lines if line.replace(".", "").isdecimal()]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "" if "SLURM_JOB_ID" in os.environ else None)
    if visible is None:
        return capabilities
    # CUDA numbers the cards in an order of its own, so any of them may be the oldest.
    count = sum(name.strip() not in ("", "-1") for name in visible.split(","))
    return sorted(capabilities)[:count]
