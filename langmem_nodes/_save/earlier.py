"""A thread's earlier messages, which a new one may answer or go on from. They are in the log, or still queued."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from langmem_nodes._analysis.follow_ups import continued, continues_own
from langmem_nodes._analysis.given_secrets import TALK_LENGTH, may_be_answer
from langmem_nodes._analysis.pronouns import keeps_person
from langmem_nodes._core.candidates import Said
from langmem_nodes._core.details import passage_details, statement_details
from langmem_nodes._repo import Draft, Scope, Space, message_log
from langmem_nodes._save import jobs, trusted_tools
from langmem_nodes._save.jobs import Job
from langmem_nodes._save.message_reader import Entry, Talk
from langmem_nodes.records import Status

GAP, ASKS_FOR_SECRET = "gap", "asks for a secret"
"""In a thread's state: the last message that `observe` was given was kept out of the log, and what it did."""


def logged(reader: Space | Draft, ids: Iterable[str]) -> dict[str, Said]:
    """Those of the messages that the log shows, as it shows them: without what has been forgotten."""
    passages = (passage for passage in message_log.parts_of(reader, ids) if passage.status is not Status.FORGOTTEN)
    return {
        message.id: Said(
            id=message.id,
            role=message.source.role,
            text=message.text,
            at=message.source.at,
            speaker=message.source.speaker,
            message_id=message.source.message_id,
        )
        for message in message_log.whole(passages)
        if message.text
    }


def previous(scope: Scope, thread_id: str | None, entries: Sequence[Entry], state: Mapping[str, Any]) -> Said | None:
    """The message that the last entry answers or goes on from. `state` is the thread's.

    It is never from before a gap, since "yes" or "just kidding" may be about what was left out.
    """
    start = next((index for index in reversed(range(len(entries))) if entries[index].after_gap), None)
    *at_hand, said = (entry.to_store for entry in entries[start:])
    last = next((each for each in reversed(at_hand) if each.role != trusted_tools.ROLE), None)
    if start is None and not at_hand and (id := state.get("latest")):
        # A thread that is observed a message at a time: a short answer still has its question.
        last = _by_id(_queued(scope, state)).get(id) or logged(scope.own, [id]).get(id)
    if not (last and continues_own(said, last)):
        return last
    # "Save that" and "she is 6" go on from the user's last message, not from the assistant's "Got it".
    found = continued(said, at_hand)
    if start is None and thread_id is not None and not (found and not keeps_person(found.text)):
        recent = _since_gap(scope, thread_id, state) | {each.id: each for each in at_hand}
        found = continued(said, list(recent.values()))
    return found or last


def talk_before(scope: Scope, thread_id: str | None, first: Talk, state: Mapping[str, Any]) -> Talk:
    """The end of the thread, if the `first` message of a call may be a secret that was asked for there."""
    if thread_id is None or not state or not any(may_be_answer(words) for _, words in first):
        return []
    if gap := state.get(GAP):
        return [("assistant", "What is your password?")] if gap == ASKS_FOR_SECRET else []
    return [(said.role, said.text) for said in _since_gap(scope, thread_id, state).values()][-TALK_LENGTH:]


def _since_gap(scope: Scope, thread_id: str, state: Mapping[str, Any]) -> dict[str, Said]:
    """The thread's last messages by id, in order."""
    queued, ids = _queued(scope, state), list[str]()
    passages = message_log.thread_passages(scope.own, thread_id, last_pages=2)
    for passage in sorted(passages, key=lambda each: passage_details(each)["position"]):
        # What was edited away is no longer in the conversation, but what was forgotten still is.
        is_gone = passage.source.role == "user" and not (passage.text or statement_details(passage).get("retracted"))
        if is_gone or passage_details(passage).get("after_gap"):
            ids.clear()
        ids.append(message_log.message_id(passage))
    found = logged(scope.own, ids)
    for job in queued:
        found = ({} if job.after_gap else found) | _by_id([job])
    return found


def _queued(scope: Scope, state: Mapping[str, Any]) -> list[Job]:
    """Read this before the log, since a worker may move a message there meanwhile."""
    # What a model has yet to check against the instructions may never be logged.
    return [job for job in jobs.last_of_thread(scope.own, state) if not (job.logged or job.instructions)]


def _by_id(queued: Iterable[Job]) -> dict[str, Said]:
    return {said.id: said for job in queued for said in job.said if said.role != trusted_tools.ROLE}
