"""The lines of a block while it is being packed, and the tokens that they take.

When a record and the message that it came from are both chosen, they share one line.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, datetime
from functools import lru_cache, partial

from langmem_nodes._core.details import Mark, passage_details
from langmem_nodes._recall import renderer
from langmem_nodes._recall.renderer import Line
from langmem_nodes._recall.results import Recalled
from langmem_nodes._repo.message_log import message_id
from langmem_nodes._text import dates, tokens
from langmem_nodes._text.headings import titles_of
from langmem_nodes._text.terms import terms
from langmem_nodes.records import Kind, Record

_MOST_MISSES = 8
"""After this many lines in a row that do not fit, the rest are not tried."""
_MOST_LETTERS_A_TOKEN = 6
_STOPS = ".!?。！？\n"
_FILLER = 12
"""A message with no more letters than this outside its records says nothing else."""
_PAST_FILLER = re.compile(rf"(?:[\W_]*+[^\W_]){{{_FILLER + 1}}}")


def group_by_message(records: Iterable[Record]) -> dict[str, list[Record]]:
    """For the id of each logged message, the records that came from it."""
    groups: dict[str, list[Record]] = {}
    for record in records:
        if record.source.log_id or record.repeats:
            for log_id in {source.log_id for source in record.sources if source.log_id}:
                groups.setdefault(log_id, []).append(record)
    return groups


class Tally:
    """The tokens that some lines take. A heading or a label is counted once, while any line needs it."""

    def __init__(self, count: tokens.Counter, visible: Callable[[Line], bool]) -> None:
        self._count, self.visible = count, visible
        self._label_uses: dict[str, int] = defaultdict(int)
        self.used = 0

    def cost(self, row: str) -> int:
        return self._count(row + "\n")

    def cost_with_labels(self, line: Line) -> int:
        cost = self._count(line.text + "\n")
        for label in renderer.labels(line.section, line.group, line.bold):
            if not self._label_uses[label]:
                cost += self.cost(label)
        return cost

    def swap(self, old: Line | None, new: Line | None, limit: float = math.inf) -> bool:
        """Count `new` in place of `old`, unless that passes the limit. Either may be `None`."""
        if new is not None and self.visible(new):
            new, limit = None, math.inf
        used, changed = self.used, []
        if new is not None:
            used += self.cost_with_labels(new)
            changed.append((new, 1))
        if old is not None and not self.visible(old):
            kept = renderer.labels(new.section, new.group, new.bold) if new else ()
            labels = renderer.labels(old.section, old.group, old.bold)
            freed = [label for label in labels if self._label_uses[label] == 1 and label not in kept]
            used -= sum(map(self.cost, (old.text, *freed)))
            changed.append((old, -1))
        if used > limit:
            return False
        self.used = used
        for line, change in changed:
            for label in renderer.labels(line.section, line.group, line.bold):
                self._label_uses[label] += change
        return True


class Block:
    """The lines chosen so far. A line's key is the id of the first record or message that it showed."""

    def __init__(
        self,
        records: Mapping[str, Record],
        by_message: Mapping[str, list[Record]],
        tally: Tally,
        now: datetime,
        profile: Mapping[str, Line],
    ) -> None:
        self._profile = profile
        self._records, self._by_message, self.tally, self._now = records, by_message, tally, now
        self._key_by_words: dict[tuple[object, ...], str] = {}
        self.lines: dict[str, Line] = {}
        self.key_of: dict[str, str] = {}
        """For each record or message in the block, the key of its line."""

    def fill(self, items: Iterable[Recalled], limit: int, *, prefer_messages: bool = False) -> None:
        misses = 0
        for item in items:
            if item.record.id not in self.key_of:
                misses = 0 if self._add(item.record, limit, prefer_messages) else misses + 1
            if misses == _MOST_MISSES:
                return

    def has_room_for(self, items: Sequence[Recalled], room: int) -> bool:
        for item in items:
            if item.record.id not in self.key_of:
                room -= self.tally.cost(renderer.record_line(item.record, self._now).text)
                if room < 0:
                    return False
        return True

    def add_overview(self, parts: Sequence[Record], section: str, limit: int) -> None:
        for part in parts:
            if part.id in self.key_of:
                continue
            if part.kind is Kind.MESSAGE:
                line = renderer.excerpt_line(part, self._now)
            else:
                line = renderer.record_line(part, self._now)._replace(order=(0,))
            self._with_other_sides(part, limit, partial(self.put, part.id, line._replace(section=section)))

    def add_lessons(self, lessons: Sequence[Recalled], budget: int, share: int) -> None:
        """Lessons take free room, or that of the least valuable excerpts; never that of a record."""
        spent = 0
        for item in lessons:
            line = renderer.record_line(item.record, self._now)
            cost, price = self.tally.cost(line.text), self.tally.cost_with_labels(line)
            spare = [key for key, held in self.lines.items() if self._is_only_excerpt(held)][1:]
            spare_tokens = sum(self.tally.cost(self.lines[key].text) for key in spare)
            if (spent and spent + cost > share) or self.tally.used + price - spare_tokens > budget:
                continue
            while self.tally.used + price > budget and spare:
                removed = spare.pop()
                self.tally.swap(self.lines.pop(removed), None)
                self.key_of = {id: key for id, key in self.key_of.items() if key != removed}
            if self.put(item.record.id, line, budget):
                spent += cost

    def put(self, key: str, line: Line, limit: int) -> bool:
        """Add a line, or replace the one with that key, if the block then stays within the limit."""
        old = self.lines.get(key)
        if old and old.text == line.text and old.said == line.said:
            limit = max(limit, self.tally.used)
        if not self.tally.swap(old, line, limit):
            return False
        self.lines[key] = line
        self.key_of |= dict.fromkeys(line.ids, key)
        return True

    def _add(self, record: Record, limit: int, prefer_message: bool) -> bool:
        if record.kind is Kind.MESSAGE:
            # A message that plainly has no room, and can share no line, is not worth counting.
            too_long = len(record.text) // _MOST_LETTERS_A_TOKEN + 4 > limit - self.tally.used
            return (not too_long or record.id in self._by_message) and self._add_message(record, limit)
        message = self._records.get(record.source.log_id or "") if prefer_message else None
        use_message = message and message.id not in self.key_of and _repeats(record, message)
        if message and use_message and self._add_message(message, limit) and record.id in self.key_of:
            return True
        return self._add_record(record, limit)

    def _add_record(self, record: Record, limit: int) -> bool:
        message = self._records.get(record.source.log_id or "")
        if message and message.id in self.key_of and _repeats(record, message):
            return self._attach(record.id, self.key_of[message.id], limit)
        # Both sides of a dispute go together, the more confident first.
        rivals = [self._records[id] for id in record.disputes if id in self._records and id not in self.key_of]
        for side in sorted([record, *rivals], key=lambda side: -side.confidence):
            self._put_once(side, self._record_line(side), limit)
        return record.id in self.key_of

    def _add_message(self, message: Record, limit: int) -> bool:
        if "marks" in message.details:
            return self._with_other_sides(message, limit, partial(self._show_message, message))
        return self._show_message(message, limit)

    def _show_message(self, message: Record, limit: int) -> bool:
        """Show the message as an excerpt, as one line with its records, or without the words that they show."""
        quotes = {}
        for record in self._by_message.get(message_id(message), ()):
            if words := _quote_in(record, message):
                quotes[record.id] = words
                # Such a record has its own section, and may have a date of its own.
                if not record.known and record.id not in self.key_of and says_only(message, [words]):
                    self._add_record(record, limit)
        shown = [self._records[id] for id in quotes if id in self.key_of]
        if not shown:
            line = renderer.excerpt_line(message, self._now)
            if said := [id for id in quotes if _repeats(self._records[id], message)]:
                line = line._replace(ids=(message.id, *said))
            return self._put_once(message, line, limit)
        shown.sort(key=lambda record: not record.known)
        if self._can_merge(message, shown):
            return self._merge(message, shown, [quotes[record.id] for record in shown if record.known], limit)
        # What is left of a changed statement quotes all of it, but does not say the part that changed.
        ended = [mark["quote"] for mark in _marks(message, "outdated") if mark["record"] not in quotes]
        repeated = [quotes[record.id] for record in shown if not any(words in quotes[record.id] for words in ended)]
        if not ended and says_only(message, repeated):
            return self._attach(message.id, self.key_of[shown[0].id], limit)
        # A sentence with a clause cut out of it cannot be read.
        rest = _replace_quotes(message.text, [quote for quote in repeated if _is_sentence(quote, message.text)])
        return self._put_once(message, renderer.excerpt_line(message, self._now, rest), limit)

    def _with_other_sides(self, message: Record, limit: int, add: Callable[[int], bool]) -> bool:
        """Add the message by `add`, within a limit that leaves room for a rival of each thing disputed in it."""
        sides = {}
        for record in filter(None, map(self._records.get, disputed_in(message))):
            rivals = [self._records[id] for id in record.disputes if id in self._records]
            if rivals and not any(rival.id in self.key_of for rival in rivals):
                rival = max(rivals, key=lambda side: side.confidence)
                sides[rival.id] = self._record_line(rival)
        if not add(limit - sum(map(self.tally.cost_with_labels, sides.values()))):
            return False
        for id, line in sides.items():
            if id not in self.key_of:
                self._put_once(self._records[id], line, limit)
        return True

    def _record_line(self, record: Record) -> Line:
        return self._profile.get(record.id) or renderer.record_line(record, self._now)._replace(said=_said(record))

    def _can_merge(self, message: Record, shown: Sequence[Record]) -> bool:
        """Whether the records' lines can become one that quotes the whole message, and lose nothing by it."""
        ids = {record.id for record in shown}
        if not ids.isdisjoint(self._profile) or any(record.verified or _was_moved(record) for record in shown):
            return False
        for mark in passage_details(message).get("marks", ()):
            if mark["record"] not in ids and mark["state"] != "pending":
                return False
        for record in shown:
            if record.id not in self.lines or any(id.startswith(Kind.MESSAGE) for id in self.lines[record.id].ids):
                return False
        return all(_repeats(record, message) and bool(record.disputes) == bool(shown[0].disputes) for record in shown)

    def _merge(self, message: Record, shown: Sequence[Record], known_quotes: list[str], limit: int) -> bool:
        """Replace the records' lines by one that quotes the whole message, with what is known in bold."""
        key = self.key_of[shown[0].id]
        old_lines = [self.lines[record.id] for record in shown]
        bold = bool(known_quotes) and not says_only(message, known_quotes)
        text = _replace_quotes(message.text, known_quotes, "**{}**") if bold else message.text
        line = renderer.record_line(shown[0], self._now, text, bold)._replace(
            order=self.lines[key].order,
            ids=(*renderer.ids_in(old_lines), message.id),
            said=self.lines[key].said and renderer.said(message, message.text),
        )
        freed = sum(self.tally.cost(old.text) for old in old_lines[1:] if not self.tally.visible(old))
        if not self.put(key, line, limit + freed):
            return False
        for record in shown[1:]:
            self.tally.swap(self.lines.pop(record.id), None)
            self.key_of |= {id: key for id, held in self.key_of.items() if held == record.id}
        return True

    def _attach(self, id: str, key: str, limit: int) -> bool:
        """Let a line stand for one more record or message."""
        return self.put(key, self.lines[key]._replace(ids=(*self.lines[key].ids, id)), limit)

    def _put_once(self, record: Record, line: Line, limit: int) -> bool:
        """The same words from the same person are shown once, unless their day is what tells them apart."""
        words: tuple[object, ...] = (record.kind is Kind.MESSAGE, record.source.speaker, record.text.strip().casefold())
        words += tuple(titles_of(record))  # The same words under another heading say something else.
        key = self._key_by_words.get(words)
        if key in self.lines and _is_dated(record) and _day(record) != _day(self._records[key]):
            words += (_day(record),)
            key = self._key_by_words.get(words)
        if key in self.lines:
            self.key_of |= dict.fromkeys(line.ids, key)
            return True
        self._key_by_words[words] = record.id
        return self.put(record.id, line, limit)

    def _is_only_excerpt(self, line: Line) -> bool:
        records = [self._records[id] for id in line.ids if id in self._records]
        quoted = all(record.kind in (Kind.MESSAGE, Kind.KNOWLEDGE) and not record.critical for record in records)
        return bool(records) and quoted and not self.tally.visible(line)


def _said(record: Record) -> tuple[str, ...]:
    """A critical or disputed record adds something to its message, so it is shown even beside it."""
    quote = record.source.quote
    return renderer.said(record, quote) if quote and not (record.critical or record.disputes) else ()


def _was_moved(record: Record) -> bool:
    """Then its message has a date that no longer holds."""
    return "act_dates" in record.details


def _marks(message: Record, state: str) -> list[Mark]:
    return [mark for mark in passage_details(message).get("marks", ()) if mark["state"] == state]


def disputed_in(message: Record) -> list[str]:
    """The ids of the disputed records that came from the message."""
    return [mark["record"] for mark in _marks(message, "disputed")] if "marks" in message.details else []


def is_wholly(message: Record, state: str) -> bool:
    """Whether the message says nothing besides its sentences that are marked with this state."""
    quotes = [mark["quote"] for mark in _marks(message, state)] if "marks" in message.details else []
    return bool(quotes) and says_only(message, quotes)


def says_only(message: Record, quotes: Iterable[str]) -> bool:
    rest = _replace_quotes(message.text, [quote for quote in quotes if quote in message.text])
    return not _PAST_FILLER.match(rest)


def _is_sentence(quote: str, text: str) -> bool:
    start = text.index(quote)
    before, end = text[:start].rstrip(" "), text[start + len(quote) - 1 : start + len(quote) + 1]
    return before[-1:] in ("", *_STOPS) and (len(end) < 2 or any(sign in _STOPS for sign in end))


def _is_dated(record: Record) -> bool:
    """Whether the record is news each day that it is said, as "I ran today" and "Yes" are."""
    if record.kind is Kind.MESSAGE:
        return len(record.text) < _FILLER or dates.has_time_words(record.text)
    return record.kind is Kind.EVENT


def _day(record: Record) -> date:
    return (record.valid_from or record.created_at).date()


def _quote_in(record: Record, message: Record) -> str | None:
    for source in record.sources:
        if source.log_id == message_id(message) and source.quote and source.quote in message.text:
            return source.quote
    return None


def _repeats(record: Record, message: Record) -> bool:
    """Whether the message says all that the record does. It does not after an edit, or a model's rewording."""
    if not _quote_in(record, message):
        return False
    if record.text.rstrip(".!") in message.text:
        return True
    edited = any(change.action == "edited" for change in record.changes)
    return not edited and _has_terms_of(record.text, f"{message.source.speaker or ''} {message.text}")


@lru_cache(maxsize=2048)
def _has_terms_of(part: str, text: str) -> bool:
    # A statement is mostly in its message's own words, which need no stemming.
    others = set(part.split()).difference(text.split())
    return not (wanted := set(terms(" ".join(others)))) or wanted <= set(terms(text))


def _replace_quotes(text: str, quotes: Iterable[str], template: str = "[…]") -> str:
    """The text with each quote put through the template. Quotes that touch count as one."""
    spans: list[tuple[int, int]] = []
    for quote in sorted(quotes, key=text.index):
        start = text.index(quote)
        end = start + len(quote)
        if spans and not text[spans[-1][1] : start].strip():
            start, previous_end = spans.pop()
            end = max(end, previous_end)
        spans.append((start, end))
    for start, end in reversed(spans):
        text = text[:start] + template.format(text[start:end]) + text[end:]
    return text
