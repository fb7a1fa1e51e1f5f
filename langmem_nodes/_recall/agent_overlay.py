"""An agent's or a project's records laid over the user's own, as if they had been saved in one place.

They are compared at each recall and nothing is written, so no other scope is affected and there is nothing to undo.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from heapq import nlargest
from itertools import product

from langgraph.store.base import Item

from langmem_nodes._analysis.differences import mentions
from langmem_nodes._analysis.guesses import opposes
from langmem_nodes._analysis.reconciliation import Outcome, reconcile
from langmem_nodes._core.candidates import Relation
from langmem_nodes._core.details import Mark, is_expired, passage_details, was_edited, with_details
from langmem_nodes._core.kinds import ASSERTED_KINDS
from langmem_nodes._core.protocols import Comparator
from langmem_nodes._repo import Scope, Section, Space, message_log, search
from langmem_nodes._repo.space import from_item, oldest_first
from langmem_nodes._text.sentences import sentences
from langmem_nodes._text.terms import terms
from langmem_nodes.records import KNOWN_KINDS, Action, Kind, Record, Source, Status

_MOST_PAIRS = 16
"""How many records of its slot a record is compared with, and how many alike ones."""
_SMALL_SECTION = 500
"""A section of up to this many records is read whole. Of a larger one, only the hits' slots are read."""

Pair = tuple[Record, Record]
"""A record of the user's own, and a private one."""


def overlay(scope: Scope, hits: Sequence[search.Hit], as_of: datetime | None) -> list[search.Hit]:
    """The hits with what the other side has replaced or disputes marked so, and a repeat folded into its twin."""
    *parts, user_space = scope.own_spaces
    asserted = [hit for hit in hits if hit.record.kind in ASSERTED_KINDS]
    private = [hit.record for hit in asserted if hit.space in parts]
    in_project = {hit.record.id for hit in asserted if hit.space.owner.project is not None}
    users = [hit.record for hit in asserted if hit.space is user_space]
    judge = _Judge(scope.components.comparator, as_of, scope.now())

    pairs: dict[tuple[str, str], Pair] = {}
    records: dict[str, Record] = {}
    replaced: list[Record] = []
    same_slot: list[Pair] = []
    if user_space.items(Section.KNOWN, limit=1):
        same_slot = _same_slot(scope, sorted({record.slot for record in (*private, *users) if record.slot}))
        if any(_may_quote_user_space(scope, hit) for hit in hits if hit.space in parts):
            replaced = user_space.scan(Section.KNOWN, {"status": str(Status.SUPERSEDED)})
            successors = {old.replaced_by or "" for old in replaced} - {old.id for old in replaced}
            replaced += user_space.get(successors).values()
    for a, b in (*same_slot, *_alike(users, private)):
        if judge.are_related(a, b):
            pairs[a.id, b.id] = (a, b)
            records |= {a.id: a, b.id: b}

    ended = judge.ended(pairs.values())
    records |= ended
    hit_ids = {record.id for record in (*private, *users)}
    stale_ids = set(ended)
    folded: set[str] = set()
    for ids in sorted(pairs):
        a, b = records[ids[0]], records[ids[1]]
        if not (folded.isdisjoint(ids) and _holds(a, as_of, judge.now) and _holds(b, as_of, judge.now)):
            continue
        twins = judge.twins(a, b)
        if twins and hit_ids.issuperset(ids):
            records[twins[0].id] = _joined(*twins)
            folded.add(twins[1].id)
        elif not twins and b.id in in_project and not a.protected and judge.conflict(a, b):
            folded.add(a.id)  # What holds in general gives way here.
        elif not twins and judge.conflict(a, b):
            records[a.id] = replace(a, disputes=(*a.disputes, b.id))
            records[b.id] = replace(b, disputes=(*b.disputes, a.id))
            stale_ids.update(ids)

    stale = [records[id] for id in sorted(stale_ids)]
    texts = {record.id: record.text for record in (*replaced, *records.values())}
    # Saving marks the assistant's repeats only in the space that it writes to.
    to_mark = dict.fromkeys(parts, stale + [old for old in replaced if old.status is Status.SUPERSEDED])
    to_mark[user_space] = stale
    return [
        hit._replace(record=_marked(records.get(hit.record.id, hit.record), to_mark.get(hit.space, ()), texts, as_of))
        for hit in hits
        if hit.record.id not in folded
    ]


def _may_quote_user_space(scope: Scope, hit: search.Hit) -> bool:
    """Replies may repeat what the user has replaced since, and a part's log may have the sources of general records."""
    saves_outward = hit.space.owner.project is not None or scope.settings.share_facts
    return (saves_outward and hit.record.kind is Kind.MESSAGE) or hit.record.source.role == "assistant"


def _same_slot(scope: Scope, hit_slots: Sequence[str]) -> list[Pair]:
    """Stored pairs that share a slot. The hits will not do: "Oslo" finds where the user lived, but not the new home."""
    sides = []
    for spaces in (scope.own_spaces[:-1], [scope.user_space]):
        items = [item for space in spaces for item in _known(space, hit_slots)]
        if not items:
            return []
        by_slot: dict[str, list[Item]] = {}
        for item in items:
            by_slot.setdefault(str(item.value.get("slot") or ""), []).append(item)
        sides.append(by_slot)
    private, users = sides
    pairs: list[Pair] = []
    for slot in sorted(filter(None, private.keys() & users.keys())):
        pairs += product(_latest(users[slot]), _latest(private[slot]))
    return pairs


def _known(space: Space, hit_slots: Sequence[str]) -> Sequence[Item]:
    items = space.items(Section.KNOWN, limit=_SMALL_SECTION + 1)
    if len(items) <= _SMALL_SECTION:
        return items
    return [item for slot in hit_slots for item in space.items(Section.KNOWN, {"slot": slot})]


def _latest(items: Sequence[Item]) -> list[Record]:
    records = filter(None, (from_item(item.namespace, item.key, item.value) for item in items))
    return nlargest(_MOST_PAIRS, filter(_counts, records), key=lambda r: (r.status is Status.ACTIVE, r.said_at, r.id))


def _alike(users: Sequence[Record], private: Sequence[Record]) -> list[Pair]:
    """Among the hits, pairs that no slot brings together: "I use vim" and "I switched to emacs"."""
    words = {record.id: _words(record) for record in (*users, *private)} if users and private else {}
    pairs = []
    for record in private:
        shared = [(len(words[record.id] & words[other.id]), other.id, other) for other in users]
        pairs += [(other, record) for count, _, other in nlargest(_MOST_PAIRS, shared) if count]
    return pairs


def _words(record: Record) -> set[str]:
    """The record's terms, and its slot without the value."""
    return {*terms(record.text), ":".join((record.slot or "").split(":")[:2])} - {""}


def _counts(record: Record) -> bool:
    """Whether the record ever held. The wording from before an edit did not."""
    edited = record.status is Status.SUPERSEDED and was_edited(record)
    return record.status not in (Status.FORGOTTEN, Status.PENDING) and not edited


def _holds(record: Record, as_of: datetime | None, now: datetime) -> bool:
    if is_expired(record, as_of or now):
        return False
    if as_of is None:
        return record.status is Status.ACTIVE
    lasted = record.status is Status.ACTIVE or (record.valid_until is not None and as_of < record.valid_until)
    return lasted and (record.valid_from or record.created_at) <= as_of


@dataclass(frozen=True, slots=True)
class _Judge:
    """Says what saving would have done with two records, had they been in one space."""

    comparator: Comparator
    as_of: datetime | None
    now: datetime

    def are_related(self, a: Record, b: Record) -> bool:
        """Most pairs are not, and this is much quicker than reconciling them."""
        found = (self.comparator.compare(one.text, other.text) for one, other in ((a, b), (b, a)))
        return _counts(a) and _counts(b) and any(each.relation is Relation.SAME or opposes(each) for each in found)

    def ended(self, pairs: Iterable[Pair]) -> dict[str, Record]:
        """The records that a statement on the other side has replaced, each by the first that did."""
        ended: dict[str, Record] = {}
        for a, b in pairs:
            a_ended, b_ended = (None, None) if a.text == b.text else (self._end(a, b), self._end(b, a))
            if a_ended == b_ended:
                continue  # Of two changes stated at one moment neither is the later, so they dispute each other.
            for old, new, at in ((a, b, a_ended), (b, a, b_ended)):
                before = ended.get(old.id, old).valid_until
                # A search of the archive must still find what is there.
                status = Status.SUPERSEDED if old.status is not Status.ARCHIVED or self.as_of else old.status
                if at and (before is None or at < before):
                    ended[old.id] = replace(old, status=status, valid_until=at, replaced_by=new.id, disputes=())
        return ended

    def twins(self, a: Record, b: Record) -> Pair | None:
        """The one to show and the one that adds nothing to it. The user's comes first: forgetting it reaches both."""
        for kept, other in ((a, b), (b, a)):
            again = _as_said(other, replace(other.source, at=kept.source.at))
            outcome = self._reconcile(_as_said(kept, kept.source), again)
            if outcome.receipt.action in (Action.REINFORCED, Action.SKIPPED):
                return kept, other
        return None

    def conflict(self, a: Record, b: Record) -> bool:
        earlier, later = sorted([_as_said(a, _last_said(a)), _as_said(b, _last_said(b))], key=oldest_first)
        return self._reconcile(earlier, later).receipt.action in (Action.FLAGGED, Action.SUPERSEDED)

    def _end(self, old: Record, new: Record) -> datetime | None:
        """When the new record ended the old one, if it states a change since that was last said."""
        earlier = _as_said(old, _last_said(old, self.as_of))
        for source in new.sources:
            if source.at >= earlier.created_at and (source.role == "app" or not old.protected):
                outcome = self._reconcile(earlier, _as_said(new, source))
                if outcome.receipt.action is Action.SUPERSEDED:
                    return outcome.changed[0].valid_until
        return None

    def _reconcile(self, earlier: Record, later: Record) -> Outcome:
        return reconcile(later, [earlier], self.comparator.compare, self.now, 1)


def _last_said(record: Record, as_of: datetime | None = None) -> Source:
    """Where it was last said. To correct it, or to keep it in a dispute, is to say it again."""
    upheld = (replace(record.source, at=c.at) for c in record.changes if c.action in ("edited", "resolved"))
    said = (source for source in (*record.sources, *upheld) if as_of is None or source.at <= as_of)
    return max(said, key=lambda source: source.at, default=record.source)


def _as_said(record: Record, source: Source) -> Record:
    """The record as a new statement, made once."""
    began = record.valid_from if source is record.source or record.kind not in KNOWN_KINDS else None
    fresh = replace(record, status=Status.ACTIVE, valid_from=began, valid_until=None, disputes=())
    return replace(fresh, created_at=source.at, source=source, repeats=())


def _joined(kept: Record, other: Record) -> Record:
    return replace(
        kept,
        repeats=(*kept.repeats, *other.sources),
        confidence=max(kept.confidence, other.confidence),
        importance=max(kept.importance, other.importance),
        disputes=(*kept.disputes, *other.disputes),
    )


def _marked(record: Record, stale: Sequence[Record], texts: Mapping[str, str], as_of: datetime | None) -> Record:
    """A passage with the marks that saving would have given it; a summary without the sentences that it would lose."""
    if record.kind is Kind.SUMMARY:
        text = record.text
        for old in stale:
            if not (as_of and _holds(old, as_of, as_of)):
                for sentence in _echoes(text, old, texts):
                    text = text.replace(sentence, "")
        return replace(record, text=text.strip()) if text != record.text else record
    if record.kind is not Kind.MESSAGE:
        return record
    marks = []
    for old in stale:
        quotes = [s.quote for s in old.sources if s.quote and s.log_id == message_log.message_id(record)]
        outdated = old.status is not Status.ACTIVE
        if outdated and record.source.role == "assistant" and record.created_at >= old.created_at:
            quotes += _echoes(record.text, old, texts)
        state = "outdated" if outdated else "disputed"
        at = (old.valid_until or old.said_at).isoformat()
        marks += [Mark(record=old.id, quote=quote, state=state, at=at) for quote in quotes if quote in record.text]
    return with_details(record, marks=[*passage_details(record).get("marks", ()), *marks]) if marks else record


def _echoes(text: str, old: Record, texts: Mapping[str, str]) -> list[str]:
    """The sentences that repeat a record. "You moved from Oslo to Lima" names the old value, but is not outdated."""
    if set(terms(old.text)).isdisjoint(terms(text)):
        return []
    successor = texts.get(old.replaced_by or "")
    found = (text[start:end] for start, end in sentences(text))
    return [each for each in found if mentions(each, old.text) and not (successor and mentions(each, successor))]
