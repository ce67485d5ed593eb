"""Keeping freed memory for the next step."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4  # the numbers of glibc's options
_KEEPING = {_TRIM_THRESHOLD: 2**31 - 1, _MMAP_MAX: 0}
# Setting any option stops glibc from adapting these, so they get the values that it would reach.
_USUAL = {_TRIM_THRESHOLD: 64 * 2**20, _MMAP_THRESHOLD: 32 * 2**20, _MMAP_MAX: 65536}


def keep_freed_memory(device: str) -> ctypes.CDLL | None:
    """glibc hands a step's gigabytes back, and the kernel then clears each page again."""
    if device != "cpu" or platform.libc_ver()[0] != "glibc":
        return None
    libc = ctypes.CDLL(None)
    for option in _KEEPING.items():
        libc.mallopt(*option)
    return libc


@contextmanager
def keeping_freed_memory(device: str) -> Iterator[None]:
    """For a process that goes on to other work."""
    libc = keep_freed_memory(device)
    try:
        yield
    finally:
        if libc:
            for option in _USUAL.items():
                libc.mallopt(*option)
            libc.malloc_trim(0)
