"""The turn log: what each turn recalled and saved, by id, in a section of its owner's.

A turn's notes gather in the process as a `Part`, and are stored by the write that saves the turn, so the log costs it
no commit. A part that no write takes, as in a graph that only recalls, is stored a little later, like access counts.
One turn may thus leave several parts, such as its own and that of its queued save. Readers join them by their key.
"""

import atexit
import logging
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from langgraph.store.base import SearchOp

from langmem_nodes._core.candidates import Said
from langmem_nodes._repo import erasure
from langmem_nodes._repo.owner import Owner
from langmem_nodes._repo.scope import Scope
from langmem_nodes._repo.space import Draft, Space
from langmem_nodes._store.extras import Address
from langmem_nodes.errors import RunError
from langmem_nodes.records import Action, Receipt, digest

logger = logging.getLogger(__name__)

SAVE = "save"
"""The name of the step that ends with the turn's write."""

_SECTION = "turnlog"
_RANGE = "range"
"""The item that holds the numbers of the first stored part and of the next one."""
_LONGEST_TURN = 900
_MOST_RECEIPTS = 50
_MOST_MESSAGES = 16
_MOST_DELETES = 64
_LONGEST_REASON = 300
_QUOTED = re.compile(r"(?<!\w)['\"“].*['\"”](?!\w)", re.DOTALL)


@dataclass(eq=False, slots=True)
class Part:
    """What is known of a turn and is not stored yet."""

    scope: Scope
    began: float
    """When its run began, in epoch seconds. An erase after that voids it."""
    data: dict[str, Any]
    """Plain JSON, without any remembered text."""
    touched: float = field(default_factory=time.monotonic)
    saving_since: float | None = None
    """Set while the saving step runs, which is timed up to its write."""
    expects_write: bool = False
    """The turn's graph goes on to save it, though its agent may take minutes."""

    def is_idle(self, seconds: float) -> bool:
        patience = max(seconds, _LONGEST_TURN) if seconds and self.expects_write else seconds
        return time.monotonic() - self.touched >= patience

    @property
    def is_worth_keeping(self) -> bool:
        return bool(self.data.keys() & {"recall", "receipts", "messages", "failed"})

    def add_time(self, step: str, seconds: float) -> None:
        steps = self.data.get("steps", {})
        self.data = self.data | {"steps": steps | {step: round(steps.get(step, 0) + seconds, 4)}}


class Write:
    """The log's share in one write of the saving pipeline."""

    def __init__(self, scope: Scope, waiting: list[Part]) -> None:
        self._scope, self._waiting = scope, waiting
        self._began = time.monotonic()
        self.has_stored = False

    def add(
        self, draft: Draft, thread_id: str | None, said: Sequence[Said], receipts: Sequence[Receipt], *, queued: bool
    ) -> None:
        """Put the save's own part in the draft, after the owner's parts that were waiting."""
        scope = self._scope
        if queued:
            receipts = [*receipts, Receipt(Action.QUEUED, None, "")]
        last = next((each for each in reversed(said) if each.role == "user"), said[-1] if said else None)
        own = self._own_part(thread_id, last)
        if last:
            key = turn_key(thread_id, last.message_id or last.id)
            data = own.data | {"key": key} if own else new_data(key, thread_id, last.at.isoformat())
        elif own:
            data = own.data
        else:  # No message is kept and no node has noted the turn, as in one that is incognito.
            return
        saved = Part(scope, time.time(), dict(data))
        saved.add_time(SAVE, time.monotonic() - ((own and own.saving_since) or self._began))
        saved.data["messages"] = [each.id for each in said[-_MOST_MESSAGES:]]
        saved.data["receipts"] = [*data.get("receipts", ()), *outcomes(receipts, said)]
        earlier = [part for part in self._waiting if part is not own and part.is_worth_keeping]
        _append(scope, draft, [*_not_erased(scope, earlier), saved])
        self.has_stored = True

    def _own_part(self, thread_id: str | None, last: Said | None) -> Part | None:
        """That of the turn which is being saved: by its message's id, or if there is none, by its running save."""
        key = last and turn_key(thread_id, last.message_id or last.id)
        for part in self._waiting:
            is_saving = part.saving_since and part.data["thread_id"] == thread_id
            if part.data["key"] == key or (is_saving and not (last and part.data["has_id"])):
                return part
        return None


class TurnLog:
    """The parts that wait in this process. A killed process loses them."""

    def __init__(self, delay: float) -> None:
        self._delay = delay
        self._waiting: dict[Owner, dict[str, Part]] = {}
        self._timer: threading.Timer | None = None
        self._lock = threading.Lock()

    @contextmanager
    def part(self, scope: Scope, began: float, blank: dict[str, Any]) -> Iterator[Part]:
        """The turn's waiting part, to change. It starts as `blank`, from `new_data`."""
        with self._lock:
            parts = self._waiting.setdefault(scope.owner, {})
            part = parts.setdefault(blank["key"], Part(scope, began, blank))
            if part.began != began and "recall" in part.data and blank.get("has_id"):
                # Another run, with the same message. What the first one recalled is kept apart.
                parts[f"{blank['key']}-{part.began}"] = part
                part = parts[blank["key"]] = Part(scope, began, blank)
            part.touched = time.monotonic()
            yield part
            if len(parts) > scope.settings.tiers.max_turns:
                del parts[next(iter(parts))]
            self._start_timer()

    @contextmanager
    def joining_write(self, scope: Scope) -> Iterator[Write]:
        """Stands around a write of the scope's owner. The waiting parts stay waiting unless that write stores them."""
        with self._lock:
            taken = self._waiting.pop(scope.owner, {})
        write, is_written = Write(scope, list(taken.values())), False
        try:
            yield write
            is_written = write.has_stored
        finally:
            if not is_written:
                self._put_back(scope.owner, taken)

    def waiting(self, scope: Scope) -> list[tuple[Owner, dict[str, Any]]]:
        """The unstored parts of the scope's owner and of those under it, oldest first."""
        with self._lock:
            lists = [list(parts.values()) for owner, parts in self._waiting.items() if owner.root == scope.owner.root]
        found = []
        for parts in filter(None, lists):
            kept = _not_erased(parts[0].scope, [part for part in parts if part.is_worth_keeping])
            found += [(part.scope.owner, part.data) for part in kept]
        return found

    def flush(self, idle_seconds: float = 0) -> None:
        """Store the parts whose turns have been still for that long; by default, all."""
        for write in self.writes(idle_seconds):
            write()

    def writes(self, idle_seconds: float = 0) -> list[Callable[[], None]]:
        """The work of `flush`, an owner at a time. Parts whose write is not called are lost."""
        with self._lock:
            if self._timer:
                self._timer.cancel()
                atexit.unregister(self.flush)
            self._timer = None
            taken = []
            for owner, parts in list(self._waiting.items()):
                idle = [key for key, part in parts.items() if part.is_idle(idle_seconds)]
                taken.append([parts.pop(key) for key in idle])
                if not parts:
                    del self._waiting[owner]
            self._start_timer()
        worth_keeping = ([part for part in parts if part.is_worth_keeping] for parts in taken)
        return [partial(_try_to_store, parts) for parts in worth_keeping if parts]

    def _put_back(self, owner: Owner, taken: dict[str, Part]) -> None:
        if taken:
            with self._lock:
                self._waiting[owner] = self._waiting.get(owner, {}) | taken
                self._start_timer()

    def _start_timer(self) -> None:
        if self._waiting and not self._timer:
            self._timer = threading.Timer(self._delay, self.flush, [self._delay / 2])
            self._timer.daemon = True
            self._timer.start()
            atexit.register(self.flush)


def turn_key(thread_id: str | None, message_id: object) -> str:
    return digest(thread_id, message_id)


def range_at(owner: Owner) -> Address:
    return owner.namespace(_SECTION), _RANGE


def new_data(key: str, thread_id: str | None, at: str) -> dict[str, Any]:
    return {"key": key, "thread_id": thread_id, "at": at}


def outcomes(receipts: Sequence[Receipt], said: Sequence[Said] = ()) -> list[dict[str, Any]]:
    """Receipts without their words. A statement that became no record is known by its place in its message."""
    listed = []
    for receipt in receipts[:_MOST_RECEIPTS]:
        entry: dict[str, Any] = {"action": str(receipt.action)}
        if record := receipt.record:
            entry["id"] = record.id
            others = {Action.SUPERSEDED: record.supersedes, Action.FLAGGED: record.disputes}.get(receipt.action)
            if others:
                entry["others"] = list(others[-_MOST_MESSAGES:])
        elif receipt.text and (message := next((each for each in said if receipt.text in each.text), None)):
            start = message.text.index(receipt.text)
            entry["place"] = [message.id, start, start + len(receipt.text), words_digest(receipt.text)]
        if receipt.action is Action.SKIPPED:
            entry["reason"] = without_quotes(receipt.reason)
        listed.append(entry)
    if more := len(receipts) - len(listed):
        listed.append({"action": str(Action.SKIPPED), "reason": f"The log leaves out {more:,} more receipts."})
    return listed


def without_quotes(reason: str) -> str:
    """A reason gives the user's words only between quotation marks, so all from the first to the last is cut."""
    return _QUOTED.sub("…", reason)[:_LONGEST_REASON]


def words_digest(text: str) -> str:
    """Tells whether a place in a message still holds the same words, and is too short to tell what they were."""
    return digest(text)[:4]


def stored(space: Space) -> list[dict[str, Any]]:
    """An owner's stored parts, oldest first."""
    items = space.values(_SECTION)
    return [items[key]["part"] for key in sorted(items) if "part" in items[key]]


def _not_erased(scope: Scope, parts: Sequence[Part]) -> list[Part]:
    if not (parts and erasure.stored_epoch(scope.backend, scope.owner)):
        return list(parts)
    return [part for part in parts if not erasure.erased_since(scope.backend, scope.owner, part.began)]


def _try_to_store(parts: Sequence[Part]) -> None:
    try:
        _store(parts)
    except erasure.ErasedError:
        pass
    except RunError as error:
        logger.warning("%d entries of the turn log were not saved: %s", len(parts), error)


def _store(parts: Sequence[Part]) -> None:
    scope = parts[0].scope
    epoch = erasure.stored_epoch(scope.backend, scope.owner)
    parts = _not_erased(scope, parts)
    # A turn that found nothing must not make a user of someone who has nothing stored.
    has_found = any(part.data.get("recall", {}).get("items") for part in parts)
    if parts and (has_found or _has_items(scope)):
        with erasure.edit(scope, epoch) as draft:
            _append(scope, draft, parts)


def _has_items(scope: Scope) -> bool:
    return any(scope.backend.batch([SearchOp(scope.owner.root, limit=1, refresh_ttl=False)]))


def _append(scope: Scope, draft: Draft, parts: Sequence[Part]) -> None:
    """Add parts, and delete the oldest beyond the limit. Values are nested, as the store indexes top-level fields."""
    most = scope.settings.tiers.max_turns
    first, end = (draft.item(range_at(scope.owner)) or {}).get("numbers", (0, 0))
    added = parts[-most:] if most else ()
    if not added and first == end:
        return
    for number, part in enumerate(added, end):
        draft.set_value(_SECTION, f"{number:012d}", {"part": part.data})
    end += len(added)
    # After the limit was lowered, the excess goes a little at a time.
    kept_from = max(first, min(end - most, first + len(added) + _MOST_DELETES))
    for number in range(first, kept_from):
        draft.set_value(_SECTION, f"{number:012d}", None)
    draft.set_item(range_at(scope.owner), {"numbers": [kept_from, end]})
