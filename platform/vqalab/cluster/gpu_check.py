"""Refuses GPUs that Ray counts but torch cannot use, before any stage fails on them."""

import socket

import ray

from vqalab.errors import InputError


def require_usable_gpus(share: float) -> None:
    """Run one check for each free GPU, or wait for one, on the `share` that a stage would get."""
    free = int(ray.available_resources().get("GPU", 0))
    # A process keeps its CUDA context until it ends, so these workers are not reused.
    check = ray.remote(num_cpus=0, num_gpus=share, max_calls=1)(_check)
    problems = set()
    for task in [check.remote() for _ in range(free or 1)]:
        try:
            problems.add(ray.get(task))
        except ray.exceptions.RayError as error:
            cause = str(error).strip().splitlines()[-1]
            problems.add(f"a worker failed while it tried its GPU ({cause})")
    if causes := sorted(filter(None, problems)):
        raise InputError(
            f"{'; '.join(causes)}. Install a build of torch that suits the card and its driver, "
            "hide the card with CUDA_VISIBLE_DEVICES, or set resources.gpus to 0"
        )


def _check() -> str | None:
    from vqalab.devices.health import gpu_problem

    problem = gpu_problem()
    return problem and f"a GPU of {socket.gethostname()} cannot be used: {problem}"
