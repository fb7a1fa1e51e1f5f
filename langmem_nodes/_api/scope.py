"""`MemoryScope`: its methods check their arguments and call a feature."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, Literal

from langchain_core.documents import Document

from langmem_nodes._analysis.redaction import clean, clean_metadata, clean_tags
from langmem_nodes._api import checks
from langmem_nodes._core import arguments
from langmem_nodes._core.steps import Steps, awaited, blocking, threaded
from langmem_nodes._lessons import episode, lesson_records
from langmem_nodes._lessons import pipeline as lesson_pipeline
from langmem_nodes._lifecycle import (
    corrections,
    eraser,
    forget,
    forget_many,
    notes,
    queries,
    summary_writer,
    topics,
    undo,
)
from langmem_nodes._lifecycle import turns as turn_log
from langmem_nodes._lifecycle.forget import ForgetPreview
from langmem_nodes._profile import tasks
from langmem_nodes._profile.explanation import Explanation, explain
from langmem_nodes._profile.people import Person, alias, people
from langmem_nodes._profile.profile import Profile, profile
from langmem_nodes._recall.results import Context, Filters, Recalled
from langmem_nodes._repo import Owner, Scope, privacy
from langmem_nodes._repo.extent import Extent
from langmem_nodes._save import documents as reference
from langmem_nodes._save import pipeline, workers
from langmem_nodes._text.dates import time_zone
from langmem_nodes._text.messages import as_messages
from langmem_nodes._transfer import importer, lines
from langmem_nodes.errors import InputError, UnavailableError
from langmem_nodes.records import Action, Change, Kind, Receipt, Record, Status


class MemoryScope:
    """One user's memory, from `Memory.user`, or what a tenant shares, from `Memory.shared`.

    A user's scope sees its own records and its tenant's shared ones, and changes only its own. With `agent=` it writes
    records that are private to that agent, and sees those too. Every method has an async twin, such as `arecall`.

    Any method raises `InputError` for a bad argument, and `UnavailableError` when the store is down.
    """

    def __init__(self, owner: Owner, open_scope: Callable[[Owner], Scope]) -> None:
        self._owner = owner
        self._open_scope = open_scope

    def __repr__(self) -> str:
        ids = {"user": self._owner.user} | self._owner.to_json()
        return f"MemoryScope({', '.join(f'{name}={id!r}' for name, id in ids.items() if id) or 'shared'})"

    @property
    def _scope(self) -> Scope:
        # Opened on each use, because the store may be that of the graph that is running.
        return self._open_scope(self._owner)

    def _in_zone(self, timezone: str | None) -> Scope:
        return self._scope if timezone is None else replace(self._scope, timezone=time_zone(timezone))

    def _observe(
        self, messages: Any, *, thread_id: str | None = None, at: datetime | None = None, timezone: str | None = None
    ) -> Steps[list[Receipt]]:
        """Log messages, and save what is worth keeping from them. With `save="background"` they are only queued.

        Args:
            messages: One message or a list, in any form that LangChain takes. A string is the user's.
            thread_id: The conversation. Messages that were observed in it before are left out.
            at: When they were said; now by default.
            timezone: The user's, such as "Europe/Lisbon". It decides which day "yesterday" is.

        Returns:
            A receipt for each statement that was found.

        Example:
            >>> [ada.observe(said)[0].action.value for said in ("I live in Oslo", "I moved to Lima")]
            ['saved', 'superseded']
        """
        scope = self._in_zone(timezone)
        thread = None if thread_id is None else arguments.storable(arguments.identifier(thread_id, "thread_id"))
        saved = yield from pipeline.save_messages(scope, as_messages(messages), thread, checks.moment(at, "at"))
        return list(saved.receipts)

    def _remember(
        self,
        text: str,
        *,
        kind: str = "fact",
        importance: float | None = None,
        priority: str | None = None,
        confidence: float = 1.0,
        at: datetime | None = None,
        expires_at: datetime | None = None,
        tags: Iterable[str] = (),
        metadata: Mapping[str, Any] | None = None,
        verified: bool = False,
        key: str | None = None,
    ) -> Steps[Receipt]:
        """Save one statement, reconciled with what is stored. Secrets are redacted, in tags and metadata too.

        Args:
            text: The statement.
            kind: A `Kind`. Lessons, documents, messages and notes have methods of their own.
            importance: From 0 to 1; 0.5 by default.
            priority: "low", "medium", "high" or "critical", in place of `importance`.
            confidence: From 0 to 1.
            at: When it was said; now by default.
            expires_at: When it stops being recalled.
            tags: Labels for `recall` to filter by.
            metadata: Your own JSON.
            verified: Your app vouches for it. Chat never replaces it, and prompts set it apart from what the user said.
            key: Your own name for it, such as "crm:plan". Another text under the same key replaces it.

        Returns:
            A receipt, which says whether it was new, a repeat, a change or a conflict.

        Example:
            >>> ada.remember("Ada is allergic to peanuts", priority="critical").record.importance
            1.0
        """
        scope = self._scope
        said = checks.statement(scope, text, kind, at, confidence, checks.importance(importance, priority))
        record = replace(
            said,
            expires_at=checks.moment(expires_at, "expires_at"),
            tags=clean_tags(tags, scope.settings),
            metadata=clean_metadata(metadata, scope.settings),
            verified=checks.flag(verified, "verified"),
            key=None if key is None else arguments.storable(arguments.identifier(key, "key")),
        )
        return (yield from pipeline.remember(scope, record))

    def retry_saves(self) -> int:
        """Queue again the saves that `stats()` counts as failed.

        Returns:
            How many there were.
        """
        return workers.retry(self._scope)

    def add_documents(self, documents: Iterable[Document], *, whole: bool = False) -> list[str]:
        """Store reference text, which prompts quote by the passage and cite by `metadata["source"]`.

        Args:
            documents: Each is known by its `id`, else by its source and page number, else by its text. Adding it
                again replaces it. Those in one call that are known alike are one document.
            whole: The call holds every page of its files, so their other stored pages are deleted.

        Returns:
            The ids, for `remove_documents`.

        Example:
            >>> from langchain_core.documents import Document
            >>> page = Document("Refunds take 14 days.", metadata={"source": "terms.pdf", "page": 3})
            >>> memory.shared().add_documents([page])
            ['terms.pdf#page=3']
        """
        return reference.add(self._scope, documents, whole=checks.flag(whole, "whole"))

    def remove_documents(self, ids: Iterable[str]) -> int:
        """Delete documents for good.

        Args:
            ids: What `add_documents` returned. A file's source stands for all of its pages.

        Returns:
            How many documents were deleted.
        """
        return reference.remove(self._scope, arguments.several(ids))

    def recall(
        self,
        query: str | None = None,
        *,
        kinds: Iterable[str] | None = None,
        limit: int = 10,
        as_of: datetime | None = None,
        status: str = "active",
        tiers: Iterable[str] | None = None,
        tags: Iterable[str] = (),
        topic: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        min_confidence: float = 0.0,
        metadata: Mapping[str, Any] | None = None,
    ) -> list[Recalled]:
        """Search this memory.

        Args:
            query: What to look for. With none, the most important and most recent records are given.
            kinds: Only records of these kinds.
            limit: The most results.
            as_of: What held at that time, even if it has been replaced since.
            status: Such as "archived", to search what no longer reaches a prompt.
            tiers: Any of "working" (notes), "session" (logged messages) and "long_term".
            tags: A record must have all of them.
            topic: A path such as "work", which also matches "work/budget".
            since: It was said, or happened, at this time or later.
            until: It was said, or happened, at this time or earlier.
            min_confidence: From 0 to 1.
            metadata: Values that the record's metadata must have.

        Returns:
            The best matches first, each with its `record`, its `score` and `why`.

        Raises:
            UnavailableError: A tier gave no answer. A short list would look like a whole one.

        Example:
            >>> _ = ada.remember("Ada is allergic to peanuts")
            >>> ada.recall("allergies", kinds=["fact"])[0].record.text
            'Ada is allergic to peanuts'
        """
        scope = self._scope
        wanted = Filters(
            kinds=checks.kinds_in(kinds, tiers),
            status=arguments.choice(status, Status, "status"),
            tags=frozenset(arguments.tags(tags)),
            topic=None if topic is None else arguments.text(topic, "topic", scope.settings.limits.record_chars),
            since=checks.moment(since, "since"),
            until=checks.moment(until, "until"),
            min_confidence=arguments.share(min_confidence, "min_confidence"),
            metadata=arguments.metadata(metadata, scope.settings.limits),
            as_of=checks.moment(as_of, "as_of"),
        )
        if wanted.since and wanted.until and wanted.since > wanted.until:
            raise InputError(f"since ({wanted.since}) is after until ({wanted.until}). Swap them.")
        return queries.search(scope, checks.query(query), wanted, arguments.count(limit, "limit"))

    def context(self, query: str | None, *, max_tokens: int | None = None, timezone: str | None = None) -> Context:
        """Build the memory block for a prompt.

        Args:
            query: The user's message.
            max_tokens: The block's budget; by default, memory's share of a prompt.
            timezone: The user's, for dates in the query and in the block.

        Returns:
            The block. When a tier is down the others answer, and both `.text` and `.report["tiers"]` say so.

        Example:
            >>> _ = ada.remember("Ada is allergic to peanuts")
            >>> "peanuts" in ada.context("What should I cook?", max_tokens=300).text
            True
        """
        scope = self._in_zone(timezone)
        return queries.context(scope, checks.query(query), checks.budget(scope, max_tokens))

    def explain(self, query: str | None, id: str, *, max_tokens: int | None = None) -> Explanation:
        """Say why a record did or did not reach the block for a query. It counts as no use of any record.

        Args:
            query: As for `context`.
            id: A record's or a logged message's id.
            max_tokens: As for `context`.

        Returns:
            The step that left it out, and by how much.

        Raises:
            NotFoundError: This scope sees no such record.

        Example:
            >>> old, new = (ada.observe(said)[0].record for said in ("I live in Oslo", "I moved to Lima"))
            >>> [ada.explain("Where do I live?", record.id).step for record in (old, new)]
            ['status', 'shown']
        """
        scope = self._scope
        return explain(scope, checks.query(query), id, checks.budget(scope, max_tokens))

    def profile(self) -> Profile:
        """Return a short, current picture of the user. Its text opens the memory block.

        Returns:
            Its `text`, and its `fields` with the record behind each value.

        Example:
            >>> _ = ada.observe("I live in Oslo")
            >>> [(value, record.text) for value, record in ada.profile().fields["home"]]
            [('Oslo', 'I live in Oslo')]
        """
        return profile(self._scope)

    def people(self) -> list[Person]:
        """Return the people, pets and organisations that the user has named. It reads all of their records.

        Returns:
            Each with their `name`, their `aliases` and the `records` about them.

        Example:
            >>> _ = ada.observe("My sister Ana is a pilot")
            >>> [(person.name, person.aliases) for person in ada.people()]
            [('Ana', ['sister'])]
        """
        return people(self._scope)

    def alias(self, name: str, *others: str) -> Record:
        """Give a person other names, so that a query with any of them finds what was said under the rest.

        Args:
            name: The person's name, or their relation, such as "my sister".
            others: Other names, or a relation in lower case such as "sister". Of two people with that name, the
                relation says which is meant.

        Returns:
            The fact that holds them. `forget` it to take them back.

        Raises:
            InputError: `name` fits two people, and nothing says which is meant.

        Example:
            >>> ada.alias("Robert", "Bob", "brother").text
            'Robert is also known as Bob, brother.'
        """
        scope = self._scope
        given = checks.names(scope, name, *others)
        return alias(scope, given[0], given[1:])

    def due(self, *, before: datetime | None = None) -> list[Record]:
        """Return the open tasks, the soonest first and those with no date last. A task's `valid_from` is its due date.

        Args:
            before: Only those that are due before this time.

        Returns:
            The tasks' records.

        Example:
            >>> _ = ada.observe("Remind me to renew my passport by Friday")
            >>> ada.complete(ada.due()[0].id).status.value, ada.due()
            ('archived', [])
        """
        return tasks.due(self._scope, checks.moment(before, "before"))

    def complete(self, id: str) -> Record:
        """Close a task. `restore` opens it again.

        Args:
            id: A task's id, from `due`.

        Returns:
            The task, now archived.

        Raises:
            NotFoundError: The id is not this scope's.
            InputError: The record is not a task, or was forgotten.
        """
        return tasks.complete(self._scope, id)

    def get(self, id: str) -> Record | None:
        """Look up one record, whatever its status.

        Args:
            id: A record's or a logged message's id.

        Returns:
            The record, or `None` when this scope sees none with that id.
        """
        return queries.get(self._scope, id)

    def records(
        self, *, kinds: Iterable[str] | None = None, status: str | None = "active", shared: bool = True
    ) -> list[Record]:
        """Return every record that matches, oldest first.

        Args:
            kinds: Logged messages and working notes are left out unless it names "message" or "note".
            status: `None` matches any.
            shared: With `False`, all that is the user's, their agents' and projects' records included, and nothing
                that the tenant shares. Use it to show users their memory. An agent's or a project's record is
                changed through that part's scope.

        Returns:
            The records. One that is past its `expires_at` counts as archived.
        """
        wanted = set(Kind) - {Kind.MESSAGE, Kind.NOTE} if kinds is None else arguments.choices(kinds, Kind, "A kind")
        state = None if status is None else arguments.choice(status, Status, "status")
        return queries.records(self._scope, wanted, state, shared=checks.flag(shared, "shared"))

    def history(self, id: str) -> list[Change]:
        """Say what happened to a record, and to those that it replaced.

        Args:
            id: The record's id.

        Returns:
            The changes, oldest first. An unknown id gives `[]`.

        Example:
            >>> old, new = (ada.observe(said)[0].record for said in ("I live in Oslo", "I moved to Lima"))
            >>> [change.action for change in ada.history(new.id) if change.record_id == old.id]
            ['saved', 'superseded']
        """
        return queries.history(self._scope, id)

    def stats(self) -> dict[str, Any]:
        """Count what this scope sees. It reads every record, so keep it out of a turn.

        Returns:
            Plain JSON: the numbers of active `records`, `disputed` ones, `messages` and `threads`; active records by
            `kinds`; all records by `statuses`; and the `queue` of background saves.
        """
        return queries.stats(self._scope)

    def turns(self, *, thread_id: str | None = None, limit: int = 50) -> list[turn_log.LoggedTurn]:
        """Return the turn log, newest first: what each turn recalled, dropped, saved and skipped, and why.

        It holds ids and no text, and keeps the last `tiers.max_turns` entries. A call of `observe` counts as a turn.

        Args:
            thread_id: Only this conversation's turns.
            limit: The most turns.

        Returns:
            The turns. `get` gives the text behind an id in them.
        """
        thread = None if thread_id is None else arguments.thread_ids([thread_id])[0]
        return turn_log.turns(self._scope, thread, arguments.count(limit, "limit"))

    def edit(self, id: str, text: str) -> Record:
        """Correct a record's text. It keeps its id, and `history` keeps the old wording.

        Args:
            id: The record's id.
            text: The new text. Secrets are redacted.

        Returns:
            The record as it now is.

        Raises:
            NotFoundError: The id is not this scope's.
            InputError: The record is a message, a document, forgotten or merged.

        Example:
            >>> ada.edit(ada.remember("Ada's rent is 900").record.id, "Ada's rent is 975").text
            "Ada's rent is 975"
        """
        scope = self._scope
        return corrections.edit(scope, id, checks.text(scope, text))

    def approve(self, id: str) -> Record:
        """Accept a pending record or the assistant's decision. A disputed record wins its dispute.

        Args:
            id: The record's id, such as one from `records(status="pending")`.

        Returns:
            The record as it now is.

        Raises:
            NotFoundError: The id is not this scope's.
        """
        return corrections.approve(self._scope, id)

    def reject(self, id: str) -> Record:
        """Turn down a record. Its rival, if it had one, stands. `restore` undoes it.

        Args:
            id: The record's id.

        Returns:
            The record, now forgotten.

        Raises:
            NotFoundError: The id is not this scope's.
        """
        return forget.forget(self._scope, id)

    def resolve(self, keep: str | Sequence[str]) -> Record:
        """End a dispute. The record that is kept replaces its rivals.

        Args:
            keep: The id of the true record, or several ids if all of them are true.

        Returns:
            The first record that was kept.

        Raises:
            NotFoundError: An id is not this scope's.

        Example:
            >>> old, new = (ada.remember(text).record for text in ("My rent is 900", "My rent is 950"))
            >>> ada.resolve(keep=new.id).text, ada.get(old.id).status.value
            ('My rent is 950', 'superseded')
        """
        return corrections.resolve(self._scope, keep if isinstance(keep, list | tuple) and keep else [keep])

    def _learn(
        self,
        *,
        situation: str,
        action: str,
        outcome: str,
        lesson: str | None = None,
        confidence: float | None = None,
        trigger: str | None = None,
    ) -> Steps[Receipt]:
        """Save the strategy that an episode teaches. Prompts show it as advice, never as fact.

        Args:
            situation: What the agent faced.
            action: What it did.
            outcome: What came of it.
            lesson: The advice. The model drafts it when it is left out.
            confidence: From 0 to 1.
            trigger: "non_obvious_success", "corrected_mistake", "repeated_strategy" or "feedback".

        Returns:
            A receipt. A fact, a log, an echo of the situation or an unsure lesson is skipped, with the rule's name.
        """
        scope = self._scope
        told = {"situation": situation, "action": action, "outcome": outcome}
        checked = episode.episode_from_fields(
            told | {"lesson": lesson, "confidence": confidence, "trigger": trigger}, scope.settings
        )
        return (yield from lesson_pipeline.learn(scope, checked))

    def _share_lesson(self, id: str, *, lesson: str | None = None) -> Steps[Receipt]:
        """Copy a lesson, without its episodes, to every user of the tenant.

        The copy has no link to this user, so it stays when the user is erased. Reword it if it names anything private.

        Args:
            id: The lesson's id, from `lessons`.
            lesson: Other words for the copy.

        Returns:
            The copy's receipt.

        Raises:
            NotFoundError: The id is not an active lesson of this scope's.
        """
        scope = self._scope
        found = lesson_records.active(scope.owned(id)[1], id)
        text = clean(found.text, scope.settings) if lesson is None else checks.text(scope, lesson, "lesson")
        return (yield from lesson_pipeline.share(scope, found, text))

    def rate_lesson(self, id: str, *, helped: bool) -> Record:
        """Say whether following a lesson helped, which raises or lowers its confidence.

        Args:
            id: The lesson's id.
            helped: `False` if following it failed.

        Returns:
            The lesson, with its new confidence.

        Raises:
            NotFoundError: The id is not an active lesson of this scope's.
        """
        return lesson_records.rate(self._scope, id, checks.flag(helped, "helped"))

    def explain_lesson(self, id: str) -> dict[str, Any]:
        """Say where a lesson came from, and how it has fared.

        Args:
            id: The lesson's id.

        Returns:
            Plain JSON, with its `confidence`, `trigger`, `episodes` and `votes`, and how often it was `shown`.

        Raises:
            NotFoundError: This scope sees no such lesson.
        """
        return lesson_records.explain(self._scope, id)

    def lessons(self, *, limit: int = 10) -> list[Record]:
        """List the active lessons.

        Args:
            limit: The most lessons.

        Returns:
            Those that were learned or reinforced most recently, newest first.
        """
        return lesson_records.active_lessons(self._scope)[: arguments.count(limit, "limit")]

    def lesson_stats(self) -> dict[str, Any]:
        """Count the active lessons.

        Returns:
            Plain JSON: the numbers of `lessons`, of those `confident` enough to be shown and of those `in_conflict`;
            their `mean_confidence`, `triggers` and `votes`; and how often they were `shown`.
        """
        return lesson_records.stats(self._scope)

    def _note(self, text: str, *, importance: float = 0.5, tags: Iterable[str] = ()) -> Steps[Receipt]:
        """Keep a short-lived note in working memory. Prompts show it for five minutes by default.

        Args:
            text: The note.
            importance: From 0 to 1. At 0.7 or more, the note is also saved at once as an event.
            tags: Labels for `recall` to filter by.

        Returns:
            A receipt, whose record is the note, or the event if one was saved.

        Example:
            >>> ada.note("The north gate is jammed").record.kind.value
            'note'
        """
        scope = self._scope
        text, tags = checks.text(scope, text), clean_tags(tags, scope.settings)
        return (yield from notes.write(scope, text, arguments.share(importance, "importance"), tags))

    def _consolidate(self) -> Steps[list[Receipt]]:
        """Save as events the notes that repetition or use has made important enough.

        Returns:
            A receipt for each such note.
        """
        return (yield from notes.consolidate(self._scope))

    def _end_thread(self, thread_id: str) -> Steps[list[Receipt]]:
        """Consolidate the notes and save a summary of the thread.

        The thread can go on afterwards, and ending it again brings the summary up to date.

        Args:
            thread_id: The conversation.

        Returns:
            The notes' receipts, and last the summary's.
        """
        scope = self._scope
        (thread,) = arguments.thread_ids([thread_id])
        scope.components.workers.flush()
        try:
            receipts = yield from notes.consolidate(scope)
        except UnavailableError as error:
            if scope.settings.strict:
                raise
            receipts = [Receipt(Action.FAILED, None, f"Notes were not consolidated. {error}")]
        return [*receipts, (yield from summary_writer.summarise_thread(scope, thread))]

    def set_topics(self, tree: Mapping[str, Any] | Sequence[Any] | None) -> None:
        """Set the tree of topics that `maintain` files records under. A user without one uses the tenant's.

        Args:
            tree: Nested dicts and lists of names. A string under a name describes that topic. `None` removes the tree.

        Example:
            >>> ada.set_topics({"work": ["budget"], "health": "diet, sleep"})
            >>> "work/budget" in ada.topics()
            True
        """
        scope = self._scope
        flat = topics.flatten(tree)
        topics.save(scope, {clean(path, scope.settings): clean(about, scope.settings) for path, about in flat.items()})

    def topics(self) -> dict[str, str]:
        """Return the tree in use: each topic's description by its path, such as "work/budget"."""
        return topics.load(self._scope)

    def preview_forget(self, id: str) -> ForgetPreview:
        """Say what forgetting a record would touch. Nothing is changed.

        Args:
            id: The record's id.

        Returns:
            The record, and counts by kind of the related records, which `forget` keeps.

        Raises:
            NotFoundError: The id is not this scope's.
        """
        return forget.preview(self._scope, id)

    def forget(self, id: str) -> Record:
        """Take a record out of recall and prompts at once, with the sentences and summaries that repeat it.

        `restore` undoes it for 30 days. After that, `maintain` removes the text for good. A note is simply dropped.

        Args:
            id: A record's or a logged message's id.

        Returns:
            The record, now forgotten.

        Raises:
            NotFoundError: The id is not this scope's.

        Example:
            >>> id = ada.remember("Ada drives a blue van").record.id
            >>> ada.forget(id).status.value, ada.restore(id).status.value
            ('forgotten', 'active')
        """
        return forget.forget(self._scope, id)

    def restore(self, id: str) -> Record:
        """Bring back a forgotten, archived or merged record.

        Args:
            id: The record's id. A merge's own id undoes the whole merge.

        Returns:
            The record. It is reconciled with what was said in the meantime, so it may be superseded or disputed.

        Raises:
            NotFoundError: The id is not this scope's, or the record was forgotten too long ago.
            InputError: The record was replaced by a later one. `remember` it to make it hold again.
        """
        return undo.restore(self._scope, id)

    def forget_thread(self, thread_id: str, *, dry_run: bool = False) -> list[Record]:
        """Leave memory as if a conversation had not happened. What it had replaced holds again.

        A record that was also said elsewhere stays. The checkpointer keeps the thread, whose prompts hide its messages.

        Args:
            thread_id: The conversation.
            dry_run: Only say what would go.

        Returns:
            The records, then the messages, logged or still queued. `restore_all` brings them back for 30 days.

        Example:
            >>> _ = ada.observe("I live in Oslo", thread_id="7")
            >>> [record.kind.value for record in ada.forget_thread("7")], ada.records()
            (['fact', 'message'], [])
        """
        (thread,) = arguments.thread_ids([thread_id])
        return forget_many.forget_thread(self._scope, thread, dry_run=checks.flag(dry_run, "dry_run"))

    def forget_about(self, text: str, *, dry_run: bool = False) -> list[Record]:
        """Forget all about a subject: the records on it, the messages that mention it, and the replies to those.

        Args:
            text: A few words, such as "my divorce". A broad subject in English, such as "my health", also matches by
                meaning. Look at a dry run first.
            dry_run: Only say what would go.

        Returns:
            The records, then the messages, logged or still queued. `restore_all` brings them back for 30 days.

        Raises:
            InputError: The text names no subject, as "everything" does not.
        """
        scope = self._scope
        return forget_many.forget_about(scope, checks.text(scope, text), dry_run=checks.flag(dry_run, "dry_run"))

    def restore_all(self, records: Iterable[Record | str]) -> list[Record]:
        """Undo `forget_thread` or `forget_about`, in one write.

        Args:
            records: What that returned, or some of it, or its ids.

        Returns:
            The records as they now are.

        Raises:
            NotFoundError: One is not this user's, or was forgotten too long ago. None is then restored.
        """
        ids = [each.id if isinstance(each, Record) else each for each in arguments.several(records)]
        return undo.restore_all(self._scope, ids)

    def pause(self) -> None:
        """Save nothing more of this user's until `resume`, in any process, agent or project. Recall goes on.

        What is said meanwhile is never saved later, and transcripts are not imported. Verified records, documents and
        imported records are still stored.

        Raises:
            InputError: The scope is a tenant's, not a user's.

        Example:
            >>> ada.pause()
            >>> ada.observe("I live in Oslo")[0].reason, ada.is_paused()
            ('Saving is paused for this user.', True)
        """
        privacy.set_paused(self._scope, True)

    def resume(self) -> None:
        """Save again, after `pause`."""
        privacy.set_paused(self._scope, False)

    def is_paused(self) -> bool:
        """Return whether saving is paused for this user."""
        return privacy.load(self._scope).is_paused

    def erase(self, *, thread_ids: Iterable[str] = ()) -> eraser.EraseReport:
        """Delete everything of this user's, with their threads and every agent's private part, for good.

        With `agent=` or `project=` only that part is erased, and on `shared()` only what the tenant shares.

        Args:
            thread_ids: Threads to delete besides those that memory has seen.

        Returns:
            What was deleted. Check `.complete`, which is false if some place could not be reached.
        """
        scope = self._scope
        extent = Extent.of_owner(scope.backend, scope.owner)
        return eraser.erase(scope.components, extent, arguments.thread_ids(thread_ids))

    def export(self) -> list[dict[str, Any]]:
        """Return everything stored for this user, as plain JSON: records of every status, and the message log.

        What is private to each agent is included; an agent's scope gives only that. What the tenant shares is
        exported from `memory.shared()`. Forgotten records are included, as forgotten, until they are purged.

        Returns:
            A dict for each record or passage, which `import_records` takes back.
        """
        return [line.to_json() for line in lines.export(self._scope)]

    def import_records(
        self,
        records: Iterable[Any] | Mapping[str, Any] | os.PathLike[str],
        *,
        speaker: str | None = None,
        dates: Literal["dmy", "mdy"] | None = None,
    ) -> list[Receipt]:
        """Save an export, `Record`s, another product's memories, chat transcripts or the rows of a table.

        Importing again changes nothing. A model is called only for transcripts, under `saving.instructions`.

        Args:
            records: The items, lines of JSON, or a `Path` or an open file: JSON, JSON Lines, CSV, zip or gzip.
            speaker: The user's name in a transcript that has names in place of roles. Left out, it is their id.
            dates: How to read a day such as 01/02/2024. Left out, such a day fails.

        Returns:
            Receipts, in order. An item that cannot be read gets a "failed" one with its place, and the rest are saved.

        Raises:
            InputError: The file is in no format that is read, or is a damaged or oversized archive. Nothing is saved.

        Example:
            >>> [receipt.action.value for receipt in ada.import_records([{"text": "Ada rows"}, {"oops": 1}])]
            ['saved', 'failed']
        """
        return importer.import_records(self._scope, records, speaker, dates)

    # A method that may call a model is written once, as a generator, for both of its forms.
    observe, aobserve = blocking(_observe), awaited(_observe)
    remember, aremember = blocking(_remember), awaited(_remember)
    learn, alearn = blocking(_learn), awaited(_learn)
    share_lesson, ashare_lesson = blocking(_share_lesson), awaited(_share_lesson)
    note, anote = blocking(_note), awaited(_note)
    consolidate, aconsolidate = blocking(_consolidate), awaited(_consolidate)
    end_thread, aend_thread = blocking(_end_thread), awaited(_end_thread)
    aretry_saves = threaded(retry_saves)
    aadd_documents, aremove_documents = threaded(add_documents), threaded(remove_documents)
    arecall, acontext = threaded(recall), threaded(context)
    aexplain, aprofile, apeople, aalias = threaded(explain), threaded(profile), threaded(people), threaded(alias)
    adue, acomplete = threaded(due), threaded(complete)
    aget, arecords, ahistory, astats = threaded(get), threaded(records), threaded(history), threaded(stats)
    aturns = threaded(turns)
    aedit, aapprove, areject, aresolve = threaded(edit), threaded(approve), threaded(reject), threaded(resolve)
    arate_lesson, aexplain_lesson = threaded(rate_lesson), threaded(explain_lesson)
    alessons, alesson_stats = threaded(lessons), threaded(lesson_stats)
    aset_topics, atopics = threaded(set_topics), threaded(topics)
    apreview_forget, aforget = threaded(preview_forget), threaded(forget)
    aforget_thread, aforget_about = threaded(forget_thread), threaded(forget_about)
    arestore_all = threaded(restore_all)
    apause, aresume, ais_paused = threaded(pause), threaded(resume), threaded(is_paused)
    arestore, aerase = threaded(restore), threaded(erase)
    aexport, aimport_records = threaded(export), threaded(import_records)
