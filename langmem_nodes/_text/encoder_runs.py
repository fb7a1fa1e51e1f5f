"""A sentence model's runs: each is made once, and may be started before its result is needed.

The model lets go of the GIL, so on a second core it costs a turn no time.
"""

import atexit
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial

import numpy as np
from numpy.typing import NDArray

from langmem_nodes._core.deadlines import in_thread
from langmem_nodes._core.forks import reset_after_fork
from langmem_nodes._text.bert import States

Ids = tuple[int, ...]
Encoder = Callable[[NDArray[np.int64]], States]

_RECENT = 16


class EncoderRun:
    """It is made by whichever thread asks first. The others wait for that one."""

    def __init__(self, encoder: Encoder, ids: Ids) -> None:
        self._encoder, self._ids = encoder, np.array(ids, dtype=np.int64)
        self._lock = threading.Lock()
        self.made: States | None = None

    def states(self) -> States:
        with self._lock:
            self.made = self.made or self._encoder(self._ids)
            return self.made


class EncoderRuns:
    """Recall, extraction and the store often embed the same words within one turn.

    A run is found again while it is among the latest, or for as long as whoever started it keeps it.
    """

    _ahead: Future[None] | None

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._reset()
        reset_after_fork(self, EncoderRuns._reset)
        # Python aborts if it ends while one of its threads is inside ONNX Runtime.
        atexit.register(self._finish)

    def __len__(self) -> int:
        return len(self._known)

    def states(self, ids: Ids) -> States:
        return self._run(ids).states()

    def start(self, texts: Sequence[Ids]) -> list[EncoderRun]:
        """Make the runs on another thread, unless one is at that already: busy turns fill the cores by themselves."""
        runs = [self._run(ids) for ids in texts]
        if (new := [run for run in runs if not run.made]) and (not self._ahead or self._ahead.done()):
            self._ahead = in_thread(partial(self._make, new))
        return runs

    def clear(self) -> None:
        with self._lock:
            self._known.clear()
            self._recent.clear()

    def _run(self, ids: Ids) -> EncoderRun:
        with self._lock:
            if run := self._known.get(ids):
                with suppress(ValueError):
                    self._recent.remove(run)
            else:
                run = self._known[ids] = EncoderRun(self._encoder, ids)
            self._recent.append(run)
            return run

    def _make(self, runs: Sequence[EncoderRun]) -> None:
        with suppress(Exception):  # Whoever needs the run tries again, and is given the error.
            for run in runs:
                run.states()

    def _finish(self) -> None:
        wait([self._ahead] if self._ahead else [])

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._known: weakref.WeakValueDictionary[Ids, EncoderRun] = weakref.WeakValueDictionary()
        self._recent: deque[EncoderRun] = deque(maxlen=_RECENT)
        self._ahead = None
