"""Outside calls that give up in time, sync or async."""

import asyncio
import contextvars
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from langmem_nodes.steps import Call

T = TypeVar("T")


class TooSlowError(TimeoutError):
    """Our own time limit ran out."""


def limited(blocking: Callable[[], T], awaited: Callable[[], Awaitable[T]] | None, seconds: float) -> Call[T]:
    """A call that raises `TooSlowError` after `seconds`.

    Blocking code runs on a thread of its own, so it neither waits for a pool nor, when it hangs, holds one up.
    """
    late = f"no answer in {seconds:.3g} s"

    def call() -> T:
        future = _started(blocking)
        if not wait([future], seconds).done:
            raise TooSlowError(late)
        return future.result()

    async def acall() -> T:
        try:
            async with asyncio.timeout(seconds) as limit:
                return await (awaited() if awaited else asyncio.wrap_future(_started(blocking)))
        except TimeoutError:
            if limit.expired():
                raise TooSlowError(late) from None
            raise

    return Call(call, acall)


def pause(seconds: float) -> Call[None]:
    return Call(lambda: time.sleep(seconds), lambda: asyncio.sleep(seconds))


def _started(function: Callable[[], T]) -> Future[T]:
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(function())
        except StopIteration:  # A script that has run out. Neither a future nor a generator can carry this one.
            future.set_exception(RuntimeError("StopIteration"))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), name="langmem-call", daemon=True).start()
    return future
