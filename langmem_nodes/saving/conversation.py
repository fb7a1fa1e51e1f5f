"""From a thread's messages to the ones that still have to be saved."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import accumulate
from typing import Any

from langchain_core.messages import BaseMessage

from langmem_nodes import inputs
from langmem_nodes.records import Action, Kind, Receipt, Record, Status, digest, record_id
from langmem_nodes.saving.candidates import Said
from langmem_nodes.saving.secrets import clean
from langmem_nodes.text.messages import role_of
from langmem_nodes.tiers import erasure, log
from langmem_nodes.tiers.space import Draft, Space
from langmem_nodes.tiers.view import View

_HEARD = "heard"
"""Digests of the user messages of runs with no checkpointer."""

_LONGEST_NAME = 256
_LONGEST_ID = 4096


@dataclass(frozen=True, slots=True, kw_only=True)
class Batch:
    """Messages of one thread that are saved in one write."""

    thread_id: str | None
    said: Sequence[Said]
    epoch: int
    """The erasure epoch from before they were read."""
    previous: Said | None = None
    """The message before them, which a short answer may refer to."""
    noted: dict[str, Any] = field(default_factory=dict)
    """What to note on the thread with them, so that the next save knows where to start."""
    refused: Sequence[Receipt] = ()
    stateless: bool = False
    """Its run has no checkpointer, so these messages may come again under other ids."""

    @property
    def key(self) -> str:
        return digest(self.epoch, [said.id for said in self.said])

    def append_to_log(self, draft: Draft, passages: Sequence[Record]) -> None:
        """Log the passages, and note the batch as taken."""
        log.append(draft, self.thread_id, passages, **self.noted)
        for said in self.said if self.stateless else ():
            if said.role == "user":
                draft.set_value(_HEARD, digest(self.thread_id, said.text), {"at": said.at.isoformat()})


def unsaved(
    view: View,
    messages: Sequence[BaseMessage],
    thread_id: str | None,
    at: datetime | None = None,
    *,
    whole_thread: bool = False,
    stateless: bool = False,
) -> list[Batch]:
    """What the user and the assistant said that is not in the log yet.

    With `whole_thread`, everything before the last saved message is known to be saved, and is not looked at.
    When `stateless`, earlier turns are known by their words: a client that sends its history again gives it new ids.
    """
    epoch = erasure.epoch(view)
    agents = {message.name for message in messages if message.type == "ai"} | {view.owner.agent}
    not_users = {name.casefold() for name in (*agents, *view.settings.saving.not_users) if name}
    state = log.thread_state(view.own, thread_id) if thread_id is not None else {}
    reader = _Reader(view, thread_id, at or view.now(), not_users)
    if all(message.id for message in messages):
        entries = list(reader.since(messages, state.get("last") if whole_thread else None))[::-1]
    else:
        entries = list(reader.without_ids(messages, state if at is None and thread_id is not None else None))
    if stateless:
        entries = _recognised(view, thread_id, entries)
    saved = view.own.get(entry.said.id for entry in entries if not entry.saved)
    seen = {*saved, *(entry.said.id for entry in entries if entry.saved)}
    fresh = []
    for index, entry in enumerate(entries):
        if entry.said.id not in seen:
            seen.add(entry.said.id)
            fresh.append(index)
    size = view.settings.saving.batch_messages
    chunks = (fresh[start : start + size] for start in range(0, len(fresh), size))
    batches = [replace(_batch(entries, chunk, thread_id, epoch, whole_thread), stateless=stateless) for chunk in chunks]
    if batches and fresh[0] == 0 and "latest" in state:
        # A thread that is observed a message at a time: a short answer still has its question.
        batches[0] = replace(batches[0], previous=logged(view.own, [state["latest"]]).get(state["latest"]))
    return batches


def logged(reader: Space | Draft, ids: Iterable[str]) -> dict[str, Said]:
    """Those of the messages that the log shows, as it shows them: without what has been forgotten."""
    passages = (passage for passage in log.parts_of(reader, ids) if passage.status is not Status.FORGOTTEN)
    return {
        message.id: Said(
            id=message.id,
            role=message.source.role,
            text=message.text,
            at=message.source.at,
            speaker=message.source.speaker,
            message_id=message.source.message_id,
        )
        for message in log.whole(passages)
        if message.text
    }


@dataclass(frozen=True, slots=True)
class _Entry:
    said: Said
    saved: bool = False
    noted: dict[str, Any] = field(default_factory=dict)
    refusal: Receipt | None = None


def _recognised(view: View, thread_id: str | None, entries: Sequence[_Entry]) -> list[_Entry]:
    """The entries, with each turn before the last marked as saved if its user message has been heard."""
    turns = [n for n, entry in enumerate(entries) if entry.said.role == "user"]
    keys = [digest(thread_id, entries[n].said.text) for n in turns[:-1]]
    heard, marked = view.own.values(_HEARD, keys), list(entries)
    # What stands before the first user message, such as a greeting, was saved with it.
    for key, start, end in zip(keys, [0, *turns[1:]], turns[1:], strict=False):
        if key in heard:
            marked[start:end] = (replace(entry, saved=True) for entry in entries[start:end])
    return marked


def _batch(
    entries: Sequence[_Entry], chosen: Sequence[int], thread_id: str | None, epoch: int, whole_thread: bool
) -> Batch:
    part = [entries[index] for index in chosen]
    return Batch(
        thread_id=thread_id,
        said=[entry.said for entry in part if not entry.refusal],
        epoch=epoch,
        previous=entries[chosen[0] - 1].said if chosen[0] else None,
        noted=part[-1].noted | {"last" if whole_thread else "latest": part[-1].said.id},
        refused=[entry.refusal for entry in part if entry.refusal],
    )


@dataclass(frozen=True, slots=True)
class _Reader:
    view: View
    thread_id: str | None
    at: datetime
    not_users: set[str]

    def since(self, messages: Sequence[BaseMessage], last: str | None) -> Iterator[_Entry]:
        """Newest first, back to the message logged as `last`, and to the latest user message if that is earlier.

        A user message with a reused id takes the old one's place in the thread, so it may stand before `last`.
        """
        met_last = met_user = False
        for message in reversed(messages):
            if content := self._content(message):
                entry = self._entry(message, content, message.id)
                yield replace(entry, saved=entry.said.id == last)
                met_last, met_user = met_last or entry.said.id == last, met_user or entry.said.role == "user"
                if met_last and met_user:
                    return

    def without_ids(self, messages: Sequence[BaseMessage], state: dict[str, Any] | None) -> Iterator[_Entry]:
        """Messages without ids are told apart by their time. With only a thread to go by (`state`), a call that
        begins with all of the previous call's messages is a retry or a longer history; any other call is new."""
        spoken = [(message, content) for message in messages if (content := self._content(message))]
        chain = list(accumulate((content for _, content in spoken), digest, initial=""))[1:]
        done = chain.index(state["chain"]) + 1 if state and state.get("chain") in chain else 0
        # Calls are counted apart from the log, which a queued save has not reached yet.
        call = state.get("calls", 0) + 1 if state else 1
        repeats: Counter[tuple[str, str]] = Counter()
        for index, (message, content) in enumerate(spoken):
            repeats[content] += 1
            place = (self.at.timestamp(), repeats[content]) if state is None else (call, index)
            entry = self._entry(message, content, message.id or place)
            yield _Entry(entry.said, index < done, {"chain": chain[index], "calls": call}, entry.refusal)

    def _content(self, message: BaseMessage) -> tuple[str, str] | None:
        role = role_of(message)
        if not role or (role == "user" and (message.name or "").casefold() in self.not_users):
            return None
        text = str(message.text)
        if len(text) <= self.view.settings.limits.message_chars:
            text = clean(text.strip(), self.view.settings)
        return (role, text) if text and not text.isspace() else None

    def _entry(self, message: BaseMessage, content: tuple[str, str], place: object) -> _Entry:
        role, text = content
        speaker = inputs.storable(message.name[:_LONGEST_NAME]) if message.name else None
        id = record_id(Kind.MESSAGE, self.view.owner.key, self.thread_id, place, role, speaker, text)
        refusal, limit = None, self.view.settings.limits.message_chars
        if len(str(message.text)) > limit:
            reason = f"The message has {len(text):,} characters; the limit is {limit:,} (limits.message_chars)."
            text, refusal = "", Receipt(Action.SKIPPED, None, reason)
        message_id = inputs.storable(message.id) if message.id and len(message.id) <= _LONGEST_ID else None
        said = Said(id=id, role=role, text=text, at=self.at, speaker=speaker, message_id=message_id)
        return _Entry(said, refusal=refusal)
