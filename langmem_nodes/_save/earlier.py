"""A thread's earlier messages, which a new one may answer or go on from. They are in the log, or still queued."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from langmem_nodes._analysis.follow_ups import continued
from langmem_nodes._analysis.pronouns import keeps_person
from langmem_nodes._core.candidates import Said
from langmem_nodes._repo import Draft, Scope, Space, message_log
from langmem_nodes._save import jobs, trusted_tools
from langmem_nodes.records import Status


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


def last_observed(scope: Scope, state: Mapping[str, Any]) -> Said | None:
    """The message with which the last call of `observe` ended. `state` is the thread's."""
    id = state["latest"]
    return _queued(scope, state).get(id) or logged(scope.own, [id]).get(id)


def continued_by(
    scope: Scope, thread_id: str | None, said: Said, at_hand: Sequence[Said], state: Mapping[str, Any]
) -> Said | None:
    """The message that this one goes on from, among those at hand or else in its thread."""
    found = continued(said, at_hand)
    if thread_id is None or (found and not keeps_person(found.text)):
        return found
    queued = _queued(scope, state)
    in_log = logged(scope.own, [message.id for message in message_log.latest(scope.own, thread_id)])
    return continued(said, list((in_log | queued | {each.id: each for each in at_hand}).values()))


def _queued(scope: Scope, state: Mapping[str, Any]) -> dict[str, Said]:
    """Read this before the log, since a worker may move a message there meanwhile."""
    # What a model has yet to check against the instructions may never be logged.
    waiting = [job for job in jobs.last_of_thread(scope.own, state) if not (job.logged or job.instructions)]
    return {said.id: said for job in waiting for said in job.said if said.role != trusted_tools.ROLE}
