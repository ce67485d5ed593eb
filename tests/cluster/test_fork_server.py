"""A forked worker must be as independent as one that Ray starts afresh."""

import os
import sys

import pytest

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks its workers"),
    pytest.mark.usefixtures("ray_running"),
]


def in_a_new_worker(function, **variables):
    import ray

    task = ray.remote(max_calls=1, runtime_env={"env_vars": variables})(function)
    return ray.get(task.remote())


def test_a_worker_has_ray_train_but_no_torch_and_its_own_variables_and_random_numbers():
    def describe():
        import numpy as np

        imported = {"ray.train", "torch", "huggingface_hub"} & sys.modules.keys()
        return imported, os.environ["COLOUR"], os.getpgrp() == os.getpid(), np.random.random()

    first, second = (in_a_new_worker(describe, COLOUR=colour) for colour in ("red", "blue"))
    assert first[:3] == ({"ray.train"}, "red", True) and second[1] == "blue"
    assert first[3] != second[3]


def test_a_worker_with_another_import_path_gets_a_new_interpreter(tmp_path):
    paths = in_a_new_worker(lambda: sys.path, PYTHONPATH=str(tmp_path))
    assert str(tmp_path) in paths
