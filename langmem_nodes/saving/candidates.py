"""What extractors read and what they give back."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any, Self

from langmem_nodes.records import Kind

PLAINLY_STATED = 0.95
"""The confidence of what a message says outright. At this, a user's stated change replaces any record."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Said:
    """One message as an extractor sees it: text only, secrets redacted."""

    id: str
    """The id that it has in the message log."""
    role: str
    """`"user"` or `"assistant"`."""
    text: str
    at: datetime
    speaker: str | None = None
    """The message's `name`. Two named speakers are two people."""
    message_id: str | None = None

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None} | {"at": self.at.isoformat()}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(**{**data, "at": datetime.fromisoformat(data["at"])})


@dataclass(frozen=True, slots=True, kw_only=True)
class Candidate:
    """Something that may be worth remembering. It is gated and reconciled before it is a record."""

    text: str
    kind: Kind = Kind.FACT
    confidence: float = 0.9
    importance: float = 0.5
    said_id: str | None = None
    """The `Said.id` of the message that supports it."""
    quote: str | None = None
    """The words of that message that support it, exactly."""
    valid_from: datetime | None = None
    """When it happened or began to hold, if the message says so."""
    explicit: bool = False
    """The user asked for it to be remembered."""
    topic: str | None = None
    details: dict[str, Any] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        data = asdict(self) | {"kind": str(self.kind), "valid_from": self.valid_from and self.valid_from.isoformat()}
        implied = {"quote": self.text, "importance": 0.5, "explicit": False, "details": {}}
        return {name: value for name, value in data.items() if value is not None and value != implied.get(name)}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        time = data.get("valid_from")
        read = {"kind": Kind(data["kind"]), "valid_from": time and datetime.fromisoformat(time)}
        return cls(**{"quote": data["text"], **data, **read})


class Relation(StrEnum):
    """How a later statement stands to an earlier one."""

    SAME = "same"
    CHANGE = "change"
    """The later one says that the earlier one has stopped holding."""
    CONFLICT = "conflict"
    """Both cannot be true, and no change is stated."""
    COMPATIBLE = "compatible"
    """Both can be true, or it is unclear."""
