"""Whose each checkpointed thread is, and who said its recent messages and when.

It is kept in the store because a client can set a graph's state. It holds digests of messages, never their text.

The record of a thread that is one user's alone is changed under that user's lock, so that a turn can write it together
with their words. Any other has a lock of its own.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple, Self

from langgraph.store.base import Item, PutOp

from langmem_nodes._repo import erasure
from langmem_nodes._repo.backend import Backend
from langmem_nodes._repo.message_log import thread_key, thread_passages
from langmem_nodes._repo.owner import ROOT, TURNS, Owner, Section, owner_of, system_namespace
from langmem_nodes._repo.space import Draft, Space
from langmem_nodes._store.extras import Address, Namespace
from langmem_nodes.records import digest

REFUSALS = system_namespace("refusals")
JOINED = "joined"
"""The section that lists the threads in which a user has had a turn."""

_KEPT_ARRIVALS = 64


class Arrival(NamedTuple):
    """How a message came into a thread. Its speaker and its time never change afterwards."""

    user: str | None
    """`None` for words that are saved to nobody, such as an operator's."""
    at: str
    """In ISO format."""
    message_id: str | None = None
    """The id that it is saved under. A worker's copy of a message has the original's."""
    is_answer: bool = False
    """It came with a resume, so it begins no turn."""
    follows: str | None = None
    """The id of the last message that the thread had by then. What is added after that answers this one."""
    mode: str = "on"
    """The `memory_mode` of its run."""
    project: str | None = None
    is_stopped: bool = False
    """The app ended its turn before a model saw it, so it is not saved, unless that turn is run again."""
    run_began: float = 0
    """When the last run that brought it began, in epoch seconds. An edit may be dated earlier than that."""


class Options(NamedTuple):
    """What a run's context says of its memory, besides whose it is. `None` where it says nothing."""

    mode: str | None = None
    project: str | None = None
    timezone: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry:
    """What one run adds to a thread's record."""

    thread_id: str
    owner: Owner | None
    """`None` when the run was refused."""
    arrivals: Mapping[str, Arrival]
    """By message key."""
    made: float
    """When the run began, in epoch seconds."""
    sharing: bool = False
    """The setting `shared_threads`."""
    is_branch: bool = False
    """The run has been admitted for another user, and the graph itself brings this one in."""
    is_tentative: bool = False
    """The thread had messages, and the store was not there to say whose they are."""
    replaces: float | None = None
    """The `written_at` of a record whose thread has been deleted since."""
    leftovers: tuple[str, ...] = ()
    """The keys of the messages that an erase could not delete."""
    refused: Owner | None = None
    """The user whose run was refused. Their words stay in the thread's checkpoints, which an erase has to report."""
    checkpointer: str = ""
    checkpoint: str = ""
    """One of the thread's, by which an erase tells it from a thread of the same id in another saver."""
    options: Options | None = None
    """Those of a run that begins a turn."""
    stops: Mapping[str, bool] = field(default_factory=dict)
    """By message key, a new value of `Arrival.is_stopped`."""
    retried: Sequence[str] = ()
    """The keys of messages that their speaker has sent again, to begin their turn anew."""
    is_named_at_start: bool | None = None
    sorts_out: bool = False
    """Its `leftovers` are all that is not the owner's in a thread that changed hands under 0.1.0."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Thread:
    """A thread's record. An empty one stands for a thread that nobody has run."""

    tenant: str | None = None
    users: tuple[str, ...] = ()
    """Its first user, and those of its parallel branches."""
    is_shared: bool = False
    """Others have spoken in it too."""
    latest: str | None = None
    """The user who began the latest turn."""
    arrivals: Mapping[str, Arrival] = field(default_factory=dict)
    """By message key, in the order of their runs."""
    hidden: frozenset[str] = frozenset()
    """The keys of messages that no prompt may show: a refused run's, and an erased user's."""
    is_cut_off: bool = False
    """Its latest turn was refused or erased, and cannot be resumed."""
    is_erased: bool = False
    options: Options = field(default_factory=Options)
    """Those of the latest turn, for a resume that has no context."""
    is_named_at_start: bool | None = None
    """Whether its runs name their user themselves. If a node names another for a subgraph, the gate cannot judge."""
    old_speakers: Mapping[str, str | None] | None = None
    """In a thread that changed hands under 0.1.0: by `id_key`, the user whose log has a message. `None` for another
    tenant's. It is kept until a turn has sorted the thread out."""
    written_at: float = field(default=0, compare=False)
    """When the store took it, in epoch seconds."""

    @property
    def is_claimed(self) -> bool:
        return bool(self.users) or self.is_shared

    @property
    def sole_user(self) -> Owner | None:
        """The user, if the thread is one user's alone."""
        return Owner(self.tenant, self.users[0]) if self.users and not self.is_shared else None

    def admits(self, owner: Owner, *, sharing: bool) -> bool:
        return not self.is_claimed or (owner.tenant == self.tenant and (sharing or owner.user in self.users))

    def after(self, entry: Entry) -> Self:
        """The record with the entry applied. Applying one twice changes nothing."""
        thread, owner = self, entry.owner
        if entry.replaces == self.written_at:
            thread = type(self)(hidden=self.hidden.union(self.arrivals))
        new = {key: arrival for key, arrival in entry.arrivals.items() if key not in thread.arrivals}
        if not (owner and owner.user and thread.admits(owner, sharing=entry.sharing or entry.is_branch)):
            return replace(thread, hidden=thread.hidden.union(new), is_cut_off=thread.is_cut_off or bool(new))
        users = thread.users
        if not thread.is_claimed or (entry.is_branch and not entry.sharing and owner.user not in users):
            users = (*users, owner.user)
        arrivals = {**thread.arrivals, **new}
        for key in arrivals.keys() & entry.retried:
            arrivals[key] = arrivals[key]._replace(run_began=max(entry.made, arrivals[key].run_began))
        # An entry that was held in an outage comes after later ones.
        arrivals = dict(sorted(arrivals.items(), key=lambda item: item[1].run_began))
        for key in entry.stops.keys() & arrivals.keys():
            arrivals[key] = arrivals[key]._replace(is_stopped=entry.stops[key])
        is_latest = not new or next(reversed(arrivals)) in new
        return replace(
            thread,
            tenant=owner.tenant,
            users=users,
            is_shared=thread.is_shared or owner.user not in users or len(users) > 1,
            latest=owner.user if is_latest and not entry.is_branch else thread.latest,
            arrivals=arrivals,
            hidden=thread.hidden.union(entry.leftovers).difference(new),
            is_cut_off=thread.is_cut_off and not (new and is_latest),
            is_erased=False,
            options=entry.options or thread.options,
            is_named_at_start=thread.is_named_at_start if entry.is_named_at_start is None else entry.is_named_at_start,
            old_speakers=None if entry.sorts_out else thread.old_speakers,
        )

    def without(self, erased: Callable[[Owner], bool]) -> Self:
        """The record with no trace of the erased users, but for the keys of their messages."""

        def stays(user: str | None) -> bool:
            return not erased(Owner(self.tenant, user))

        kept = {key: arrival for key, arrival in self.arrivals.items() if stays(arrival.user)}
        users, hidden = tuple(filter(stays, self.users)), self.hidden | (self.arrivals.keys() - kept.keys())
        if not users and not (self.is_shared and stays(None)):
            return type(self)(hidden=self.hidden.union(self.arrivals), is_erased=True)
        latest = self.latest if stays(self.latest) else None
        is_cut_off = self.is_cut_off or latest != self.latest
        old = self.old_speakers and {key: user if stays(user) else None for key, user in self.old_speakers.items()}
        thread = replace(self, users=users, latest=latest, arrivals=kept, hidden=hidden, is_cut_off=is_cut_off)
        return replace(thread, options=Options(), old_speakers=old)


def address(thread_id: str) -> Address:
    return TURNS, thread_key(thread_id)


def read(backend: Backend, thread_id: str) -> Thread:
    item = next(iter(backend.items([address(thread_id)]).values()), None)
    if item and "turns" in item.value:
        return _from_first_format(backend, thread_id, item)
    if not item or "arrivals" not in (value := item.value):
        return Thread()
    return Thread(
        tenant=value["tenant"],
        users=tuple(value["users"]),
        is_shared=value["shared"],
        latest=value["latest"],
        arrivals={key: Arrival(*arrival) for key, *arrival in value["arrivals"]},
        hidden=frozenset(value["hidden"]),
        is_cut_off=value["cut_off"],
        is_erased=value["erased"],
        options=Options(*value.get("options", ())),
        is_named_at_start=value.get("named_at_start"),
        old_speakers=value.get("old_speakers"),
        written_at=item.updated_at.timestamp(),
    )


@contextmanager
def _locked(backend: Backend, thread_id: str, sole_user: Owner | None = None) -> Iterator[Thread]:
    """The record, under its lock. Which lock that is depends on the record, so `sole_user` is a first guess."""
    while True:
        lock: Namespace = sole_user.root if sole_user else (*TURNS, thread_key(thread_id))
        with backend.lock(lock):
            thread = read(backend, thread_id)
            if thread.sole_user == sole_user:
                yield thread
                return
        sole_user = thread.sole_user


def add_to(draft: Draft, entry: Entry) -> Thread | None:
    """`record`, as part of a write of the user's. `None` if nothing was added, since the thread is not theirs alone."""
    user, before = draft.space.owner.general, read(draft.space.backend, entry.thread_id)
    if not (user == entry.owner == before.sole_user and before.latest == user.user):
        return None
    after = before.after(entry)
    draft.set_item(address(entry.thread_id), _to_value(after, keep=max(_KEPT_ARRIVALS, len(entry.arrivals))))
    return after


def record(backend: Backend, entry: Entry, sole_user: Owner | None = None) -> Thread:
    """Apply the entry to the stored record, and list the thread for a user who is new to it.

    `sole_user` is that of the record as the caller last saw it.
    """
    key, owner, puts = thread_key(entry.thread_id), entry.owner, []
    expected = erasure.addresses(owner) if owner else ()
    with backend.gathering(expected), _locked(backend, entry.thread_id, sole_user) as before:
        if owner and (owner.tenant, owner.user) != (before.tenant, before.latest):
            if erasure.erased_since(backend, owner, entry.made):
                entry = replace(entry, owner=None)
            listed = {"thread_id": entry.thread_id, "checkpointer": entry.checkpointer, "checkpoint": entry.checkpoint}
            puts.append(PutOp(owner.namespace(JOINED), key, listed, index=False))
        after = before.after(entry)
        if not (entry.owner and after.admits(entry.owner, sharing=entry.sharing)):
            puts = []
        if entry.refused:
            tenant, user, *_ = erasure.keys(entry.refused)
            listed = {"tenant": tenant, "user": user, "refused_in": entry.thread_id}
            puts.append(PutOp(REFUSALS, f"{user}-{key}", listed, index=False))
        if puts or after != before:
            backend.write([*puts, _put(key, after, keep=max(_KEPT_ARRIVALS, len(entry.arrivals)))])
    return after


def take_refusals(backend: Backend, keys: Sequence[str]) -> list[str]:
    """The threads in which runs of the owners with these `erasure.keys` were refused. They are listed no longer."""
    items = backend.scan(REFUSALS, dict(zip(("tenant", "user"), keys, strict=False)))
    backend.write([PutOp(REFUSALS, item.key, None) for item in items])
    return [item.value["refused_in"] for item in items]


def disown(backend: Backend, thread_id: str, erased: Callable[[Owner], bool], message_ids: Iterable[str]) -> None:
    """Take erased users out of a thread's record, so that what is left of their messages is neither shown nor saved."""
    key = thread_key(thread_id)
    with _locked(backend, thread_id) as before:
        after = before.without(erased)
        after = replace(after, hidden=after.hidden.union(map(id_key, message_ids)))
        if after != before:
            backend.write([_put(key, after, keep=len(after.arrivals))])


def id_key(message_id: str | None) -> str:
    """In `Thread.hidden`, it stands for every wording of a message."""
    return digest("id", message_id)


def dump_entry(entry: Entry) -> dict[str, Any]:
    fields = asdict(replace(entry, arrivals={})) | {"options": entry.options and list(entry.options)}
    return fields | {"arrivals": [[key, *arrival] for key, arrival in entry.arrivals.items()]}


def load_entry(value: Mapping[str, Any]) -> Entry:
    fields = {name: value[name] for name in Entry.__dataclass_fields__ if name in value}
    fields["options"] = value.get("options") and Options(*value["options"])
    fields["arrivals"] = {key: Arrival(*arrival) for key, *arrival in value["arrivals"]}
    for name in ("owner", "refused"):
        fields[name] = value[name] and Owner(**value[name])
    return Entry(**fields)


def _put(key: str, thread: Thread, *, keep: int) -> PutOp:
    return PutOp(TURNS, key, _to_value(thread, keep=keep), index=False)


def _to_value(thread: Thread, *, keep: int) -> dict[str, Any]:
    # A list, since PostgreSQL's JSON does not keep the order of an object's keys.
    arrivals = [[name, *arrival] for name, arrival in thread.arrivals.items()]
    return {
        "tenant": thread.tenant,
        "users": list(thread.users),
        "shared": thread.is_shared,
        "latest": thread.latest,
        "arrivals": arrivals[max(0, len(arrivals) - keep) :],
        "hidden": sorted(thread.hidden),
        "cut_off": thread.is_cut_off,
        "erased": thread.is_erased,
        "options": list(thread.options),
        "named_at_start": thread.is_named_at_start,
        "old_speakers": thread.old_speakers,
    }


def _from_first_format(backend: Backend, thread_id: str, item: Item) -> Thread:
    """0.1.0 kept the latest speaker and the keys of their turns, and set `since` if the thread had changed hands."""
    value, written_at = item.value, item.updated_at.timestamp()
    if not value.get("user"):
        return Thread(hidden=frozenset(value["turns"]), is_erased=True, written_at=written_at)
    latest = Owner(value.get("tenant"), value["user"])
    listed = backend.scan((ROOT,), {"thread_id": thread_id}) if value.get("since") else []
    joined = sorted((each for each in listed if each.namespace[-1] == JOINED), key=lambda each: each.created_at)
    members = [owner_of(each.namespace) for each in joined] or [latest]
    first, keys = members[0], value["turns"]
    # Only the last turn's time is known. The others get the earliest possible, so that they replace nothing newer.
    arrivals = dict.fromkeys(keys, Arrival(latest.user, item.created_at.isoformat()))
    arrivals[keys[-1]] = Arrival(latest.user, item.updated_at.isoformat())
    speakers: dict[str, str | None] = {}
    for owner in (owner_of(each.namespace) for each in listed if each.namespace[-1] == Section.THREADS):
        for passage in thread_passages(Space(backend, owner), thread_id):
            key, user = id_key(passage.source.message_id), owner.user if owner.tenant == first.tenant else None
            speakers[key] = user if speakers.get(key, user) == user else None
    # A key that no message has says that the thread has had another tenant's user, who may have logged nothing.
    speakers |= {"": None} if any(member.tenant != first.tenant for member in members) else {}
    is_intruder = latest.tenant != first.tenant
    return Thread(
        tenant=first.tenant,
        users=(first.user or "",),
        is_shared=len(members) > 1,
        latest=first.user if is_intruder else latest.user,
        arrivals={} if is_intruder else arrivals,
        hidden=frozenset(keys if is_intruder else ()),
        is_cut_off=is_intruder,
        old_speakers=speakers if len(members) > 1 else None,
        written_at=written_at,
    )
