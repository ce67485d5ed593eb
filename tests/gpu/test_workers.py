"""Which of Ray's workers see a card."""

import os

import pytest

from tests.gpu.card import GPUS, device_name

pytestmark = pytest.mark.skipif(not GPUS, reason="needs a card")


def test_only_a_worker_that_was_given_a_gpu_sees_one(ray_running):
    import ray

    @ray.remote(num_cpus=0)
    def look():
        import torch

        name = torch.cuda.get_device_name() if torch.cuda.is_available() else None
        return len(os.environ["CUDA_VISIBLE_DEVICES"]) > 0, name

    assert ray.get(look.remote()) == (False, None)
    # Ray must not reuse that worker, whose CUDA has concluded that there is no card.
    assert ray.get(look.options(num_gpus=1, max_retries=0).remote()) == (True, device_name())
