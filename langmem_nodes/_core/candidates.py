"""What extractors read and what they give back."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any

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
    in_character: bool = False
    """A role play that an earlier message began is still going on."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Candidate:
    """A statement that an `Extractor` proposes. It becomes a record if it passes the gate and repeats no other.

    Example:
        >>> from langmem_nodes import Candidate, Kind
        >>> Candidate(text="Prefers trains", kind=Kind.PREFERENCE).confidence
        0.9
    """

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
    about: str | None = None
    """`"user"`, `"other"` for another person or a pet, or `"thing"`; `None` if the extractor does not say."""
    only_as_change: bool = False
    """It is saved only if it replaces or disputes a record, as "stop suggesting Tesco" may."""
    details: dict[str, Any] = field(default_factory=dict)


class Relation(StrEnum):
    """How a later statement stands to an earlier one."""

    SAME = "same"
    CHANGE = "change"
    """The later one says that the earlier one has stopped holding."""
    CONFLICT = "conflict"
    """Both cannot be true, and no change is stated."""
    COMPATIBLE = "compatible"
    """Both can be true, or it is unclear."""


def dump_said(said: Said) -> dict[str, Any]:
    data = {name: getattr(said, name) for name in said.__dataclass_fields__} | {"at": said.at.isoformat()}
    return {name: value for name, value in data.items() if value is not None and value is not False}


def load_said(data: Mapping[str, Any]) -> Said:
    return Said(**{**_known_fields(Said, data), "at": datetime.fromisoformat(data["at"])})


def dump_candidate(candidate: Candidate) -> dict[str, Any]:
    """JSON without what `load_candidate` can fill in, since reports are checkpointed."""
    time = candidate.valid_from
    data = asdict(candidate) | {"kind": str(candidate.kind), "valid_from": time and time.isoformat()}
    implied = {"quote": candidate.text, "importance": 0.5, "explicit": False, "only_as_change": False, "details": {}}
    return {name: value for name, value in data.items() if value is not None and value != implied.get(name)}


def load_candidate(data: Mapping[str, Any]) -> Candidate:
    time = data.get("valid_from")
    read = {"kind": Kind(data["kind"]), "valid_from": time and datetime.fromisoformat(time)}
    return Candidate(**{"quote": data["text"], **_known_fields(Candidate, data), **read})


def _known_fields(kind: type[Said | Candidate], data: Mapping[str, Any]) -> dict[str, Any]:
    """A queued save or a checkpoint may have been written by a later version, with more fields."""
    return {name: data[name] for name in data.keys() & kind.__dataclass_fields__.keys()}
