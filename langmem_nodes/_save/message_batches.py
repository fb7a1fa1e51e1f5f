"""Reading messages: which are the user's or the assistant's own words, and which of those are not saved yet."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import chain, pairwise, takewhile, tee
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage

from langmem_nodes._analysis.given_secrets import asks_for
from langmem_nodes._analysis.prose import follow_role_play
from langmem_nodes._core.candidates import Said
from langmem_nodes._repo import erasure, message_log, privacy, queue_index, usual_reads
from langmem_nodes._repo.scope import Scope
from langmem_nodes._save import earlier, trusted_tools, withheld
from langmem_nodes._save.batch import HEARD, Batch
from langmem_nodes._save.earlier import ASKS_FOR_SECRET, GAP
from langmem_nodes._save.message_reader import Entry, Reader, talk_of
from langmem_nodes._text import off_record
from langmem_nodes.records import Action, Receipt, digest

_ROLE_PLAY = "role_play"
"""In a thread's state, the time of the user's last turn in a role play that is going on."""

_LOOK_BACK = 64
"""In a thread that has withheld messages, how many saved ones are read again to find those."""


class Dated(NamedTuple):
    """A message of a graph's thread."""

    message: BaseMessage
    """It has an id."""
    at: datetime
    is_current: bool
    """It is part of the turn that is running."""
    is_private: bool = False
    """It is part of a turn whose `memory_mode` saves nothing."""
    before: Sequence[BaseMessage] = ()
    """The thread's last few messages before it, whoever's they are. They may show that it has a secret."""
    after_gap: bool = False
    """It follows a turn that is not among the dated messages, such as another user's."""


def unsaved(
    scope: Scope, messages: Sequence[BaseMessage], thread_id: str | None, at: datetime | None = None
) -> list[Batch]:
    """Those of the messages that an app has handed over which are not in the log yet."""
    epoch = erasure.epoch(scope)
    state = _thread_state(scope, thread_id)
    messages = trusted_tools.as_results(messages, scope.settings.saving.trusted_tools)
    reader = Reader(scope, thread_id, scope.local(at or scope.now()), _not_users(scope, messages))
    first = next(filter(None, (talk_of([message]) for message in messages)), [])
    before = earlier.talk_before(scope, thread_id, first, state)
    if all(message.id for message in messages):
        entries = list(reader.with_ids(messages, before))
    else:
        entries = list(reader.without_ids(messages, before, state if at is None and thread_id is not None else None))
    return _batches(scope, thread_id, entries, epoch, state, privacy.load(scope, thread_id), mark="latest")


def unsaved_in_thread(
    scope: Scope, dated: Sequence[Dated], thread_id: str | None, *, stateless: bool, checkpoint: str
) -> list[Batch]:
    """`unsaved` for a graph's messages, each with its id and its time.

    What stands before the last saved message is not looked at, unless the current turn begins there: an edited
    message takes the place of the old one. When `stateless`, earlier turns are known by their words, since a client
    that sends its history again gives it new ids.
    """
    epoch = erasure.epoch(scope)
    new = next((index for index, each in enumerate(dated) if each.is_current), len(dated))
    ahead, newest_first = tee(_newest_first(scope, dated, thread_id))
    current = [entry.said.id for _, entry in takewhile(lambda read: read[0] >= new, ahead)]
    with scope.backend.gathering(usual_reads.to_find_unsaved(scope, thread_id, current)):
        state = _thread_state(scope, thread_id)
        switch = privacy.load(scope, thread_id)
        entries = []
        has_met_last, to_look_back = False, _LOOK_BACK if switch.in_thread else 0
        for index, entry in newest_first:
            is_old = has_met_last and index < new
            if is_old and (to_look_back := to_look_back - 1) < 0:
                break
            entries.append(replace(entry, saved=is_old or entry.said.id == state.get("last")))
            has_met_last |= entries[-1].saved
        batches = _batches(scope, thread_id, entries[::-1], epoch, state, switch, mark="last", stateless=stateless)
        has_jobs = queue_index.get(scope.backend, scope.owner) is not None
    for index, batch in enumerate(batches):
        if batch.said:
            newest = {"checkpoint": checkpoint, "newest": digest(batch.said[-1].message_id)}
            batches[index] = replace(batch, checkpoint=checkpoint, noted=batch.noted | newest, may_have_jobs=has_jobs)
    return batches


def _newest_first(scope: Scope, dated: Sequence[Dated], thread_id: str | None) -> Iterator[tuple[int, Entry]]:
    """Reading redacts, which is slow, so it is done only as far back as the caller goes."""
    messages = trusted_tools.as_results([each.message for each in dated], scope.settings.saving.trusted_tools)
    not_users = _not_users(scope, messages)
    for index in reversed(range(len(dated))):
        # An earlier result may have come in a run's input, which a client can forge.
        each = dated[index]
        message = messages[index] if each.is_current else each.message
        if entry := Reader(scope, thread_id, scope.local(each.at), not_users).entry(message, talk_of(each.before)):
            yield index, replace(entry, is_private=each.is_private, after_gap=each.after_gap)


def unsaved_of(scope: Scope, said: Sequence[Said], thread_id: str | None, *, stateless: bool) -> list[Batch]:
    """`unsaved` for messages that `read` gave earlier, and which may be saved after later ones."""
    entries = [Entry(each, after_gap=not index) for index, each in enumerate(said)]
    state = {name: value for name, value in _thread_state(scope, thread_id).items() if name in (_ROLE_PLAY, "edited")}
    switch = privacy.load(scope, thread_id)
    return _batches(scope, thread_id, entries, erasure.epoch(scope), state, switch, mark=None, stateless=stateless)


def read(scope: Scope, dated: Sequence[Dated], thread_id: str | None) -> tuple[list[Said], list[Said]]:
    """A thread's messages as they will be saved, and the user's that will not be. It does not ask the store."""
    entries = [entry for _, entry in _newest_first(scope, dated, thread_id) if not entry.refusal][::-1]
    spoken = [entry for entry in entries if entry.said.role == "user"]
    private = {
        entry.said.id: entry.said for entry in spoken if entry.is_private or off_record.request_in(entry.said.text)
    }
    return [entry.to_store for entry in _without_turns(entries, private)], list(private.values())


def as_said(scope: Scope, dated: Sequence[Dated], thread_id: str | None) -> list[Said]:
    """Each message as the log would have it, whether or not it may be saved."""
    return [entry.said for _, entry in _newest_first(scope, dated, thread_id)]


def _without_turns(entries: Sequence[Entry], private: Collection[str]) -> list[Entry]:
    """The entries without these user messages, the replies to them, and what later replies repeat of them."""
    kept: list[Entry] = []
    unsaid: list[Said] = []
    is_in_private_turn, role_before = False, None
    for entry in entries:
        said = entry.said
        if said.id in private:
            unsaid.append(said)
        # A reply answers all the messages that the user has sent since the last one.
        if said.role == "user":
            is_in_private_turn = said.id in private or (is_in_private_turn and role_before == "user")
        role_before = said.role
        if said.id in private or entry.is_private or (is_in_private_turn and said.role != "user"):
            continue
        if unsaid and said.role == "assistant" and not entry.saved:
            entry = replace(entry, said=withheld.without_repeats(said, unsaid))
        kept.append(entry)
    return kept


def _recognised(scope: Scope, thread_id: str | None, entries: Sequence[Entry]) -> list[Entry]:
    """The entries, with each turn before the last marked as saved if its user message has been heard."""
    turns = [n for n, entry in enumerate(entries) if entry.said.role == "user"]
    # A turn that was saved late was heard without its secrets.
    keys = [{digest(thread_id, said.text) for said in (entries[n].said, entries[n].to_store)} for n in turns[:-1]]
    heard = scope.own.values(HEARD, chain(*keys))
    marked = list(entries)
    # What stands before the first user message, such as a greeting, was saved with it.
    for key, start, end in zip(keys, [0, *turns[1:]], turns[1:], strict=False):
        if not key.isdisjoint(heard):
            marked[start:end] = (replace(entry, saved=True) for entry in entries[start:end])
    return marked


def _thread_state(scope: Scope, thread_id: str | None) -> dict[str, Any]:
    return message_log.thread_state(scope.own, thread_id) if thread_id is not None else {}


def _not_users(scope: Scope, messages: Sequence[BaseMessage]) -> set[str]:
    agents = {message.name for message in messages if message.type == "ai"} | {scope.owner.agent}
    return {name.casefold() for name in (*agents, *scope.settings.saving.not_users) if name}


def _batches(
    scope: Scope,
    thread_id: str | None,
    entries: Sequence[Entry],
    epoch: int,
    state: dict[str, Any],
    switch: privacy.Privacy,
    *,
    mark: str | None,
    stateless: bool = False,
) -> list[Batch]:
    """The entries that are not in the log. Each batch notes its last one in the thread's state, under `mark`."""
    if stateless:
        entries = _recognised(scope, thread_id, entries)
    seen = {entry.said.id for entry in entries if entry.saved}
    seen.update(scope.own.get(entry.said.id for entry in entries if not entry.saved))
    kept, refusal = _permitted(scope, thread_id, entries, seen, switch, epoch, state, is_late=mark is None)
    gap = _gap_at_end(entries, kept)
    entries = _with_gaps(entries, kept)
    fresh = []
    for index, entry in enumerate(entries):
        if entry.said.id not in seen:
            seen.add(entry.said.id)
            fresh.append(index)
    entries = _with_role_play(entries, fresh, state.get(_ROLE_PLAY))
    if mark == "latest" and state.get(GAP) and fresh:
        entries[fresh[0]] = replace(entries[fresh[0]], after_gap=True)
    batches = []
    for indexes in _runs(entries, fresh, scope.settings.saving.batch_messages):
        part = [entries[index] for index in indexes]
        said = [entry for entry in part if not entry.refusal]
        noted = part[-1].noted | ({mark: part[-1].said.id} if mark else {}) | ({GAP: None} if GAP in state else {})
        batch = Batch(
            thread_id=thread_id,
            said=[entry.to_store for entry in said],
            heard={digest(thread_id, e.said.text): e.said.at for e in said if stateless and e.said.role == "user"},
            epoch=epoch,
            previous=earlier.previous(scope, thread_id, entries[: indexes[0] + 1], state),
            after_gap=part[0].after_gap,
            noted=noted,
            refused=[entry.refusal for entry in part if entry.refusal],
            stateless=stateless,
            position=state.get("passages", 0),
        )
        batches.append(batch)
    if mark == "latest" and gap and (state or batches or gap == ASKS_FOR_SECRET):
        refusal = [replace(each, noted={GAP: gap}) for each in refusal]
    return [*batches, *refusal]


def _runs(entries: Sequence[Entry], fresh: Sequence[int], size: int) -> list[list[int]]:
    """The indexes of each batch. No batch has a gap in it, so each of its messages follows the one before."""
    runs: list[list[int]] = []
    for index in fresh:
        if not runs or len(runs[-1]) == size or entries[index].after_gap:
            runs.append([])
        runs[-1].append(index)
    return runs


def _with_gaps(entries: Sequence[Entry], kept: Sequence[Entry]) -> list[Entry]:
    """The kept entries, each marked if one was left out before it."""
    ids = {entry.said.id for entry in kept if not entry.refusal}
    cut = {after.said.id for entry, after in pairwise(entries) if entry.said.id not in ids}
    return [replace(entry, after_gap=True) if entry.said.id in cut else entry for entry in kept]


def _gap_at_end(entries: Sequence[Entry], kept: Sequence[Entry]) -> str | None:
    if not entries or (kept and kept[-1].said.id == entries[-1].said.id):
        return None
    last = entries[-1].said
    return ASKS_FOR_SECRET if last.role == "assistant" and asks_for(last.text) else "left out"


def _permitted(
    scope: Scope,
    thread_id: str | None,
    entries: Sequence[Entry],
    saved: Collection[str],
    switch: privacy.Privacy,
    epoch: int,
    state: dict[str, Any],
    *,
    is_late: bool,
) -> tuple[list[Entry], list[Batch]]:
    """The entries that may be saved; and, if a message is newly withheld, the batch that notes it."""
    spoken = [entry.said for entry in entries if entry.said.role == "user"]
    off = {entry.said.id for entry in entries if entry.is_private}
    reasons = withheld.reasons(
        scope,
        switch,
        thread_id,
        [entry.said for entry in entries],
        off,
        is_late=is_late,
        edited=state.get("edited", ()),
    )
    kept = _without_turns(entries, reasons)
    if switch.is_paused:  # It also holds back a new reply to a message from before it.
        kept = [entry for entry in kept if entry.said.id in saved or not switch.covers(entry.said.at)]
    private = [said for said in spoken if said.id in reasons and said.id not in saved]
    keys = privacy.keys_of(thread_id, private)
    keys = sorted(set(keys) - privacy.listed(scope, keys)) if keys else []
    why = reasons.get(spoken[-1].id) if spoken else None
    why = why or (privacy.PAUSED if switch.is_paused and len(kept) < len(entries) else None)
    if not (keys or why):
        return kept, []
    refused = [Receipt(Action.SKIPPED, None, why)] if why else []
    return kept, [Batch(thread_id=thread_id, said=[], epoch=epoch, refused=refused, withheld=keys)]


def _with_role_play(entries: Sequence[Entry], fresh: Sequence[int], last_played: float | None) -> list[Entry]:
    """The entries, with the fresh ones marked if they are part of a role play, and noting how it stands."""
    marked, has_played = list(entries), last_played is not None
    for index in fresh:
        said, last_played = follow_role_play(entries[index].said, last_played)
        has_played |= last_played is not None
        if has_played:
            marked[index] = replace(entries[index], said=said, noted=entries[index].noted | {_ROLE_PLAY: last_played})
    return marked
