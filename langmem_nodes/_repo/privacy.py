"""What a user has kept out of memory: the times when saving was paused, and digests of the messages not to save.

Both are in the user's general space, so they hold for every agent, project and process.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from langgraph.store.base import PutOp

from langmem_nodes._core.candidates import Said
from langmem_nodes._repo import erasure
from langmem_nodes._repo.owner import system_namespace
from langmem_nodes._repo.scope import Scope
from langmem_nodes._repo.space import Draft
from langmem_nodes._store.extras import Address
from langmem_nodes.errors import InputError
from langmem_nodes.records import digest

PAUSED = "Saving is paused for this user."

_SECTION = "private"
_KEPT = system_namespace("paused")
_PAUSES, _ANY = "pauses", "any"
_COMMON_CHARS = 20
"""A shorter message, such as "yes", is said again by chance, so it is known by its words only in its own thread."""


@dataclass(frozen=True, slots=True)
class Privacy:
    pauses: list[tuple[float, float | None]]
    """Each from a time up to another, in epoch seconds. The last has no end while it lasts."""
    has_withheld: bool
    """Some message of the user's was withheld."""
    in_thread: bool
    """One of the thread that was asked about was."""

    @property
    def is_paused(self) -> bool:
        return bool(self.pauses) and self.pauses[-1][1] is None

    def covers(self, moment: datetime) -> bool:
        at = moment.timestamp()
        return any(start <= at and (end is None or at < end) for start, end in self.pauses)


def addresses(scope: Scope, thread_id: str | None = None) -> list[Address]:
    """What `load` reads."""
    namespace = scope.user_space.owner.namespace(_SECTION)
    own = [(namespace, key) for key in (_PAUSES, _ANY, _thread_key(thread_id))]
    return own if scope.epoch == 0 else [*own, _kept_switch(scope)]  # 0: never erased.


def load(scope: Scope, thread_id: str | None = None) -> Privacy:
    found, kept = scope.backend.get(addresses(scope, thread_id)), _kept_switch(scope)
    stored = {key: value for (_, key), value in found.items()}
    pauses = [(start, end) for start, end in (stored.get(_PAUSES) or found.get(kept, {})).get("periods", ())]
    return Privacy(pauses, _ANY in stored, _thread_key(thread_id) in stored)


def keep_switch(scope: Scope) -> None:
    """Before an erase, put a pause that lasts where the erase does not reach, under a digest of the user."""
    if (switch := load(scope)).is_paused:
        scope.backend.write([PutOp(*_kept_switch(scope), {"periods": [list(switch.pauses[-1])]}, index=False)])


def _kept_switch(scope: Scope) -> Address:
    return _KEPT, digest("user", scope.owner.tenant, scope.owner.user)


def set_paused(scope: Scope, paused: bool) -> None:
    if scope.owner.user is None:
        raise InputError("Only a user's saving can be paused. Call it on memory.user(id), not on memory.shared().")
    with erasure.edit(scope, erasure.epoch(scope)) as draft:
        before, now = load(scope), scope.now().timestamp()
        if before.is_paused == paused:
            return
        periods = [*before.pauses, (now, None)] if paused else [*before.pauses[:-1], (before.pauses[-1][0], now)]
        draft.beside(scope.owner.general).set_value(_SECTION, _PAUSES, {"periods": list(map(list, periods))})
        draft.set_item(_kept_switch(scope), None)
    if scope.backend.listener:
        scope.backend.listener.tell(scope.owner.general, "paused" if paused else "resumed")


def exact_key(said: Said) -> str:
    """Stands for one wording of the message with this id."""
    return digest("exact", said.message_id, said.text)


def id_key(message_id: str | None) -> str:
    """Stands for every wording of the message with this id."""
    return digest("id", message_id)


def words_key(thread_id: str | None, said: Said) -> str:
    """Stands for a message that a client sends again as history, under another id and perhaps in another thread."""
    return digest("words", thread_id if len(said.text) < _COMMON_CHARS else None, said.text)


def keys_of(thread_id: str | None, messages: Iterable[Said]) -> list[str]:
    keys = []
    for said in messages:
        keys += [words_key(thread_id, said), *([exact_key(said)] if said.message_id else [])]
    return keys


def listed(scope: Scope, keys: Iterable[str]) -> set[str]:
    """Those of the keys that were withheld."""
    return set(scope.user_space.values(_SECTION, keys))


def withhold(draft: Draft, thread_id: str | None, keys: Iterable[str]) -> None:
    """See to it that the messages with these keys are never saved."""
    keys = list(keys)
    for key in [*keys, _ANY, _thread_key(thread_id)] if keys else ():
        draft.beside(draft.space.owner.general).set_value(_SECTION, key, {"withheld": []})


def all_withheld(scope: Scope) -> list[str]:
    """Every key that `withhold` has stored, for an export."""
    return sorted(scope.user_space.values(_SECTION).keys() - {_PAUSES})


def take_over(draft: Draft, scope: Scope, pauses: Iterable[tuple[float, float | None]], keys: Iterable[str]) -> None:
    """Add what an export kept out of memory. It never resumes saving, and undoes no later use of the switch."""
    general, own = draft.beside(scope.owner.general), load(scope)
    for key in set(keys) - {_PAUSES}:
        general.set_value(_SECTION, key, {"withheld": []})
    later = [pause for pause in pauses if not own.pauses or pause[0] > (own.pauses[-1][1] or 0)]
    if later and not own.is_paused:
        general.set_value(_SECTION, _PAUSES, {"periods": list(map(list, [*own.pauses, *later]))})


def _thread_key(thread_id: str | None) -> str:
    return digest("thread", thread_id)
