"""Which pools of candidates a recall draws, and how large each is."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from langmem_nodes._recall.need import Need, Overview
from langmem_nodes._recall.results import LONG_TERM, SESSION, Filters
from langmem_nodes._recall.signals import Probe
from langmem_nodes._repo import Scope
from langmem_nodes._repo.owner import RECORD_SECTIONS, Section, section_of
from langmem_nodes._repo.search import Draw
from langmem_nodes.records import PRIORITIES, Kind, Status

_CRITICAL = {"status": str(Status.ACTIVE), "importance": PRIORITIES["critical"]}
_TOLD = (Section.KNOWN, Section.BACKGROUND)
_KINDS_IN = {
    section: {kind for kind in Kind if kind is not Kind.NOTE and section_of(kind) is section}
    for section in RECORD_SECTIONS
}


def plan(
    scope: Scope,
    probe: Probe,
    wanted: Filters,
    limit: int,
    room: int,
    *,
    critical: bool,
    speakers: Sequence[str],
) -> dict[str, list[Draw]]:
    """Separate pools, so that long replies cannot crowd out the user's words, nor messages the records."""
    query, size = probe.query, scope.settings.recall.candidates
    has_subject = probe.need is not Need.NOTHING
    few = max(size // 6, limit, room // 200, 1)
    # Much of what is known may bear on a request. A question about the past needs only the closest.
    is_request = query.is_request(speakers)
    known = max(size // 2, limit, room // 50) if is_request else max(size // 4, limit, room // 125)
    # Neither what a remark follows from nor a plan for Friday need resemble the query.
    wants_many = probe.need is Need.REMARK or (has_subject and probe.overview is Overview.AGENDA)
    records: list[Draw] = []
    for section, held in _KINDS_IN.items():
        by_kind = [{}] if held <= wanted.kinds else [{"kind": str(kind)} for kind in sorted(held & wanted.kinds)]
        count = known if section is Section.KNOWN else few
        count = max(count, size) if wants_many and section in _TOLD else count
        for status in wanted.statuses if has_subject or section is Section.KNOWN else ():
            records += [Draw(section, count, {"status": str(status), **kind}) for kind in by_kind]
        if critical and section in _TOLD:
            records.append(Draw(section, scope.settings.recall.scan_limit, _CRITICAL))
    messages: list[Draw] = []
    if has_subject and Kind.MESSAGE in wanted.kinds and not (wanted.tags or wanted.topic or wanted.metadata):
        span = _between(wanted.since, min(filter(None, (wanted.until, wanted.as_of)), default=None))
        replies = max(few, size) if query.about_assistant else few
        messages.append(Draw(Section.LOG, max(size, limit, room // 40), {"role": "user", **span}))
        messages.append(Draw(Section.LOG, replies, {"role": "assistant", **span}))
        for period in probe.periods:
            count = max(size, room // 40) if query.asks_only_when else max(size // 2, 1)
            messages.append(Draw(Section.LOG, count, {"role": "user", **_between(*period)}))
    tiers = scope.settings.tiers
    planned = {LONG_TERM: records if tiers.long_term else [], SESSION: messages if tiers.session else []}
    return {tier: draws for tier, draws in planned.items() if draws}


def _between(start: datetime | None, end: datetime | None) -> dict[str, Any]:
    bounds = {name: moment.timestamp() for name, moment in (("$gte", start), ("$lte", end)) if moment}
    return {"time": bounds} if bounds else {}
