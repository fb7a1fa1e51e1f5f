"""The packer chooses what gets a line in the memory block, within a budget of tokens."""

from collections.abc import Callable, Container, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from langmem_nodes._core.settings.root import RecallSettings
from langmem_nodes._recall import renderer
from langmem_nodes._recall.block import Block, Tally, group_by_message, is_wholly
from langmem_nodes._recall.bursts import with_their_bursts
from langmem_nodes._recall.need import IMPERSONAL, Need
from langmem_nodes._recall.renderer import Line
from langmem_nodes._recall.results import Recalled
from langmem_nodes._text import tokens
from langmem_nodes.records import Kind, Record

_BREVITY, _SHORT = 0.2, 120
"""Of two equally good texts the shorter is preferred: value is score / max(length, `_SHORT`) ** `_BREVITY`."""
_REMARK_BREVITY = 0.6
_BARE = 0.5
"""What a statement is worth when its message is no candidate. It is short, and would otherwise often come first."""
_FAR_BEHIND = 0.25
"""What scores less than this share of the best is padding."""
_MOST_FOR_GENERAL = 20
"""A question that anyone might ask is not answered by more of the past than this."""
_MOST_FOR_FAINT = 1000
"""The tokens that faint matches may take. One of the first often answers in other words; the rest seldom do."""
_PROFILE_SHARE = 0.4


class _Priorities(NamedTuple):
    """The candidates, in the order that they get room. One may be in several lists."""

    critical: list[Recalled]
    profile: list[Recalled]
    tasks: list[Recalled]
    known: list[Recalled]
    notes: list[Recalled]
    relevant: list[Recalled]
    lessons: Sequence[Recalled]
    by_id: Mapping[str, Recalled]
    """All of them."""


class Occasion(NamedTuple):
    """What the packer knows besides the order of the candidates."""

    need: Need = Need.PERSONAL
    request: bool = True
    """See `Query.is_request`."""
    all_known: bool = True
    """No known record is missing from the candidates."""
    profile: Mapping[str, Line] = {}
    """By id, in the order that they get room."""
    tasks: Sequence[str] = ()
    """The ids of the tasks on the agenda."""
    asks_for_tasks: bool = False
    last_time: Sequence[Record] = ()
    promises: Sequence[Record] = ()
    """What the assistant has promised, and what it was replying to."""
    promoted: Container[str | None] = ()
    """The events that notes became, which take those notes' place."""
    unrelated: Container[str] = ()
    """Known records that have nothing to do with the query. They are shown only if all that is known fits."""
    off_topic: Container[str] = ()
    """Those that are not worth showing even then."""
    allergies: Container[str] = ()
    """The profile's lines that come first when it does not fit."""
    novelty: Mapping[str, float] = {}
    is_faint: bool = False
    """See `Ranking.is_faint`."""
    notice: bool = False
    """Some memory could not be reached."""


def pack(
    ranked: Sequence[Recalled],
    *,
    budget: int,
    count: tokens.Counter,
    settings: RecallSettings,
    now: datetime,
    lessons: Sequence[Recalled] = (),
    occasion: Occasion = Occasion(),  # noqa: B008 (a tuple)
    visible: Callable[[Line], bool] = lambda line: False,
) -> tuple[list[Line], list[Recalled]]:
    """The lines, most needed first, and the items that earned a place and did not fit.

    A line that is already `visible` costs nothing.
    """
    items = {item.record.id: item for item in ranked}
    message = Kind.MESSAGE  # An enum's member is slow to look up.
    kept = [item for item in ranked if item.record.kind is not message]
    priorities = _Priorities(
        critical=[item for item in kept if item.record.critical and item.record.kind is not Kind.NOTE],
        profile=[items[id] for id in occasion.profile],
        tasks=[items[id] for id in occasion.tasks if id in items],
        known=[item for item in kept if item.record.known and item.record.id not in occasion.off_topic],
        notes=[item for item in kept if item.record.kind is Kind.NOTE or item.record.id in occasion.promoted],
        relevant=_relevant(ranked, occasion.request),
        lessons=lessons,
        by_id=items,
    )
    records = {item.record.id: item.record for item in ranked}
    block = Block(records, group_by_message(item.record for item in kept), Tally(count, visible), now, occasion.profile)
    if occasion.notice:
        block.put("notice", renderer.OUTAGE_NOTICE, budget)
    choose_within_budget(block, priorities, budget, settings, occasion)
    known = [item for item in priorities.known if item.record.id not in occasion.unrelated]
    standing = (*priorities.critical, *priorities.profile, *priorities.tasks)
    earned = (*standing, *priorities.relevant, *priorities.notes, *known, *lessons)
    dropped = {item.record.id: item for item in earned if item.record.id not in block.key_of}
    return list(block.lines.values()), list(dropped.values())


def _relevant(ranked: Sequence[Recalled], request: bool) -> list[Recalled]:
    least = _FAR_BEHIND * max((item.score for item in ranked if item.relevant), default=0)
    close = [item for item in ranked if item.relevant and item.score >= least]
    # A musing must not shape a reply before it is approved, but users may ask what they said.
    return [item for item in close if not is_wholly(item.record, "pending")] if request else close


def choose_within_budget(
    block: Block, priorities: _Priorities, budget: int, settings: RecallSettings, occasion: Occasion
) -> None:
    """Fill the block: critical records, the profile and the agenda; what is known; notes; the rest; and lessons."""
    block.fill(priorities.critical, budget)
    # A profile that cannot have its share whole gives way: what bears on the query then gets in as known.
    if block.has_room_for(priorities.profile, int(_PROFILE_SHARE * budget)):
        block.fill(priorities.profile, budget)
    elif occasion.request:
        block.fill([item for item in priorities.profile if item.record.id in occasion.allergies], budget)
    # An overview that only comes with the question leaves room for the answer.
    room = budget if occasion.need is Need.NOTHING else (budget + block.tally.used) // 2
    block.add_overview(occasion.last_time, renderer.LAST_TIME, room)
    block.add_overview(occasion.promises, renderer.EXCERPTS, room)
    block.fill(priorities.tasks, room if occasion.asks_for_tasks else min(budget, block.tally.used + budget // 4))

    is_impersonal = occasion.need in (Need.NOTHING, *IMPERSONAL)
    share = max(settings.known_tokens, 0 if is_impersonal else int(settings.known_share * budget))
    share = share if occasion.request else min(share, budget // 4)
    known = priorities.known
    if not (occasion.all_known and block.has_room_for(known, share)):
        # The most relevant have half of the share to themselves; the others compete with the excerpts.
        # That is for what should shape a reply unasked, so in a question about the past all compete.
        share = max(settings.known_tokens, share // 2) if occasion.request else 0
        known = [item for item in known if item.record.id not in occasion.unrelated]
    block.fill(known, min(budget, block.tally.used + share))
    block.fill(priorities.profile if occasion.request else (), budget)
    block.fill(priorities.notes, budget)

    # A record is a part of its message, and would otherwise give that message a second try.
    ids = {item.record.id for item in priorities.relevant}
    rest = [item for item in priorities.relevant if item.record.source.log_id not in ids]
    # Which of the things that the user has told bears on a remark is hard to say, so many short ones are best.
    is_remark = occasion.need is Need.REMARK
    rest = list(priorities.relevant) if is_remark else rest
    brevity = _REMARK_BREVITY if is_remark else _BREVITY

    novelty, bare = occasion.novelty, 1 if is_remark else _BARE

    def value(item: Recalled) -> float:
        record = item.record
        worth: float = item.score * novelty.get(record.id, 1) / max(len(record.text), _SHORT) ** brevity
        return worth * bare if record.source.log_id else worth

    rest.sort(key=value, reverse=True)
    if occasion.need in IMPERSONAL:
        further = [item.record.id for item in rest if item.record.kind is not Kind.KNOWLEDGE][_MOST_FOR_GENERAL:]
        rest = [item for item in rest if item.record.id not in further]
    limit = min(budget, block.tally.used + _MOST_FOR_FAINT) if occasion.is_faint else budget
    wanted = with_their_bursts(rest, priorities.by_id) if occasion.need is Need.PERSONAL else rest
    block.fill(wanted, limit, prefer_messages=not is_remark)

    if occasion.all_known and not is_impersonal and block.has_room_for(priorities.known, budget - block.tally.used):
        block.fill(priorities.known, budget)
    block.add_lessons(priorities.lessons, budget, int(settings.lesson_share * budget))
