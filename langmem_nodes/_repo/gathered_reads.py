"""Many small reads made as one. A step names the items that it will ask for, and its first read brings them all."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from langgraph.store.base import GetOp, Item, Op, SearchOp

from langmem_nodes._store.extras import Address
from langmem_nodes.records import Status

ANY_ACTIVE = "\0"
"""As a key, it stands for any one active record of the namespace. No record has such an id."""

Values = dict[Address, Item | None]
"""`None` for an item that does not exist."""


def read(batch: Callable[[list[Op]], list[Any]], addresses: Sequence[Address]) -> Values:
    """The items, in one batch."""
    ops: list[Op] = [
        SearchOp(namespace, {"status": str(Status.ACTIVE)}, 1, refresh_ttl=False)
        if key == ANY_ACTIVE
        else GetOp(namespace, key, False)
        for namespace, key in addresses
    ]
    found = (next(iter(each), None) if isinstance(each, list) else each for each in batch(ops))
    return dict(zip(addresses, found, strict=True))


class GatheredReads:
    """What one block of code has read from a store. Threads that the block starts share it."""

    def __init__(self, store: object, expected: Iterable[Address]) -> None:
        self.store = store
        self.is_open = True
        self._expected = list(expected)
        self._values: Values = {}

    def get(self, addresses: Sequence[Address], read: Callable[[Sequence[Address]], Values]) -> Values:
        # Taken first, so that an answer which comes after `forget` is not kept.
        values = self._values
        if not all(address in values for address in addresses):
            values |= read([each for each in dict.fromkeys((*addresses, *self._expected)) if each not in values])
        return values

    def forget(self) -> None:
        """Read everything again when it is next asked for."""
        self._values = {}

    def close(self) -> None:
        self.is_open = False


_current: ContextVar[GatheredReads | None] = ContextVar("gathered_reads", default=None)


def current(store: object) -> GatheredReads | None:
    reads = _current.get()
    return reads if reads and reads.is_open and reads.store is store else None


@contextmanager
def gather(store: object, expected: Iterable[Address]) -> Iterator[None]:
    if outer := _current.get():
        outer.close()  # It would not hear of this block's locks and writes.
    reads = GatheredReads(store, expected)
    token = _current.set(reads)
    try:
        yield
    finally:
        reads.close()
        _current.reset(token)
