"""Running one job through Ray Train."""

import os
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import ray
from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.train.torch import config as ray_torch

from vqalab.cluster.hardware import Allocation
from vqalab.cluster.nodes import is_on_loopback
from vqalab.cluster.visibility import require_workspace
from vqalab.store.job import Job
from vqalab.store.link import StoppedError

_RESTARTS = 1


def launch_training(job: Job, allocation: Allocation) -> None:
    """A restarted group continues from the job's checkpoint in the workspace."""
    resources = {"CPU": allocation.cpus} | ({"GPU": allocation.gpus} if allocation.gpus else {})

    def work() -> None:
        require_workspace(job.workspace, ray.util.get_node_ip_address())
        with suppress(StoppedError):  # Ray Train would start it again
            job.run(str(get_device()), publish=ray.train.get_context().get_world_rank() == 0)

    with tempfile.TemporaryDirectory() as storage:
        TorchTrainer(
            work,
            torch_config=_LoopbackAwareConfig(),
            scaling_config=ScalingConfig(
                num_workers=allocation.workers,
                use_gpu=bool(allocation.gpus),
                resources_per_worker=resources,
            ),
            run_config=RunConfig(
                name=f"{job.name}-{job.key[:8]}",
                storage_path=str(storage),
                failure_config=FailureConfig(max_failures=_RESTARTS),
            ),
        ).fit()


def _use_rays_interface() -> None:
    """Gloo would go by the host's name, which Debian and Ubuntu resolve to loopback."""
    address = ray.util.get_node_ip_address()
    for name, addresses in psutil.net_if_addrs().items():
        if any(own.address == address for own in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)


class _LoopbackAwareBackend(ray_torch._TorchBackend):
    """On a loopback Ray, workers meet through a file: torch's own store opens a port to all."""

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        if not is_on_loopback():
            worker_group.execute(_use_rays_interface)
            super().on_start(worker_group, backend_config)
            return
        self._folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        worker_group.execute(ray_torch._set_torch_distributed_env_vars)
        group = {
            "backend": "nccl" if worker_group.get_resources_per_worker().get("GPU") else "gloo",
            "world_size": len(worker_group),
            "init_method": (Path(self._folder.name) / "store").as_uri(),
            "timeout_s": backend_config.timeout_s,
        }
        join = ray_torch._setup_torch_process_group
        ray.get(
            [
                worker_group.execute_single_async(rank, join, world_rank=rank, **group)
                for rank in range(len(worker_group))
            ]
        )


@dataclass
class _LoopbackAwareConfig(TorchConfig):
    @property
    def backend_cls(self) -> type[_LoopbackAwareBackend]:
        return _LoopbackAwareBackend
