"""Finds out whether torch can compute on this process's GPU, by trying."""

import warnings

import torch

from vqalab.errors import InputError, first_line


def gpu_problem() -> str | None:
    """Return why torch cannot use the GPU, or None if it can.

    The driver may be too old for this build of torch, or the card too old for its kernels. After
    a fault such as an illegal memory access, every later CUDA call of the process fails too.
    """
    if not torch.cuda.is_available() and not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} was built without CUDA"
    try:
        with warnings.catch_warnings(action="ignore"):
            # cuDNN and cuBLAS drop old cards on their own schedules, so each gets a call.
            pixels = torch.ones(1, 1, 2, 2, device="cuda")
            (torch.conv2d(pixels, pixels).view(1, 1) @ pixels.view(1, 4)).sum().item()
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0]
        if "out of memory" in cause or "ALLOC_FAILED" in cause:  # The card is sound, but full.
            return None
        return f"torch {torch.__version__} fails on it ({cause})"
    return None


def default_device() -> str:
    """Return `cuda` if there is a GPU that torch can use, and otherwise `cpu`."""
    return "cuda" if torch.cuda.is_available() and not gpu_problem() else "cpu"


def usable_device(name: str | None) -> str:
    """Return the device that a user named, if torch can use it. None stands for the default."""
    if not name:
        return default_device()
    try:
        torch.empty(1, device=name)
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:  # by kind of device
        raise InputError(
            f"device: torch cannot use '{name}' here ({first_line(error)}); name 'cpu' or a GPU "
            "such as 'cuda:0', or leave it out"
        ) from None
    return str(name)
