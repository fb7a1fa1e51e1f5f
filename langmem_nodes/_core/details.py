"""The keys of `Record.details`, by kind. It stays a plain dict, which also holds an app's schemas and unknown keys."""

from dataclasses import replace
from datetime import datetime
from typing import Any, TypedDict, Unpack, cast

from langmem_nodes.records import Record

EDITED = "It was edited."
"""The reason in the history of a record's earlier wording."""
COMPLETED = "completed"
"""The action in the history of a task that `complete` closed."""
MOVED = "moved"
"""The action in the history of a task that a message gave another date."""


class Mark(TypedDict):
    """Words of a passage that no longer hold, or must not be shown."""

    record: str
    quote: str
    state: str | None
    at: str


class DueDate(TypedDict):
    """A date that a task was given, and its wording for that date."""

    by: str
    """The act that gave it. Empty for the first."""
    text: str
    due: str | None
    holds: bool


class StatementDetails(TypedDict, total=False):
    """What upkeep notes on a record of any kind."""

    marked: list[str]
    """The passages that carry a `Mark` for it."""
    hidden: list[str]
    """While it is forgotten, its words that were taken out of other records."""
    summaries: list[str]
    apart: list[str]
    """Records that it must not be merged with, or flagged against."""
    twin_of: str
    """The record that it was forgotten with."""
    retracted: bool
    """It was forgotten because its thread went on along another branch, and comes back with that branch."""
    aliases: list[str]
    """For a record that `alias` wrote, a name and then its other names."""
    withdrawn: bool
    """It was forgotten as if it had never been said, so what it had replaced holds again."""
    is_act: bool
    """It stands for what a message did to another record."""
    takes_back: bool
    """It is an act that says that what it replaces never held."""
    moved_task: str
    """For an act, the task that it gave another date."""
    act_dates: list[DueDate]
    """For a task that was moved, oldest first."""
    unmerged: bool
    edited: bool
    """It is the earlier wording of an edited record."""
    topic_tree: str | None
    """The version of the topic tree that it was filed under."""
    imported: dict[str, Any]


class PassageDetails(TypedDict, total=False):
    """A passage of a logged message or of a document."""

    page: str
    position: int
    turn: int
    part: int
    parts: int
    document: str
    headings: list[str]
    page_label: str
    """Where in its document it stands, such as "page 4"."""
    marks: list[Mark]
    checkpoint: str
    """The thread's checkpoint when the message was saved, by which a fork from an earlier one is known to undo it."""
    after_gap: bool
    """The message before it in the conversation is not the one before it in the log."""
    original: str
    """Its text before forgotten words were cut."""


class SummaryDetails(TypedDict, total=False):
    summary: str
    """Its purpose."""
    sources: list[str]
    basis: str
    """A digest of the texts that it was written from."""
    by: str
    """Who worded it: "model", "extract", or "extract after model" if its words were refused."""
    heading: str
    limit: int


class LessonDetails(TypedDict, total=False):
    situation: str
    action: str
    outcome: str
    trigger: str
    episodes: list[dict[str, Any]]
    fix: dict[str, Any]
    """Its advice as data, if it came from a corrected call."""
    helped: int
    failed: int
    voted_at: str
    faded_at: str


class NoteDetails(TypedDict, total=False):
    promoted: str
    """The event that it became."""


class _Details(StatementDetails, PassageDetails, SummaryDetails, LessonDetails, NoteDetails):
    pass


def statement_details(record: Record) -> StatementDetails:
    return cast(StatementDetails, record.details)


def passage_details(record: Record) -> PassageDetails:
    return cast(PassageDetails, record.details)


def summary_details(record: Record) -> SummaryDetails:
    return cast(SummaryDetails, record.details)


def lesson_details(record: Record) -> LessonDetails:
    return cast(LessonDetails, record.details)


def note_details(record: Record) -> NoteDetails:
    return cast(NoteDetails, record.details)


def with_details(record: Record, *, without: tuple[str, ...] = (), **details: Unpack[_Details]) -> Record:
    """The record with these details set, and those `without` removed. An empty one is removed too."""
    removed = {*without, *(name for name, value in details.items() if not value)}
    merged = {**record.details, **details}
    return replace(record, details={name: value for name, value in merged.items() if name not in removed})


def is_expired(record: Record, at: datetime) -> bool:
    """Whether its `expires_at` has passed by then, whatever its status."""
    return record.expires_at is not None and record.expires_at <= at


def was_edited(record: Record) -> bool:
    """Whether it is the earlier wording of an edited record. 0.1.0 said so only in its history."""
    return statement_details(record).get("edited", False) or any(c.reason.endswith(EDITED) for c in record.changes)
