"""Lets glibc reuse the scratch memory of programs that run on the CPU.

XLA allocates one block of scratch space for each call. By default glibc maps it afresh, and
faulting its pages in takes a quarter of a training step.
"""

import ctypes
import functools
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_NOTABLE_GROWTH = 2**25


class _Heap:
    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self._libc.sbrk.restype = ctypes.c_ssize_t
        # Only the main arena can hold a block of more than 64 MB.
        for option, value in ((_M_ARENA_MAX, 1), (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1)):
            self._libc.mallopt(option, value)
        self._end = self._libc.sbrk(0)

    def release_if_grown(self) -> None:
        if self._libc.sbrk(0) > self._end + _NOTABLE_GROWTH:
            self._end = self._libc.sbrk(0)
            self._libc.malloc_trim(0)


@functools.cache
def _heap() -> _Heap | None:
    return _Heap() if platform.libc_ver()[0] == "glibc" else None


def reuse_freed_memory() -> None:
    """Call before any thread starts, since a thread keeps its arena, and then before each step.

    The heap keeps freed blocks, but not ones that it has abandoned: until it settles, glibc
    before 2.39 often passes over the last aligned block and grows.
    """
    if heap := _heap():
        heap.release_if_grown()
