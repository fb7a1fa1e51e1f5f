"""What the formats find in an import. Nothing here is particular to one product."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from langmem_nodes._repo import Owner
from langmem_nodes._transfer.fields import Fields
from langmem_nodes._transfer.lines import Line
from langmem_nodes.errors import InputError
from langmem_nodes.records import Kind


@dataclass(frozen=True, slots=True, kw_only=True)
class Statement:
    """Another product's memory."""

    text: str
    key: str = ""
    """The same in every export of it from the other product, so that it is imported once."""
    kind: Kind = Kind.FACT
    created_at: datetime | None = None
    updated_at: datetime | None = None
    valid_from: datetime | None = None
    """Such as a task's due date, which need not be in its text."""
    expires_at: datetime | None = None
    role: str = "app"
    speaker: str | None = None
    thread_id: str | None = None
    confidence: float | None = None
    importance: float = 0.5
    tags: tuple[str, ...] = ()
    metadata: dict[str, Any] = field(default_factory=dict)
    origin: dict[str, Any] = field(default_factory=dict)
    """The product's name and those of its fields that a record has no place for."""
    retired: str | None = None
    """Its state there, such as "deleted" or "paused", if it is no longer in use."""
    owner: Owner | None = None
    namespace: tuple[str, ...] = ()

    @property
    def said_at(self) -> datetime | None:
        """Its text may have been rewritten, so it was said when it was last updated."""
        return max(filter(None, (self.created_at, self.updated_at)), default=None)


@dataclass(frozen=True, slots=True, kw_only=True)
class Message:
    role: str | None
    """`None` if only the speaker's name is known. Whether that is the user depends on whose import it is."""
    text: str
    id: str | None = None
    speaker: str | None = None
    at: datetime | None = None
    thread_id: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    owner: Owner | None = None
    label: str = ""
    """What the file calls the speaker, even if that is a role such as "agent"."""
    memory: Statement | None = None
    """The same line as a memory with an author, which it is if nobody else speaks."""


@dataclass(frozen=True, slots=True)
class Skipped:
    reason: str


@dataclass(frozen=True, slots=True)
class Page:
    """The import holds one page of a longer list."""

    key: str
    """The same for two copies of one page."""
    size: int
    total: int | None
    is_last: bool


@dataclass(frozen=True, slots=True)
class Part:
    """Something inside an item. Each part is read alone, so that a damaged one costs only itself."""

    place: str
    item: Any
    read: "Reader | None" = None
    """Left out, the part may be in any format."""
    owner: Owner | None = None
    """Whose its contents are, unless they say."""


Content = Line | Statement | Message | Skipped | InputError
Found = Content | Page | Part
Reader = Callable[[Fields], Iterable[Found]]


@dataclass(frozen=True, slots=True)
class Entry:
    """One record, statement or message, or why it is not saved."""

    place: str
    """For a person: "line 3", or "line 3, message 2"."""
    content: Content
    conversation: str = ""
    """The place of the conversation that a message stood in."""

    @property
    def owner(self) -> Owner | None:
        """Whose it was, if it says."""
        return None if isinstance(self.content, Skipped | InputError) else self.content.owner
