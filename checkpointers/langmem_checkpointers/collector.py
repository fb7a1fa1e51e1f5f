"""Keeping Python's cycle collector out of the way while a long history is rebuilt.

Making thousands of objects in one go sets off a dozen collections that can free none of them, and that pass them on
to the oldest generation. That brings on a full collection every few turns, which costs more than the turns do.
"""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_pauses: list[None] = []


@contextmanager
def collector_paused() -> Iterator[None]:
    """For short stretches of computing, never around I/O. If the collector was off, it stays off."""
    if not gc.isenabled():
        yield
        return
    _pauses.append(None)
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        del _pauses[-1:]


def _resume_in_child() -> None:
    # The thread that would have ended the pause does not exist after a fork.
    if _pauses:
        _pauses.clear()
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_in_child)
