"""From a thread's messages to the ones that still have to be saved."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import accumulate
from typing import Any

from langchain_core.messages import BaseMessage

from langmem_nodes import inputs
from langmem_nodes.records import Action, Kind, Receipt, digest, record_id
from langmem_nodes.saving.candidates import Said
from langmem_nodes.saving.secrets import redact
from langmem_nodes.settings import Settings
from langmem_nodes.text.messages import role_of
from langmem_nodes.tiers import log
from langmem_nodes.tiers.view import View


@dataclass(frozen=True, slots=True, kw_only=True)
class Batch:
    """Messages of one thread that are saved in one write."""

    thread_id: str | None
    said: Sequence[Said]
    previous: Said | None = None
    """The message before them, which a short answer may refer to."""
    noted: dict[str, Any] = field(default_factory=dict)
    """What to note on the thread with them, so that the next save knows where to start."""
    refused: Sequence[Receipt] = ()


def clean(text: str, settings: Settings) -> str:
    """Text as it may be stored."""
    return redact(inputs.storable(text)) if settings.saving.redact else inputs.storable(text)


def unsaved(
    view: View,
    messages: Sequence[BaseMessage],
    thread_id: str | None,
    at: datetime | None = None,
    *,
    whole_thread: bool = False,
) -> list[Batch]:
    """What the user and the assistant said that is not in the log yet.

    With `whole_thread`, everything before the last saved message is known to be saved, and is not looked at.
    """
    agents = {message.name for message in messages if message.type == "ai"} | {view.owner.agent}
    not_users = {name.casefold() for name in (*agents, *view.settings.saving.not_users) if name}
    state = log.thread_state(view.own, thread_id) if thread_id is not None else {}
    reader = _Reader(view, thread_id, at or view.now(), not_users)
    if all(message.id for message in messages):
        entries = list(reader.since(messages, state.get("last") if whole_thread else None))[::-1]
    else:
        entries = list(reader.without_ids(messages, state if at is None and thread_id is not None else None))
    saved = view.own.get(entry.said.id for entry in entries if not entry.saved)
    seen = {*saved, *(entry.said.id for entry in entries if entry.saved)}
    fresh = []
    for index, entry in enumerate(entries):
        if entry.said.id not in seen:
            seen.add(entry.said.id)
            fresh.append(index)
    size = view.settings.saving.batch_messages
    return [_batch(entries, fresh[i : i + size], thread_id, whole_thread) for i in range(0, len(fresh), size)]


@dataclass(frozen=True, slots=True)
class _Entry:
    said: Said
    saved: bool = False
    noted: dict[str, Any] = field(default_factory=dict)
    refusal: Receipt | None = None


def _batch(entries: Sequence[_Entry], chosen: Sequence[int], thread_id: str | None, whole_thread: bool) -> Batch:
    part = [entries[index] for index in chosen]
    return Batch(
        thread_id=thread_id,
        said=[entry.said for entry in part if not entry.refusal],
        previous=entries[chosen[0] - 1].said if chosen[0] else None,
        noted=part[-1].noted | ({"last": part[-1].said.id} if whole_thread else {}),
        refused=[entry.refusal for entry in part if entry.refusal],
    )


@dataclass(frozen=True, slots=True)
class _Reader:
    view: View
    thread_id: str | None
    at: datetime
    not_users: set[str]

    def since(self, messages: Sequence[BaseMessage], last: str | None) -> Iterator[_Entry]:
        """Newest first, back to and including the message logged as `last`."""
        for message in reversed(messages):
            if content := self._content(message):
                entry = self._entry(message, content, message.id)
                if entry.said.id == last:
                    yield _Entry(entry.said, saved=True)
                    return
                yield entry

    def without_ids(self, messages: Sequence[BaseMessage], state: dict[str, Any] | None) -> Iterator[_Entry]:
        """Messages without ids are told apart by their time. With only a thread to go by (`state`), a call that
        begins with all of the previous call's messages is a retry or a longer history; any other call is new."""
        spoken = [(message, content) for message in messages if (content := self._content(message))]
        chain = list(accumulate((content for _, content in spoken), digest, initial=""))[1:]
        done = chain.index(state["chain"]) + 1 if state and state.get("chain") in chain else 0
        repeats: Counter[tuple[str, str]] = Counter()
        for index, (message, content) in enumerate(spoken):
            repeats[content] += 1
            place = (self.at.timestamp(), repeats[content]) if state is None else (state.get("passages", 0), index)
            entry = self._entry(message, content, message.id or place)
            yield _Entry(entry.said, index < done, {"chain": chain[index]}, entry.refusal)

    def _content(self, message: BaseMessage) -> tuple[str, str] | None:
        role = role_of(message)
        if not role or (role == "user" and (message.name or "").casefold() in self.not_users):
            return None
        text = str(message.text)
        if len(text) <= self.view.settings.limits.message_chars:
            text = clean(text.strip(), self.view.settings)
        return (role, text) if text else None

    def _entry(self, message: BaseMessage, content: tuple[str, str], place: object) -> _Entry:
        role, text = content
        speaker = inputs.storable(message.name) if message.name else None
        id = record_id(Kind.MESSAGE, self.view.owner.key, self.thread_id, place, role, speaker, text)
        refusal, limit = None, self.view.settings.limits.message_chars
        if len(message.text) > limit:
            reason = f"The message has {len(text):,} characters; the limit is {limit:,} (limits.message_chars)."
            text, refusal = "", Receipt(Action.SKIPPED, None, reason)
        message_id = message.id and inputs.storable(message.id)
        said = Said(id=id, role=role, text=text, at=self.at, speaker=speaker, message_id=message_id)
        return _Entry(said, refusal=refusal)
