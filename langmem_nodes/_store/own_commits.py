"""What this process's last commits changed, so that SQL need not be asked about them."""

from collections.abc import Sequence
from typing import NamedTuple

from langmem_nodes._store.schema import Commit

_MOST_KEPT = 2000
"""Commits and addresses together."""


class OwnCommit(NamedTuple):
    commit: Commit
    parent: Commit
    """The one just before it, whoever made that."""
    addresses: Sequence[bytes]
    changes_index: bool


class Streak:
    """A commit, and the own commits that followed it with no other in between.

    A commit's stamp is random, so what is known of it stays true, even after a restore.
    """

    def __init__(self, first: Commit) -> None:
        self.commits = {first}
        self.last = first
        self.changed: dict[bytes, int] = {}
        """By address, the head of the last of them that changed the item."""
        self.index_changed = 0

    def leaves_item_alone(self, address: bytes, since: Commit | None, until: Commit) -> bool:
        """Whether it is certain that the item did not change from one commit to the other."""
        return since is not None and self._spans(since, until) and self.changed.get(address, 0) <= since.head

    def leaves_index_alone(self, since: Commit, until: Commit) -> bool:
        """Whether it is certain that an index has nothing to follow from one commit to the other."""
        return self._spans(since, until) and self.index_changed <= since.head

    def _spans(self, since: Commit, until: Commit) -> bool:
        return since in self.commits and until in self.commits and since.head <= until.head


class OwnCommits:
    """The newest streak. Threads need no lock: a commit that comes out of turn starts a new one."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.streak = Streak(Commit(-1, 0))

    def add(self, own: OwnCommit) -> None:
        if len(own.addresses) > _MOST_KEPT:
            return
        streak = self.streak
        if own.parent != streak.last or len(streak.commits) + len(streak.changed) > _MOST_KEPT:
            self.streak = streak = Streak(own.parent)
        # In this order, a reader that finds the commit also finds what it changed.
        streak.changed.update(dict.fromkeys(own.addresses, own.commit.head))
        if own.changes_index:
            streak.index_changed = own.commit.head
        streak.commits.add(own.commit)
        streak.last = own.commit
