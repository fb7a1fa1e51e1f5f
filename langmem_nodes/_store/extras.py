"""What `Memory` uses beyond `BaseStore` when a store offers it. Light to import."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from langmem_nodes._text.embeddings import Encoded

Namespace = tuple[str, ...]
Address = tuple[Namespace, str]


class Pool(NamedTuple):
    """One set of candidates to draw: the best `limit` by meaning, and the best `limit` by keyword."""

    namespaces: Sequence[Namespace]
    """Whole namespaces, not prefixes."""
    limit: int
    filter: Mapping[str, Any] | None = None


@dataclass(slots=True)
class Stored:
    """An item as SQL holds it, with what was derived from its first indexed text."""

    namespace: Namespace
    key: str
    value: dict[str, Any]
    vector: NDArray[np.float32] | None = None
    """Unit length."""
    token_bits: bytes | None = None
    """`Encoded.token_bits`, when the embedder gives token vectors."""
    parsed: object = None
    """Free for the caller, to keep what it makes of the value. While the item is cached, the same object is given."""


@runtime_checkable
class StoreExtras(Protocol):
    """Keyword ranking, stored vectors, a lock across processes, and real erasure.

    Call the private methods through `Backend`. They are private on the store, since their types may change.
    """

    def _expect_rankings(self) -> None:
        """Say that `_rank` will be called, so that an approximate index for it is worth building."""

    def _load(self) -> None:
        """Do the one-time slow work (migrate, load the embedder, open the index), so that no deadline covers it."""

    def _encode(self, texts: Sequence[str], *, query: bool = False) -> list[Encoded] | None:
        """Embed with the store's embedder; `None` without an index. A put of the same text soon after reuses it."""

    def _rank(self, query: str, vector: NDArray[np.float32] | None, pools: Sequence[Pool]) -> list[list[Stored]]:
        """For each pool, the union of its dense and keyword hits, checked against SQL. No vector means keyword only."""

    def _fetch(self, addresses: Sequence[Address], *, as_ranked: bool = False) -> list[Stored]:
        """Those of the items that exist, in one query.

        With `as_ranked`, they may be as they were when this thread called `_rank` just now, which often takes none.
        """

    def lock(self, namespace: Namespace) -> AbstractContextManager[None]:
        """Exclude every other thread and process that locks the same namespace. A holder's death releases it."""

    def scrub(self) -> bool:
        """Clear what was deleted out of the files and the index. False when some of it could not be reached yet."""

    def outage(self) -> str | None:
        """Why the index is not answering, if it is not. Searches then come from SQL: right, but slower."""
