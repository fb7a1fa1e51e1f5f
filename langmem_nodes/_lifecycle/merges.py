"""Records that are close to each other: merged when they agree, flagged when they do not."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, product

from langmem_nodes._analysis.differences import differences
from langmem_nodes._analysis.guesses import OPPOSED, opposes
from langmem_nodes._core.details import statement_details, with_details
from langmem_nodes._core.kinds import ASSERTED_KINDS, STATE_KINDS
from langmem_nodes._core.protocols import Comparator, Comparison
from langmem_nodes._core.steps import Steps
from langmem_nodes._lifecycle import summary_writer
from langmem_nodes._lifecycle.upkeep_run import UpkeepRun
from langmem_nodes._repo import summaries
from langmem_nodes._repo.event_cap import moved
from langmem_nodes._repo.space import Draft, oldest_first
from langmem_nodes._repo.summaries import Purpose
from langmem_nodes._save import marks
from langmem_nodes._save.judge import judge_pairs
from langmem_nodes._text.strings import quoted_last
from langmem_nodes.records import Action, Change, Kind, Record, Status, record_id

Pair = tuple[Record, Record]
"""The earlier and the later."""


def can_merge(a: Record, b: Record, comparator: Comparator) -> bool:
    """Whether nothing that code can check sets the two apart. Similarity has only nominated them."""
    for one, other in ((a, b), (b, a)):
        details = statement_details(one)
        if one.disputes or details.get("unmerged") or other.id in details.get("apart", ()):
            return False
    # A merge is reworded, and would take the place of the app's critical record.
    if a.protected or b.protected or _has_app_data(a) or _has_app_data(b):
        return False
    # A merge has one kind, one end and one set of the caller's values.
    if (a.kind, a.expires_at) != (b.kind, b.expires_at):
        return False
    if any(a.metadata[name] != b.metadata[name] for name in a.metadata.keys() & b.metadata.keys()):
        return False
    if a.valid_from and b.valid_from and a.valid_from != b.valid_from:
        return False
    return not (differences(a.text, b.text) or _at_odds(a, b, comparator) or _at_odds(b, a, comparator))


def _at_odds(earlier: Record, later: Record, comparator: Comparator) -> bool:
    return opposes(comparator.compare(earlier.text, later.text))


def _has_app_data(record: Record) -> bool:
    """A merge would not carry a schema's data. It is known by its shape, since the command is not told the schemas."""
    return any(isinstance(value, dict) for name, value in record.details.items() if name != "imported")


def merge_and_flag(run: UpkeepRun) -> Steps[None]:
    close, related = _pairs(run)
    conflicts = list({(a.id, b.id): (a, b) for a, b in (*close, *related) if _open_conflict(run, a, b)}.values())
    size = max(1, run.scope.settings.saving.judged_pairs if run.writer.model else run.settings.batch_records)
    for first in range(0, len(conflicts), size):
        yield from _flag(run, conflicts[first : first + size])
    for group in _groups(run, close):
        yield from _merge(run, group)


def _pairs(run: UpkeepRun) -> tuple[list[Pair], list[Pair]]:
    """Pairs that are close in meaning, the closest first, and pairs that are about the same thing."""
    from langmem_nodes._lifecycle.vectors import near_pairs

    # With the merged ones in, a second run searches the same set as the first, and so finds nothing new.
    comparable: dict[tuple[object, ...], list[Record]] = {}
    for record in sorted(run.with_status(Status.ACTIVE, Status.MERGED), key=oldest_first):
        if record.kind in ASSERTED_KINDS and not summaries.purpose(record):
            day = record.slot if record.kind is Kind.EVENT else None
            comparable.setdefault((record.known or record.kind, record.source.speaker, day), []).append(record)
    crowded = [records for records in comparable.values() if len(records) > 1]
    run.vectors(list(chain(*crowded)))  # One request embeds them all.
    close: list[Pair] = []
    related: list[Pair] = []
    for records in crowded:
        found = near_pairs(run.vectors(records), run.settings.merge_similarity, run.settings.neighbours)
        close += ((records[a], records[b]) for a, b in found)
        slots: dict[str, list[Record]] = {}
        for record in records:
            if record.slot and record.kind is not Kind.EVENT:
                earlier = slots.setdefault(record.slot, [])
                related += [(other, record) for other in earlier[-run.settings.neighbours :]]
                earlier.append(record)
    return close, related


def _open_conflict(run: UpkeepRun, a: Record, b: Record) -> bool:
    if a.kind is Kind.EVENT or {a.status, b.status} != {Status.ACTIVE}:
        return False
    already_seen = b.id in (*a.disputes, *statement_details(a).get("apart", ()))
    return not already_seen and _at_odds(a, b, run.scope.components.comparator)


def _verdicts(run: UpkeepRun, pairs: Sequence[Pair]) -> Steps[list[Comparison]]:
    judged = (yield from judge_pairs(run.scope, pairs)) if run.writer.model else None
    if judged and judged.note and run.scope.components.model_health.resting:
        run.writer.give_up(judged.note)
    compare = judged.relate if judged else run.scope.components.comparator.compare
    return [compare(a.text, b.text) for a, b in pairs]


def _flag(run: UpkeepRun, pairs: Sequence[Pair]) -> Steps[None]:
    verdicts = yield from _verdicts(run, pairs)
    with run.edit() as draft:
        for pair, (relation, why, _) in zip(pairs, verdicts, strict=True):
            stored = list(draft.get(record.id for record in pair).values())
            same_words = [record.text for record in stored] == [record.text for record in pair]
            if not same_words or not _open_conflict(run, *stored):
                continue
            if relation not in OPPOSED:
                _keep_apart(draft, pair)
                continue
            for one, other in (stored, stored[::-1]):
                reason = f"Conflicts with {quoted_last(other.text)} {why}"
                change = Change(at=run.now, action=str(Action.FLAGGED), text=one.text, reason=reason)
                marks.update(draft, replace(one, disputes=(*one.disputes, other.id), changes=(*one.changes, change)))
            run.report_action("flagged", stored, "They contradict each other. Settle it with resolve().")


def _keep_apart(draft: Draft, pair: Pair) -> None:
    """The model overruled the comparator. Noting that saves asking it again on every run."""
    stored = list(draft.get(record.id for record in pair).values())
    if len(stored) == 2:
        for one, other in (stored, stored[::-1]):
            draft.put(with_details(one, apart=[*statement_details(one).get("apart", ()), other.id]))


def _groups(run: UpkeepRun, close: Sequence[Pair]) -> list[list[Record]]:
    """Groups in which every two records are close and can merge, so that no chain of likenesses drifts."""
    group_of: dict[str, list[Record]] = {}
    for pair in close:
        a, b = (run.records.get(record.id) for record in pair)
        if not a or not b or {a.status, b.status} != {Status.ACTIVE}:
            continue
        left, right = group_of.get(a.id, [a]), group_of.get(b.id, [b])
        if left is right or len(left) + len(right) > max(2, run.settings.neighbours):
            continue
        if all(can_merge(x, y, run.scope.components.comparator) and _close(run, x, y) for x, y in product(left, right)):
            joined = sorted((*left, *right), key=oldest_first)
            group_of |= dict.fromkeys((record.id for record in joined), joined)
    return list({group[0].id: group for group in group_of.values()}.values())


def _close(run: UpkeepRun, a: Record, b: Record) -> bool:
    first, second = run.vectors([a, b])
    return bool(first @ second > run.settings.merge_similarity)


def _merge(run: UpkeepRun, group: list[Record]) -> Steps[None]:
    pairs = [(group[0], other) for other in group[1:]]
    verdicts = yield from _verdicts(run, pairs)
    opposed = [pair for pair, found in zip(pairs, verdicts, strict=True) if found.relation in OPPOSED]
    vetoed = {later.id for _, later in opposed}
    group = [record for record in group if record.id not in vetoed]
    summary = (yield from run.write_summary(_blank(run, group), group)) if len(group) > 1 else None
    reason = f"Alike above {run.settings.merge_similarity:g}, and not in conflict."
    with run.edit() as draft:
        if summary and run.unchanged(draft, group) == group and not draft.get([summary.id]):
            merged = [replace(moved(r, Status.MERGED, run.now, reason), replaced_by=summary.id) for r in group]
            summary_writer.link(draft, summary, merged)
            run.report_action("merged", group, reason, summary)
        for pair in opposed:
            _keep_apart(draft, pair)


def _blank(run: UpkeepRun, group: Sequence[Record]) -> Record:
    """A merge of what is known, or of tasks, keeps that kind: as a mere summary it would lose its place in prompts."""
    first = group[0]
    kind = first.kind if first.kind in STATE_KINDS else Kind.SUMMARY
    id = record_id(kind, str(Purpose.MERGE), *(record.id for record in group))
    blank = summary_writer.blank(run.scope, id, Purpose.MERGE, group, "", run.now)
    # Quotes stay with the sources, where a forget finds them.
    source, *repeats = (replace(record.source, quote=None) for record in group)
    return replace(
        blank,
        kind=kind,
        created_at=first.created_at,
        source=source,
        repeats=tuple(repeats),
        confidence=max(record.confidence for record in group),
        importance=max(record.importance for record in group),
        valid_from=next((record.valid_from for record in group if record.valid_from), None),
        expires_at=first.expires_at,
        tags=tuple(dict.fromkeys(tag for record in group for tag in record.tags)),
        metadata={name: value for record in group for name, value in record.metadata.items()},
    )
