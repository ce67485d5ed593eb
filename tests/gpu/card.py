"""The device under test, which VQALAB_TEST_DEVICE names: `cuda`, `pretend` or `cpu`.

The tests use random weights and download nothing. On `cpu` they check only themselves.
"""

import gc
import inspect
import os
import traceback
import warnings
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

from tests.gpu import pretend_cuda

KIND = os.environ.get("VQALAB_TEST_DEVICE")
IS_REAL = KIND == "cuda"
GPUS = 0.0 if KIND == "cpu" else 1.0
_NOT_CALLERS = (
    f"{Path(torch.__file__).parent}/",
    warnings.catch_warnings.__init__.__code__.co_filename,
    pretend_cuda.__file__,
    __file__,
)


class Card:
    """What the `card` fixture gives to a test that computes in its own process."""

    device = "cuda" if GPUS else "cpu"

    @contextmanager
    def counting_waits(self):
        """Yield a live count of the host's waits for the device, by "file:line" outside torch."""
        waits = Counter()

        def count(message, *_):
            if pretend_cuda.SYNC_WARNING in str(message):
                lines = (
                    f"{frame.f_code.co_filename}:{line}"
                    for frame, line in traceback.walk_stack(inspect.currentframe())
                )
                waits[next(line for line in lines if not line.startswith(_NOT_CALLERS))] += 1

        if not GPUS:
            yield waits
            return
        with warnings.catch_warnings():
            warnings.filterwarnings("always", f".*{pretend_cuda.SYNC_WARNING}")
            warnings.showwarning = count
            torch.cuda.set_sync_debug_mode("warn")
            try:
                yield waits
            finally:
                torch.cuda.set_sync_debug_mode("default")

    @contextmanager
    def limited_to(self, size):
        """Let torch take at most `size` more bytes of the card than it holds now.

        A real card hands out blocks of 2 to 20 MiB, and cuBLAS takes 32 MiB for each thread.
        `torch.cuda.mem_get_info` does not show the limit.
        """
        if not GPUS:
            pytest.skip("a CPU's memory cannot be limited")
        gc.collect()
        torch.cuda.empty_cache()
        _, total = torch.cuda.mem_get_info()
        torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + size) / total)
        try:
            yield
        finally:
            torch.cuda.set_per_process_memory_fraction(1.0)


def on_device(study, precision="bfloat16", gpus=GPUS):
    """Return a study's text, changed to run on the device under test."""
    return study.replace("float32", precision).replace("gpus: 0", f"gpus: {gpus}")


def devices(lab):
    """Return the names of the devices on which the study's networks ran."""
    plan = lab.plan()
    stages = (stage for stage in plan.state.requested.values() if stage.kind != "light")
    return {plan.cache.artefact(stage).manifest["device"] for stage in stages}


def device_name():
    if IS_REAL:
        return torch.cuda.get_device_name()
    return pretend_cuda.NAME if GPUS else "cpu"
