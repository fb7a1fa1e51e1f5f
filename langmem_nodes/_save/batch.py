"""The messages of one write, and what that write notes on their thread."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from langmem_nodes._core.candidates import Said
from langmem_nodes._core.details import with_details
from langmem_nodes._repo import message_log, privacy
from langmem_nodes._repo.owner import Section
from langmem_nodes._repo.space import Draft
from langmem_nodes.records import Receipt, Record, digest

HEARD = "heard"
"""Digests of the user messages of runs with no checkpointer."""

_PLACEHOLDER = "placeholder"
"""An empty item among the shown messages. Without it, each turn would make their namespace and delete it again."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Batch:
    """Messages of one thread that are saved in one write."""

    thread_id: str | None
    said: Sequence[Said]
    epoch: int
    """The erasure epoch from before they were read."""
    previous: Said | None = None
    """The message before them, which a short answer may refer to."""
    after_gap: bool = False
    """The message before them is not in the log, so nothing in them goes on from an earlier one."""
    noted: dict[str, Any] = field(default_factory=dict)
    """What to note on the thread with them, so that the next save knows where to start."""
    refused: Sequence[Receipt] = ()
    stateless: bool = False
    """Its run has no checkpointer, so these messages may come again under other ids."""
    checkpoint: str = ""
    """The id of the thread's checkpoint when they were taken. A fork from an earlier one leaves them behind."""
    heard: Mapping[str, datetime] = field(default_factory=dict)
    """If `stateless`, the keys by which the user's messages will be known again, and their times."""
    withheld: Sequence[str] = ()
    """The `privacy` keys of the messages that came with these, and that must never be saved."""
    position: int = 0
    """How many passages the thread's log had when they were read. It tells which page to read ahead."""
    may_have_jobs: bool = True
    """False if the owner was then seen to have no queued saves."""

    @property
    def key(self) -> str:
        return digest(self.epoch, [said.id for said in self.said])

    def append_to_log(self, draft: Draft, passages: Sequence[Record]) -> None:
        """Log the passages, and note the batch as taken."""
        privacy.withhold(draft, self.thread_id, self.withheld)
        if not (self.said or self.noted):
            return
        noted = self.noted
        passages = [*(with_details(first, after_gap=self.after_gap) for first in passages[:1]), *passages[1:]]
        if self.checkpoint and self.thread_id is not None and "checkpoint" not in noted:  # It is saved after its turn.
            state = draft.value(Section.THREADS, message_log.thread_key(self.thread_id)) or {}
            noted = noted | {"taken": max(self.checkpoint, state.get("taken", ""))}
        # An erase need not look for the checkpoints of a thread that has none.
        message_log.append(draft, self.thread_id, passages, **noted, stateless=self.stateless)
        for key, at in self.heard.items():
            draft.set_value(HEARD, key, {"at": at.isoformat()})
        for said in self.said:
            if said.role == "user" and said.message_id:
                draft.set_value(Section.SHOWN, shown_key(self.thread_id, said, stateless=self.stateless), None)
        if self.checkpoint:
            draft.set_value(Section.SHOWN, _PLACEHOLDER, {})


def shown_key(thread_id: str | None, said: Said, *, stateless: bool) -> str:
    """Where a message waits between being shown and being saved.

    A node may reword it meanwhile, so its text is no part of the key. But with no checkpointer, a retry has another id.
    """
    return digest(thread_id, said.text if stateless else (said.message_id, said.at.timestamp()))
