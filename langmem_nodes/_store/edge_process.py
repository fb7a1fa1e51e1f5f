"""A `Shard` in a helper process. Edge holds the GIL for a whole call, and opening a large shard takes seconds.

The two processes exchange pickles over the helper's standard input and output, which nobody else can reach.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from langmem_nodes._store.edge_shard import Progress, Shard
from langmem_nodes._store.index import IndexDownError, IndexLostError
from langmem_nodes._store.points import Hits, Layout, Point, Query

_READY = b"langmem-nodes index\n"
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class ShardProcess:
    """Has the methods of `Shard`. After an `IndexLostError` the helper has ended.

    Raises:
        OSError: The helper cannot be started, as in a frozen app or under a server that embeds Python.
    """

    def __init__(self, root: Path, layout: Layout, like: Path | None) -> None:
        if getattr(sys, "frozen", False) or not Path(sys.executable or "").name.lower().startswith("python"):
            raise OSError(f"{sys.executable!r} is not a Python that can be run")
        self._root = root
        command = [sys.executable, "-c", _PROGRAM, *map(str, sys.path)]
        self._process = cast(Any, subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        try:
            if self._process.stdout.read(len(_READY)) != _READY:
                raise OSError(f"{sys.executable} did not start it")
            self._send((root, layout, like))
        except BaseException:
            self._end()
            raise

    def open(self, scrubs: int) -> Progress | None:
        return cast(Progress | None, self._call("open", scrubs))

    def add(self, points: Sequence[Point]) -> None:
        self._call("add", points)

    def delete(self, ids: Sequence[int]) -> None:
        self._call("delete", ids)

    def search(self, queries: Sequence[Query]) -> list[Hits]:
        return cast(list[Hits], self._call("search", queries))

    def count(self) -> int:
        return int(self._call("count"))

    def in_graph(self) -> int:
        return int(self._call("in_graph"))

    def folder(self) -> Path:
        return cast(Path, self._call("folder"))

    def copy(self, source: Path) -> None:
        self._call("copy", source)

    def build_graph(self, scrubs: int) -> None:
        self._call("build_graph", scrubs)

    def replace(self, source: Path) -> None:
        self._call("replace", source)

    def discard(self) -> None:
        self._call("discard")

    def delete_idle_slots(self) -> None:
        self._call("delete_idle_slots")

    def save(self, progress: Progress) -> None:
        self._call("save", progress)

    def close(self, progress: Progress | None) -> None:
        with suppress(IndexDownError):
            self._call("close", progress)
        self._end()

    def kill(self) -> None:
        """End the helper from any thread. A call in progress raises `IndexLostError`."""
        self._process.kill()
        self._process.wait()

    def abandon(self) -> None:
        """In a forked child the helper is still the parent's, and must see its input end when the parent does."""
        self._close_pipes()
        self._process.returncode = 0

    def _call(self, method: str, *arguments: object) -> Any:
        try:
            self._send((method, arguments))
            result, failure = pickle.load(self._process.stdout)
        except BaseException as error:
            # After half an exchange, the next answer would be taken for another call's.
            self._end()
            if isinstance(error, Exception):
                raise IndexLostError(f"The process of the search index in {self._root} has ended") from error
            raise
        if isinstance(failure, IndexLostError):
            self._end()
        if failure:
            raise failure
        return result

    def _send(self, message: object) -> None:
        self._process.stdin.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
        self._process.stdin.flush()

    def _end(self) -> None:
        self.kill()
        self._close_pipes()

    def _close_pipes(self) -> None:
        # Beneath the buffers, so that nothing half written is sent.
        self._process.stdin.raw.close()
        self._process.stdout.raw.close()


def serve() -> None:
    """The helper's program. It lasts until its input ends, however the parent does."""
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        # These reach a whole group of processes, and the parent may still want to save the index.
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    requests, answers = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with suppress(EOFError, pickle.UnpicklingError, BrokenPipeError):
        answers.write(_READY)
        answers.flush()
        shard = Shard(*pickle.load(requests))
        while True:
            method, arguments = pickle.load(requests)
            try:
                answer: tuple[object, Exception | None] = (getattr(shard, method)(*arguments), None)
            except (IndexDownError, OSError) as error:
                answer = (None, error)
            answers.write(pickle.dumps(answer, pickle.HIGHEST_PROTOCOL))
            answers.flush()
    # Freeing the shard would flush it, and so change files that the manifest describes.
    os._exit(0)
