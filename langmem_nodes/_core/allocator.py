"""Gives freed memory back to the system.

glibc has an arena for each thread, and each keeps the most room that it ever needed. LangGraph starts new threads for
every run, so a warm worker's work has passed through many arenas, and left tens of megabytes free in them.
"""

import math
import sys
import time
from collections.abc import Callable
from functools import cache

from langmem_nodes._core.deadlines import in_thread

_SECONDS = 30
_REST = 1000
"""A trim locks one arena after another. In a huge heap that is slow, so the next waits this many times as long."""

_due = time.monotonic() + _SECONDS


def trim_when_due() -> None:
    """Call it whenever there has been work. It returns at once."""
    global _due
    if sys.platform == "linux" and (now := time.monotonic()) >= _due:
        _due = now + _SECONDS
        in_thread(_trim)


def _trim() -> None:
    global _due
    if not (malloc_trim := _malloc_trim()):
        _due = math.inf
        return
    began = time.thread_time()
    malloc_trim(0)
    _due = max(_due, time.monotonic() + _REST * (time.thread_time() - began))


@cache
def _malloc_trim() -> Callable[[int], int] | None:
    """`None` with another C library, such as musl."""
    import ctypes

    function = getattr(ctypes.CDLL(None), "malloc_trim", None)
    if function:
        function.argtypes = [ctypes.c_size_t]
    return function
