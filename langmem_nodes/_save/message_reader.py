"""One message as it is saved: whose words they are, their redacted text, and their id in the log."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import lru_cache
from itertools import accumulate, islice
from typing import Any

from langchain_core.messages import BaseMessage

from langmem_nodes._analysis.given_secrets import TALK_LENGTH, secrets_in, without
from langmem_nodes._analysis.redaction import clean, redact
from langmem_nodes._core import arguments
from langmem_nodes._core.candidates import Said
from langmem_nodes._repo.scope import Scope
from langmem_nodes._save import trusted_tools
from langmem_nodes._text.content import plain_text, words_of
from langmem_nodes._text.messages import role_of
from langmem_nodes.records import Action, Kind, Receipt, digest, record_id

_LONGEST_NAME = 256
_LONGEST_ID = 4096
_LONGEST_KEPT = 20_000
_redacted = lru_cache(maxsize=256)(redact)
"""Each node of a turn reads its messages, and those of the turn before."""


Talk = Sequence[tuple[str, str]]
"""The role and the words of some messages."""


def talk_of(messages: Sequence[BaseMessage]) -> list[tuple[str, str]]:
    """The end of the messages, without tool calls and their results."""
    spoken = ((role, words_of(message).strip()) for message in reversed(messages) if (role := role_of(message)))
    talk = ((role, arguments.storable(words[:_LONGEST_KEPT])) for role, words in spoken if words)
    return list(islice(talk, TALK_LENGTH))[::-1]


@dataclass(frozen=True, slots=True)
class Entry:
    """A message that has been read. `refusal` says why it cannot be saved."""

    said: Said
    saved: bool = False
    noted: dict[str, Any] = field(default_factory=dict)
    refusal: Receipt | None = None
    is_private: bool = False
    after_gap: bool = False
    """The conversation had something just before it that is not among the entries."""
    secrets: Sequence[str] = ()
    """Those that only the messages before it show. `said` has them, so that its keys do not depend on those."""

    @property
    def to_store(self) -> Said:
        return replace(self.said, text=without(self.secrets, self.said.text)) if self.secrets else self.said


@dataclass(frozen=True, slots=True)
class Reader:
    scope: Scope
    thread_id: str | None
    at: datetime
    not_users: set[str]

    def entry(self, message: BaseMessage, before: Talk) -> Entry | None:
        """For a message that has an id. `None` if it is not the user's or the assistant's, or has no text."""
        content = self._content(message)
        return self._entry(message, content, message.id, before) if content else None

    def with_ids(self, messages: Sequence[BaseMessage], before: Talk) -> Iterator[Entry]:
        for message in messages:
            yield from filter(None, [self.entry(message, before)])
            before = [*before[-TALK_LENGTH:], *talk_of([message])]

    def without_ids(
        self, messages: Sequence[BaseMessage], before: Talk, state: dict[str, Any] | None
    ) -> Iterator[Entry]:
        """Messages without ids are told apart by their time. With only a thread to go by (`state`), a call that
        begins with all of the previous call's messages is a retry or a longer history; any other call is new."""
        contents = zip(messages, map(self._content, messages), strict=True)
        spoken = [(message, content) for message, content in contents if content]
        chain = list(accumulate((content for _, content in spoken), digest, initial=""))[1:]
        done = chain.index(state["chain"]) + 1 if state and state.get("chain") in chain else 0
        # Calls are counted apart from the log, which a queued save has not reached yet.
        call = state.get("calls", 0) + 1 if state else 1
        repeats: Counter[tuple[str, str]] = Counter()
        for index, (message, content) in enumerate(spoken):
            repeats[content] += 1
            place = (self.at.timestamp(), repeats[content]) if state is None else (call, index)
            entry = self._entry(message, content, message.id or place, before)
            before = [*before[-TALK_LENGTH:], *talk_of([message])]
            yield replace(entry, saved=index < done, noted={"chain": chain[index], "calls": call})

    def _content(self, message: BaseMessage) -> tuple[str, str] | None:
        """Whose words they are, and their redacted text. `None` for tools, system prompts and other agents."""
        role = trusted_tools.ROLE if isinstance(message, trusted_tools.ToolResult) else role_of(message)
        if not role or (role == "user" and (message.name or "").casefold() in self.not_users):
            return None
        text = self._cleaned(words_of(message))
        return (role, text) if text and not text.isspace() else None

    def _cleaned(self, text: str) -> str:
        settings = self.scope.settings
        if len(text) > settings.limits.message_chars:
            return text
        if settings.saving.redact and len(text) <= _LONGEST_KEPT:
            return _redacted(arguments.storable(text.strip()))
        return clean(text.strip(), settings)

    def _entry(self, message: BaseMessage, content: tuple[str, str], place: object, before: Talk) -> Entry:
        role, text = content
        speaker = arguments.storable(message.name[:_LONGEST_NAME]) if message.name else None
        # The id follows from the content as it came, so it stays the same when more is learned about reading that.
        given = plain_text(message)
        wording = text if given == words_of(message) else self._cleaned(given)
        id = record_id(Kind.MESSAGE, self.scope.owner.key, self.thread_id, place, role, speaker, wording)
        refusal = None
        limit = self.scope.settings.limits.message_chars
        if len(words_of(message)) > limit:
            reason = f"The message has {len(text):,} characters; the limit is {limit:,} (limits.message_chars)."
            refusal = Receipt(Action.SKIPPED, None, reason)
            text = ""
        secrets = secrets_in([*before, (role, text)], _redacted) if before and self.scope.settings.saving.redact else ()
        message_id = arguments.storable(message.id) if message.id and len(message.id) <= _LONGEST_ID else None
        said = Said(id=id, role=role, text=text, at=self.at, speaker=speaker, message_id=message_id)
        return Entry(said, refusal=refusal, secrets=secrets)
