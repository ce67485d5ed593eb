"""Making glibc keep freed memory, so that the next step on a CPU can use it again."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# These are the numbers of `mallopt`'s options in glibc's malloc.h.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4
_KEEP_MEMORY = {_TRIM_THRESHOLD: 2**31 - 1, _MMAP_MAX: 0}
# Setting any option stops glibc from adapting these, so they get the values that it would reach.
_DEFAULTS = {_TRIM_THRESHOLD: 64 * 2**20, _MMAP_THRESHOLD: 32 * 2**20, _MMAP_MAX: 65536}


def keep_freed_memory(device: str) -> ctypes.CDLL | None:
    """Keep freed memory from now on. Return the C library, or None if this does not apply.

    Otherwise glibc hands a step's gigabytes back, and the kernel must clear each page again.
    """
    if device != "cpu" or platform.libc_ver()[0] != "glibc":
        return None
    libc = ctypes.CDLL(None)
    for option, value in _KEEP_MEMORY.items():
        libc.mallopt(option, value)
    return libc


@contextmanager
def keeping_freed_memory(device: str) -> Iterator[None]:
    """Keep freed memory inside the block only, for a process that goes on to other work."""
    libc = keep_freed_memory(device)
    try:
        yield
    finally:
        if libc:
            for option, value in _DEFAULTS.items():
                libc.mallopt(option, value)
            libc.malloc_trim(0)
