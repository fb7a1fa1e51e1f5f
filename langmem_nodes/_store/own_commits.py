"""What this process's last commits changed, so that SQL need not be asked about them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from langmem_nodes._store.schema import Commit

_KEPT = 32
_MOST_ADDRESSES = 64


class OwnCommit(NamedTuple):
    commit: Commit
    parent: Commit
    """The one just before it, whoever made that."""
    addresses: Sequence[bytes]
    changes_index: bool


class OwnCommits:
    """A commit's stamp is random, so what is known of it stays true, even after a restore."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._known: dict[Commit, OwnCommit] = {}

    def add(self, own: OwnCommit) -> None:
        """Threads need no lock: an entry that a race loses only costs a statement."""
        if len(own.addresses) <= _MOST_ADDRESSES:
            self._known = dict([*self._known.items(), (own.commit, own)][-_KEPT:])

    def changed_since(self, last: Commit) -> dict[Commit, set[bytes]]:
        """For `last` and each commit from which only own commits lead to it, the addresses that those changed."""
        changed: dict[Commit, set[bytes]] = {last: set()}
        for own in self._leading_to(last):
            changed[own.parent] = changed[own.commit].union(own.addresses)
        return changed

    def leave_index_alone(self, since: Commit, last: Commit) -> bool:
        """Whether only own commits lead from one to the other, none of which an index has to follow."""
        for own in self._leading_to(last):
            if own.changes_index:
                return False
            if own.parent == since:
                return True
        return False

    def _leading_to(self, commit: Commit) -> Iterator[OwnCommit]:
        while own := self._known.get(commit):
            yield own
            commit = own.parent
