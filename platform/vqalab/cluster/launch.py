"""Running one job through Ray Train."""

import tempfile
from contextlib import suppress

import ray
from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.torch import TorchTrainer, get_device

from vqalab.cluster import ray_internals
from vqalab.cluster.hardware import Allocation
from vqalab.cluster.node_requirements import require_workspace
from vqalab.cluster.nodes import is_on_loopback
from vqalab.store.progress import StoppedError
from vqalab.store.work_item import WorkItem

_RESTARTS = 1


def launch_training(item: WorkItem, allocation: Allocation) -> None:
    """A restarted group continues from the job's checkpoint in the workspace."""
    resources = {"CPU": allocation.cpus} | ({"GPU": allocation.gpus} if allocation.gpus else {})

    def work() -> None:
        require_workspace(item.workspace, ray.util.get_node_ip_address())
        with suppress(StoppedError):  # Ray Train would start it again
            item.run(str(get_device()), publish=ray.train.get_context().get_world_rank() == 0)

    with tempfile.TemporaryDirectory() as storage:
        TorchTrainer(
            work,
            torch_config=ray_internals.torch_config(loopback_only=is_on_loopback()),
            scaling_config=ScalingConfig(
                num_workers=allocation.workers,
                use_gpu=bool(allocation.gpus),
                resources_per_worker=resources,
            ),
            run_config=RunConfig(
                name=f"{item.name}-{item.key[:8]}",
                storage_path=str(storage),
                failure_config=FailureConfig(max_failures=_RESTARTS),
            ),
        ).fit()
