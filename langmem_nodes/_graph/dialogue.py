"""What `manage_memory` and the memory tools share: searching, and asking before a forget."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage

from langmem_nodes._api.scope import MemoryScope
from langmem_nodes._core.candidates import Said
from langmem_nodes._core.details import is_expired, passage_details
from langmem_nodes._core.steps import Steps
from langmem_nodes._graph.node import ask
from langmem_nodes._lifecycle import forget, forget_many, requests, undo
from langmem_nodes._lifecycle.matches import Wish, find, matching
from langmem_nodes._repo import Section, erasure
from langmem_nodes._save import marks, unfinished
from langmem_nodes._save.message_batches import Dated, as_said
from langmem_nodes._save.receipts import Saved
from langmem_nodes._text import echoes, strings
from langmem_nodes._text.content import words_of
from langmem_nodes._text.messages import turn_start
from langmem_nodes._text.sentences import sentences
from langmem_nodes._turn.saves import said_in_turn, why_not_saved, withhold_request
from langmem_nodes._turn.turn import Turn
from langmem_nodes.errors import NotFoundError, SetupError
from langmem_nodes.records import Kind, Record, Source, Status, digest

Outcome = dict[str, Any]
"""Plain JSON. It always has `reply`, in words for the person."""

FORGETTABLE = (Status.ACTIVE, Status.PENDING, Status.ARCHIVED, Status.SUPERSEDED)


_SHOWN_CHARS = 300
_UNLISTED = frozenset({Kind.LESSON, Kind.MESSAGE, Kind.KNOWLEDGE})
_TICK = timedelta(microseconds=1)
_UNCHANGED = "Nothing was changed."
OFF = "Memory is off for this conversation."


def scope_of(turn: Turn) -> MemoryScope:
    return MemoryScope(turn.scope.owner, lambda _: turn.scope)


def source_of(turn: Turn, said: Said) -> Source:
    return Source(
        at=said.at,
        role=said.role,
        speaker=said.speaker,
        thread_id=turn.thread_id,
        message_id=said.message_id,
        agent=turn.agent,
        log_id=said.id,
    )


def brief(record: Record) -> dict[str, str]:
    date = (record.valid_from or record.created_at).date().isoformat()
    return {"id": record.id, "kind": str(record.kind), "date": date, "text": record.text}


def line(record: Record) -> str:
    """One line, with the id by which it is hidden from later prompts if the record is forgotten."""
    text = strings.shortened(" ".join(record.text.split()), _SHOWN_CHARS)
    notes = [str(record.kind), brief(record)["date"]]
    if record.disputes:
        notes.append("disputed")
    if record.status not in (Status.ACTIVE, Status.FORGOTTEN):
        notes.append(str(record.status))
    if record.source.role == "assistant" and not record.known:
        notes.append("said by the assistant")
    return f"“{text}” ({', '.join(notes)}; {record.id})"


def counted(counts: "Counter[str] | dict[str, int]") -> str:
    plural = {"summary": "summaries", "knowledge": "passages of knowledge"}
    return ", ".join(f"{n} {kind if n == 1 else plural.get(kind, f'{kind}s')}" for kind, n in sorted(counts.items()))


def search(turn: Turn, about: str, limit: int) -> list[Record]:
    """What is recalled for the words, without lessons, outdated quotes and earlier requests."""
    wish = Wish.read(about, turn.scope.now())
    query = wish.words if echoes.roots(wish.words) else None
    # Beside other words a kind only orders: "food preferences" must not hide an allergy, which is a fact.
    kinds = set(Kind) - {Kind.LESSON} if query else wish.kinds or set(Kind) - _UNLISTED
    since, until = (wish.periods[0].start, wish.periods[0].end - _TICK) if wish.periods else (None, None)
    found = scope_of(turn).recall(query, kinds=kinds, limit=3 * limit, since=since, until=until)
    records = [item.record for item in found if item.relevant or not query]
    quoted = {source.log_id for record in records for source in record.sources}
    records = [record for record in records if record.id not in quoted and not _is_stale_message(record)]
    # The date may be of an earlier year, or stand in a record's text.
    records = records or (current(turn, about, loosely=False) if wish.periods else [])
    return sorted(records, key=lambda record: record.kind not in wish.kinds)[:limit]


def _is_stale_message(record: Record) -> bool:
    """A logged message that is marked outdated, or is itself a request to memory."""
    return record.kind is Kind.MESSAGE and bool(passage_details(record).get("marks") or requests.by_rules(record.text))


def current(turn: Turn, about: str, *, loosely: bool, statuses: Sequence[Status] = (Status.ACTIVE,)) -> list[Record]:
    """What `find` gives, without advice and without what has expired."""
    found, now = find(turn.scope, about, statuses, loosely=loosely), turn.scope.now()
    return [r for r in found if r.kind is not Kind.LESSON and not is_expired(r, now)]


class Dialogue:
    """The questions of one node or tool call.

    On a resume the caller runs again from its start. The records first found are kept in the store by id, so that
    "yes" and "2" mean what was shown, whatever has been saved since.
    """

    def __init__(self, turn: Turn, call: str = "") -> None:
        self._turn, self._scope = turn, turn.scope
        self._news: list[str] = []
        self._key = digest("manage", turn.thread_id, turn.agent)
        self._task = digest(turn.run and turn.run.configurable.get("checkpoint_ns"), call)
        asked = self._scope.own.value(Section.ASKED, self._key)
        self._asked = asked if asked and asked["task"] == self._task else None

    @property
    def resumed(self) -> str | None:
        """The action that was waiting for an answer, if one was."""
        return self._asked["action"] if self._asked else None

    def forget(self, found: Callable[[], Sequence[Record]]) -> Outcome:
        """Ask which, if there are several; show it; and forget it only on a yes."""
        ids = self._choose("forget", found)
        if not ids:
            return self._done(ids, _UNCHANGED if self._asked else "I found nothing like that to forget.")
        previews = [forget.preview(self._scope, record.id) for record in self._records(ids)]
        related_ids = set[str]().union(*(preview.related_ids for preview in previews)) - set(ids)
        related = Counter(id.partition("-")[0] for id in related_ids)
        lines = [f"Forget {line(preview.record)}?" for preview in previews]
        lines += [f"Related, and kept: {counted(related)}." if related else "Nothing else is related."]
        question = {"type": "confirm_forget", "question": "\n".join(lines), "how": 'Answer "yes" or "no".'}
        if not requests.is_yes(ask(self._turn, question | {"records": [preview.to_json() for preview in previews]})):
            return self._done([], _UNCHANGED)
        records = [record for record in self._records(ids) if self._as_shown(record)]
        asked = self._keep_news(records) if records else None
        done = [forget.forget(self._scope, record.id, asked).id for record in records]
        days = self._scope.settings.upkeep.restore_days
        reply = "Forgotten."
        if any(not id.startswith(Kind.NOTE) for id in done):
            reply += f" It can be restored for {days:g} days."
        if (kept := self._asked) and len(ids) == len(kept["shown"]) < kept["matches"]:
            reply += f" {kept['matches'] - len(ids)} more match: ask again to forget those."
        return self._done(done, reply if done else "It has changed since I asked, so I left it as it is.")

    def forget_thread(self) -> Outcome:
        if (thread_id := self._turn.thread_id) is None:
            return self._done([], "This conversation has no thread id, so I cannot tell what was said in it.")
        return self._forget_all(
            "forget_thread", "this conversation", partial(forget_many.forget_thread, self._scope, thread_id)
        )

    def forget_about(self, about: str) -> Outcome:
        subject = f"everything about “{strings.shortened(about, _SHOWN_CHARS)}”"
        return self._forget_all("forget_about", subject, partial(forget_many.forget_about, self._scope, about), about)

    def _forget_all(
        self, action: str, subject: str, forget_all: Callable[..., list[Record]], about: str = ""
    ) -> Outcome:
        """Show what would go, and forget it only on a yes."""
        start = turn_start(self._turn.messages)
        request_id = None if start is None else self._turn.messages[start].id
        found = forget_all(dry_run=True, by_user=True)
        found = [each for each in found if each.source.message_id is None or each.source.message_id != request_id]
        if not (found or self._asked):
            return self._done([], "I found nothing like that to forget.")
        if not self._asked:
            self._keep({"task": self._task, "action": action})
        records = [record for record in found if record.kind is not Kind.MESSAGE]
        shown = records[: self._scope.settings.upkeep.listed]
        lines = [f"Forget {subject}? That is {counted(Counter(str(record.kind) for record in found))}."]
        lines += [f"- {line(record)}" for record in shown]
        question = {"type": "confirm_forget", "question": "\n".join(lines), "how": 'Answer "yes" or "no".'}
        if not requests.is_yes(ask(self._turn, question | {"records": list(map(brief, shown))})):
            return self._done([], _UNCHANGED)
        gone = forget_all(by_user=True)
        if about:
            self._keep_news([record for record in gone if record.kind is not Kind.MESSAGE], about)
        withhold_request(self._turn)
        days = self._scope.settings.upkeep.restore_days
        ids = [record.id for record in gone if record.kind is not Kind.MESSAGE]
        return self._done(ids, f'Forgotten. Say "undo" to bring it back, within {days:g} days.')

    def _keep_news(self, gone: Sequence[Record], about: str = "") -> BaseMessage | None:
        """Note what else the request tells, which would be hidden with it. Gives the part of it that may be hidden.

        A request about a subject is hidden whole, and any other in the sentences that share a word with the record.
        """
        start = turn_start(self._turn.messages)
        if start is None:
            return None
        asked = self._turn.messages[start]
        text = words_of(asked)
        whole = [text[first:end] for first, end in sentences(text)]
        for told in requests.news_in(text, only_marked=bool(about)):
            if marks.shares_terms(told, about) or any(marks.repeats(told, each.text, loosely=True) for each in gone):
                continue
            sentence = next(each for each in whole if told in each)
            if not about and not requests.by_rules(sentence) and sentence.endswith(told):
                text = text.replace(sentence, "")
            elif about or any(marks.shares_terms(sentence, each.text) for each in gone):
                self._news.append(told)
        return asked.model_copy(update={"content": text})

    def save_news(self) -> Steps[Saved]:
        """After a forget, save what its request also told, as a message of its own."""
        turn, scope = self._turn, self._scope
        if not self._news or turn.agent not in turn.shared.saving_agents or why_not_saved(turn):
            return Saved()
        told = said_in_turn(turn, scope.owner.general)
        id = turn.messages[turn_start(turn.messages) or 0].id
        for asked in (said for said in told.said if said.role == "user" and said.message_id == id):
            message = HumanMessage("\n".join(self._news), id=digest(id, self._news))
            said = as_said(scope, [Dated(message, asked.at, True)], turn.thread_id)
            return (yield from unfinished.save(scope, replace(told, said=said)))
        return Saved()

    def restore(self, found: Callable[[], Sequence[Record]]) -> Outcome:
        ids = self._choose("restore", found)
        if not ids:
            return self._done(ids, _UNCHANGED if self._asked else "I found nothing like that to restore.")
        try:
            done = [undo.restore(self._scope, record.id) for record in self._records(ids)]
        except NotFoundError as error:
            return self._done([], str(error))
        return self._done([record.id for record in done], "\n".join(f"Restored {line(record)}." for record in done))

    def _choose(self, action: str, found: Callable[[], Sequence[Record]]) -> list[str]:
        settings = self._scope.settings.upkeep
        if not self._asked:
            matches = found()
            if not matches or (len(matches) == 1 and action == "restore"):
                return [record.id for record in matches]
            shown = [[record.id, digest(record.text)] for record in matches[: settings.batch_records]]
            self._keep({"task": self._task, "action": action, "shown": shown, "matches": len(matches)})
        kept = self._asked or {}
        ids = [id for id, _ in kept["shown"]]
        if kept["matches"] == 1:
            return ids
        records = {record.id: record for record in self._records(ids)}
        options = [(number, records[id]) for number, id in enumerate(ids[: settings.choices], 1) if id in records]
        more = f" These are the latest {len(options)} of {kept['matches']}." if kept["matches"] > len(options) else ""
        question = {
            "type": "choose_memory",
            "question": "\n".join([f"Which one should I {action}?{more}", *(f"{n}. {line(r)}" for n, r in options)]),
            "options": [{"number": number, **brief(record)} for number, record in options],
            "how": 'Answer with a number, an id, a few of its words, "all" or "none".',
        }
        while True:
            answer = ask(self._turn, question)
            picked = requests.chosen(answer, ids) or self._described(answer, list(records.values()))
            if picked or not requests.is_yes(answer):
                return picked
            question = {**question, "error": "A yes does not say which."}

    def _described(self, answer: object, records: Sequence[Record]) -> list[str]:
        """The one record that an answer such as "the travel one" fits."""
        text = requests.plain(answer)
        if not isinstance(text, str) or requests.has("no", text) or requests.is_yes(text):
            return []
        wish = Wish.read(requests.without_choice_words(text), self._scope.now())
        found = [] if wish.bare else matching(wish, records)
        return [found[0].id] if len(found) == 1 else []

    def _records(self, ids: Sequence[str]) -> list[Record]:
        return list(filter(None, map(scope_of(self._turn).get, ids)))

    def _as_shown(self, record: Record) -> bool:
        return [record.id, digest(record.text)] in (self._asked or {})["shown"]

    def _keep(self, value: dict[str, Any] | None) -> None:
        if value and not (self._turn.run and self._turn.run.resumable):
            raise SetupError("Memory pauses the graph to ask the person, which needs compile(checkpointer=...).")
        with erasure.edit(self._scope, erasure.epoch(self._scope)) as draft:
            draft.set_value(Section.ASKED, self._key, value)
        self._asked = value

    def _done(self, ids: Sequence[str], reply: str) -> Outcome:
        found = self._asked is not None or bool(ids)
        if self._asked:
            self._keep(None)
        return {"ids": list(ids), "found": found, "reply": reply}
