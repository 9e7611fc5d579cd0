"""Sets up glibc's allocator for a process that runs a network on a CPU many times."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def reuse_freed_memory() -> None:
    """Keeps freed memory in the process. It lasts, so only a program's entry point should call it.

    XLA allocates the scratch memory of each call anew. glibc maps a block of over 32 MB afresh each
    time, and the page faults then take a third of a step. Only glibc's first arena can hold such
    blocks, so call this before any other thread starts.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, value in (_M_ARENA_MAX, 1), (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1):
            ctypes.CDLL(None).mallopt(option, value)
