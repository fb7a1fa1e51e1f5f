"""Keeps Python's garbage collector from running while a long thread's messages are made.

Thousands of new objects start dozens of collections, which find nothing and move the objects to the oldest generation.
Every few turns that starts a full collection, which stops the process for longer than a whole turn takes.
"""

import gc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_pausing = threading.Lock()


@contextmanager
def paused() -> Iterator[None]:
    """Only one thread pauses it at a time, so that overlapping calls cannot keep it off. If it is off, it stays so."""
    if not (gc.isenabled() and _pausing.acquire(blocking=False)):
        yield
        return
    try:
        gc.disable()
        yield
    finally:
        gc.enable()
        _pausing.release()


def _resume_in_child() -> None:
    if _pausing.locked():
        gc.enable()
        _pausing.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_in_child)
