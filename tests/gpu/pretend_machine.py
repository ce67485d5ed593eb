"""A machine with pretend cards, as vqalab and Ray see it.

A stand-in for `nvidia-smi` lists the cards, so an embedded Ray offers them as logical GPUs. A
worker gets its pretend card at the moment when Ray assigns it a GPU, whether it runs a task, an
actor, Ray Train or Serve. Other workers never import torch for it.
"""

import os
from contextlib import ExitStack
from pathlib import Path

CARDS = 2
_open_card = ExitStack()  # A worker keeps its card until it exits.


def environment_with_cards(folder, capability="9.0"):
    """Return the environment variables under which a new Ray finds the pretend cards."""
    program = folder / "nvidia-smi"
    program.write_text("#!/bin/sh\n" + f"echo {capability}\n" * CARDS)
    program.chmod(0o755)
    import_paths = [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]
    return {
        "PATH": f"{folder}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": os.pathsep.join(filter(None, import_paths)),
        "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(CARDS))),
        # This is where Ray keeps a runtime environment's `worker_process_setup_hook`.
        "__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR": f"{__name__}.set_up_worker",
    }


def set_up_worker():
    from ray._private.accelerators import NvidiaGPUAcceleratorManager as Manager

    assign = Manager.set_current_process_visible_accelerator_ids

    def assign_and_open_card(gpu_ids):
        assign(gpu_ids)
        if gpu_ids:
            from tests.gpu.pretend_cuda import pretend_cuda

            _open_card.enter_context(pretend_cuda())
            Manager.set_current_process_visible_accelerator_ids = staticmethod(assign)

    Manager.set_current_process_visible_accelerator_ids = staticmethod(assign_and_open_card)
