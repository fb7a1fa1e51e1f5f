"""An export, and its lines: a record's JSON, with the format's number and whose it was. This format is frozen."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from langmem_nodes._core import arguments
from langmem_nodes._core.details import passage_details
from langmem_nodes._core.settings.root import LimitSettings
from langmem_nodes._lifecycle import topics
from langmem_nodes._repo import Owner, Scope, Section, forgotten, message_log, privacy
from langmem_nodes._repo.forgotten import Entry
from langmem_nodes._repo.space import Draft, Snapshot, oldest_first
from langmem_nodes._repo.summaries import Purpose
from langmem_nodes._save import jobs
from langmem_nodes.errors import InputError
from langmem_nodes.records import Kind, Record, kind_of

logger = logging.getLogger(__name__)

FORMAT = 1

_Place = Annotated[int, Field(ge=0, le=2**31)]


class Private(BaseModel, extra="forbid", allow_inf_nan=False, defer_build=True):
    """What the user has kept out of memory. Without it, a memory that has moved would save those turns after all."""

    pauses: list[tuple[float, float | None]] = []
    """From when until when, in epoch seconds."""
    withheld: list[Annotated[str, Field(pattern="^[0-9a-z]{1,64}$")]] = []
    """Digests, and never text."""


@dataclass(frozen=True, slots=True)
class Line:
    record: Record | None
    """`None` on a line that has only `topics`, `private` or the `forgotten` that is left of a record."""
    owner: Owner | None = None
    """`None` for a bare record, which does not say where it came from."""
    thread: dict[str, Any] = field(default_factory=dict)
    """On a thread's last passage: how far the thread had been saved."""
    forgotten: Entry | None = None
    """What keeps a forgotten record's sentences out of prompts."""
    topics: dict[str, Any] | None = None
    """The owner's tree of topics, on a line of its own."""
    private: Private | None = None
    """On the user's first line."""
    redacted: bool = False
    """The import took a secret out of the record's text."""

    def to_json(self) -> dict[str, Any]:
        owner = {name: id for name, id in asdict(self.owner or Owner()).items() if id is not None}
        extras = {
            "thread": self.thread,
            "forgotten": self.forgotten and asdict(self.forgotten),
            "topics": self.topics,
            "private": self.private and self.private.model_dump(mode="json"),
        }
        record = known_fields(self.record).to_json() if self.record else {}
        return {"format": FORMAT, "owner": owner, **record, **{name: part for name, part in extras.items() if part}}


def known_fields(record: Record) -> Record:
    """The record without the fields of later versions. The format has no place for them, and nothing redacts them."""
    source, *repeats = (replace(source, _unknown={}) for source in record.sources)
    changes = tuple(replace(change, _unknown={}) for change in record.changes)
    return replace(record, source=source, repeats=tuple(repeats), changes=changes, _unknown={})


def read(data: Mapping[str, Any], limits: LimitSettings) -> Line:
    """Check everything that the library will later rely on, since the file may have been edited."""
    fields = dict(data)
    given = fields.pop("format", FORMAT)
    if given not in (FORMAT, str(FORMAT)):
        raise InputError(f"Its format is {arguments.show(given)}; this version reads {FORMAT}. Upgrade langmem-nodes.")
    extras = {name: fields.pop(name, None) for name in ("owner", "thread", "forgotten", "topics", "private")}
    for name in fields:
        if name not in Record.__dataclass_fields__ or name == "_unknown":
            raise InputError(f"A record has no field {arguments.show(name)}. Put your own fields in metadata.")
    try:
        checked = _Extras.model_validate(extras)
        filled = {name: value for name, value in fields.items() if value is not None}
        needs_record = filled or not (checked.forgotten or checked.topics or checked.private)
        record = _records().validate_python(filled) if needs_record else None
        _Thread.model_validate(checked.thread or {})
        if record:
            _check_details(record)
    except ValidationError as error:
        problem = error.errors()[0]
        name = ".".join(map(str, problem["loc"]))
        found = "missing" if problem["type"] == "missing" else f"{arguments.show(problem['input'])}. {problem['msg']}"
        raise InputError(f"{name} is {found}.") from None
    if record:
        record = known_fields(record)
        _check(record, limits)
    ids = {name: arguments.identifier(id, name) for name, id in checked.owner or () if id is not None}
    owner = Owner(**ids) if checked.owner else None
    return Line(record, owner, checked.thread or {}, checked.forgotten, extras["topics"], checked.private)


def _check(record: Record, limits: LimitSettings) -> None:
    if record.kind is Kind.NOTE:
        raise InputError("It is a working note, which is not stored. Save it with note() or remember().")
    if kind_of(record.id) is not record.kind or len(record.id) > 128:
        raise InputError(f"id is {arguments.show(record.id)}, which is not a {record.kind}'s id. Leave the id out.")
    if record.kind is not Kind.MESSAGE:
        arguments.text(record.text, "text", max(limits.message_chars, limits.record_chars))
    arguments.share(record.confidence, "confidence")
    arguments.share(record.importance, "importance")
    arguments.metadata(record.metadata, limits)
    for name in ("created_at", "valid_from", "valid_until", "expires_at", "accessed_at"):
        if time := getattr(record, name):
            arguments.moment(time, name)
    for at in [source.at for source in record.sources] + [change.at for change in record.changes]:
        arguments.moment(at, "at")
    if not all(change.action for change in record.changes):
        raise InputError('An entry of changes has an empty action. Name what happened, such as "saved".')


def _check_details(record: Record) -> None:
    """An app's extractor may use the names of another kind's details as it likes."""
    _Details.model_validate(record.details)
    if record.kind is Kind.MESSAGE:
        _Logged.model_validate(record.details)
        if "parts" in record.details and "part" not in record.details:
            raise InputError("details has parts and no part. Number the passages of a message from 0.")
    if record.kind is Kind.KNOWLEDGE:
        _Passage.model_validate(record.details)
    if record.kind is Kind.LESSON:
        _Lesson.model_validate(record.details)
    if "sources" in record.details and (record.kind is Kind.SUMMARY or "summary" in record.details):
        _Summary.model_validate(record.details)


def _aware(time: str) -> str:
    arguments.moment(datetime.fromisoformat(time), "it")
    return time


_Time = Annotated[str, AfterValidator(_aware)]


@cache
def _records() -> TypeAdapter[Record]:
    return TypeAdapter(Record)


def _noted(name: str) -> str:
    if name in ("draft", "thread_id", "new"):
        raise ValueError("it is not noted on a thread")
    return name


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True)


class _Owner(_Strict, extra="forbid"):
    tenant: str | int | None = None
    user: str | int | None = None
    agent: str | int | None = None
    project: str | int | None = None


class _Extras(BaseModel, defer_build=True):
    owner: _Owner | None
    thread: dict[Annotated[str, AfterValidator(_noted)], Any] | None
    forgotten: Entry | None
    topics: dict[Literal["topics"], list[Annotated[list[str], Field(min_length=2, max_length=2)]]] | None
    private: Private | None


class _Mark(_Strict):
    record: str
    quote: str = ""
    state: str
    at: _Time


class _DueDate(_Strict):
    by: str
    text: str
    due: _Time | None
    holds: bool


class _Details(_Strict):
    """The details that are read of any record."""

    part: _Place = 0
    parts: Annotated[int, Field(ge=1, le=100_000)] = 1
    position: _Place = 0
    original: str = ""
    marks: list[_Mark] = []
    marked: list[str] = []
    hidden: list[str] = []
    summaries: list[str] = []
    apart: list[str] = []
    moved_task: str = ""
    act_dates: list[_DueDate] = []


class _Logged(_Strict):
    page: str = ""
    turn: _Place = 0


class _Passage(_Strict):
    headings: list[str] = []
    page_label: str = ""


class _Summary(_Strict):
    summary: Annotated[Purpose, Field(strict=False)]
    sources: list[str]
    limit: _Place
    heading: str = ""


class _Episode(_Strict):
    situation: str
    action: str
    outcome: str
    error: str = ""


class _Lesson(_Strict):
    situation: str = ""
    trigger: str = ""
    episodes: list[_Episode] = []
    helped: _Place = 0
    failed: _Place = 0
    voted_at: _Time = ""
    faded_at: _Time = ""


class _Thread(_Strict):
    last: str = ""
    latest: str = ""
    chain: str = ""
    calls: _Place = 0


_RECOUNTED = ("thread_id", "passages", "messages")


def export(scope: Scope) -> Iterator[Line]:
    """The user's own space, then each agent's and project's. An agent's scope gives only what is private to it."""
    lines = _stored_lines(scope)
    is_user = scope.owner.user is not None and scope.owner == scope.owner.general
    switch = privacy.load(scope) if is_user else None
    if switch and (switch.pauses or switch.has_withheld):
        private = Private(pauses=switch.pauses, withheld=privacy.all_withheld(scope))
        # It gets a line of its own only to keep the switch, so that an empty memory has an empty export.
        if first := next(lines, Line(None, scope.owner) if switch.is_paused else None):
            yield replace(first, private=private)
    yield from lines


def _stored_lines(scope: Scope) -> Iterator[Line]:
    stored = Snapshot(scope.own)
    for space in sorted(
        scope.own.with_agents(), key=lambda space: (space.owner.project or "", space.owner.agent or "")
    ):
        owner = space.owner
        if queued := len(jobs.listed(space)):
            logger.warning(
                "The export lacks saves that are still queued (%d). Export again once they are done.", queued
            )
        records = scope.components.access_counts.fill(space, sorted(stored.records(owner), key=_order))
        hidden = forgotten.read(Draft(space))
        last = {record.source.thread_id: record.id for record in records if record.kind is Kind.MESSAGE}
        for record in records:
            line = Line(record, owner, forgotten=hidden.pop(record.id, None))
            thread_id = record.source.thread_id
            if thread_id is not None and last.get(thread_id) == record.id:
                state = stored.value(owner, Section.THREADS, message_log.thread_key(thread_id)) or {}
                line = replace(line, thread={name: value for name, value in state.items() if name not in _RECOUNTED})
            yield line
        yield from (Line(None, owner, forgotten=entry) for entry in hidden.values())
        if tree := stored.value(owner, *topics.ITEM):
            yield Line(None, owner, topics=tree)


def _order(record: Record) -> tuple[Any, ...]:
    """Records oldest first, then each thread in the order in which it was logged."""
    if record.kind is not Kind.MESSAGE:
        return (0, *oldest_first(record))
    return (1, run_of(record), passage_details(record).get("position", 0), record.id)


def run_of(passage: Record) -> tuple[str, str]:
    """What the passages that follow one another share: a thread, or without one the start of their page's key."""
    if passage.source.thread_id is not None:
        return passage.source.thread_id, ""
    return "", str(passage_details(passage).get("page", "")).rpartition("-")[0]
