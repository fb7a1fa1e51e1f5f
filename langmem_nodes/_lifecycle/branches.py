"""Makes memory follow the branch that a thread is on, after an edit, a regeneration or a fork.

What only an abandoned branch supported is retracted: it is forgotten, and comes back if the thread returns to that
branch before the purge. A message that is merely missing from the thread, as after trimming, stays.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from langmem_nodes._core.details import passage_details, statement_details, with_details
from langmem_nodes._lessons.lesson_records import drop_episodes
from langmem_nodes._lifecycle import undo, withdrawal
from langmem_nodes._lifecycle.forget import edit_all, forgotten_at
from langmem_nodes._repo import Draft, Scope, Section, Space, erasure, message_log
from langmem_nodes._repo.event_cap import moved
from langmem_nodes._save import marks, message_batches, waiting, writer
from langmem_nodes._save.message_batches import Dated
from langmem_nodes._save.unfinished import Unfinished
from langmem_nodes.records import Record, Status, digest

RETRACTED = "retracted"
ANSWER = "answer:"
"""The start of the id of an answer to an interrupt, which no state holds. Its checkpoint follows, up to a colon."""

_WHY = "Its thread went on along another branch."
_CUT_SHORT = ("…", "...", "]")
_KEPT_EDITS = 16


@dataclass(frozen=True, slots=True, kw_only=True)
class Branch:
    """What a run has found out about its thread."""

    thread_id: str
    checkpoint: str
    """The id of the current one."""
    own: Sequence[Dated]
    """The user's messages in the thread, and the replies to them."""
    present: Collection[str]
    """The ids of all of its messages."""
    forks: Sequence[tuple[str, str]]
    """Checkpoints, each with its child on this branch. What was saved between the two is of another branch."""
    edited: Collection[str]
    """The ids of the messages whose new wording, if they have one, is an edit."""
    resent: Collection[str]
    """The ids of the user messages that came in the run's input."""
    answered_again: str | None
    """The id of the thread's last user message, if the run may be answering it anew."""


def checkpoints(scope: Scope, thread_id: str) -> tuple[str, str]:
    """The checkpoint up to which the thread has been followed, and the last at which a message was taken from it."""
    followed, taken = [""], []
    for space in scope.user_space.with_agents():
        state = message_log.thread_state(space, thread_id)
        followed.append(state.get("checkpoint", ""))
        taken.append(state.get("taken", ""))
        taken += [turn.checkpoint for turn in waiting.listed(space) if turn.thread_id == thread_id]
    return max(followed), max([*followed, *taken])


def follow(scope: Scope, branch: Branch) -> None:
    # Mostly there is nothing to do, which is found out without the lock.
    if not branch.forks and not any(any(_plan(scope, space, branch)) for space in scope.user_space.with_agents()):
        return
    with edit_all(scope.user_space) as drafts:
        if erasure.stored_epoch(scope.backend, scope.owner) != erasure.epoch(scope):
            return
        plans = [_plan(scope, draft.space, branch) for draft in drafts]
        for draft, (left, _, queued) in zip(drafts, plans, strict=True):
            _take_out_of_queue(draft, queued)
            _retract(scope, draft, drafts, [message.id for message in left])
        for draft, (left, back, _) in zip(drafts, plans, strict=True):
            _reinstate(scope, draft, drafts, back, branch.checkpoint)
            _note(draft, branch, left)
    if any(back for _, back, _ in plans):
        scope.components.workers.wake_if_queued(scope)


def _plan(scope: Scope, space: Space, branch: Branch) -> tuple[list[Record], list[Record], list[Unfinished]]:
    """Of one space's messages: those to retract, those to bring back, and those of the first that still wait."""
    # A client with no checkpointer may send only the new message, and then this runs on every turn.
    passages = message_log.thread_passages(space, branch.thread_id, last_pages=None if branch.checkpoint else 8)
    logged = {passage.id: passage for passage in passages if not passage_details(passage).get("part")}
    queued = [turn for turn in waiting.listed(space) if turn.thread_id == branch.thread_id]
    queued = [turn for turn in queued if turn.said[0].id not in logged]
    messages = [*logged.values(), *map(withdrawal.placeholder, queued)]
    wordings = _wordings(replace(scope, owner=space.owner), branch, messages)
    returning = {message.source.message_id for message in messages if _is_retracted(message)}

    left: list[Record] = []
    back: list[Record] = []
    answers: list[Record] = []
    is_turn_gone = is_after_question = False
    asked = (message.created_at for message in messages if message.source.message_id == branch.answered_again)
    asked_at = min(asked, default=None)
    for message in messages:
        id, is_user = message.source.message_id or "", message.source.role == "user"
        is_answer = id.startswith(ANSWER)
        is_reworded = id in wordings and wordings[id][0] != message.id
        if is_user and not is_answer:
            is_turn_gone = False
            # Later turns are given up only by a client that sends this message as the last one.
            is_after_question = id == branch.answered_again or (
                is_after_question and branch.answered_again in branch.resent
            )
        if _is_retracted(message):
            if is_answer:
                answers.append(message)
            elif id in branch.present and not (is_reworded or is_turn_gone):
                back += [*answers, message] if not is_user else [message]
            answers = answers if is_answer else []
            is_turn_gone |= is_user and is_reworded
            continue
        tag = id.split(":")[1] if is_answer else passage_details(message).get("checkpoint", "")
        is_forked = any(parent < tag < child for parent, child in branch.forks)
        is_missing = bool(id) and id not in branch.present
        is_edited = is_reworded and (is_forked or _is_edit(branch, message, wordings[id][1], returning))
        # A message that was saved late stands in the log after some that were said after it.
        is_later = is_after_question and asked_at is not None and message.created_at >= asked_at
        if is_edited or is_turn_gone or (is_missing and (is_forked or (is_later and not is_answer))):
            left.append(message)
            is_turn_gone |= is_edited and is_user
    left = [message for message in left if not forgotten_at(message)]
    ids = {message.id for message in left}
    return left, back, [turn for turn in queued if turn.said[0].id in ids]


def _wordings(scope: Scope, branch: Branch, messages: Sequence[Record]) -> dict[str, tuple[str, str]]:
    """By message id, the id in the log and the text of the thread's present wording, where that may matter."""
    since = min((parent for parent, _ in branch.forks), default="~")
    wanted = set(branch.edited)
    for message in messages:
        if _is_retracted(message) or passage_details(message).get("checkpoint", "") > since:
            wanted.add(message.source.message_id or "")
    dated = [each for each in branch.own if each.message.id in wanted]
    return {
        said.message_id or "": (said.id, said.text) for said in message_batches.as_said(scope, dated, branch.thread_id)
    }


def _is_edit(branch: Branch, message: Record, text: str, returning: Collection[str | None]) -> bool:
    id = message.source.message_id
    if id not in branch.edited and not (id in branch.resent and id in returning):
        return False
    # An app that shortens old messages in place is trimming.
    old = marks.original(message)
    is_shortened = text.endswith(_CUT_SHORT) and len(text) < len(old) and old.startswith(text[: len(text) // 2])
    return id in branch.resent or not is_shortened


def _is_retracted(message: Record) -> bool:
    return bool(statement_details(message).get("retracted") and forgotten_at(message))


def _take_out_of_queue(draft: Draft, queued: Sequence[Unfinished]) -> None:
    if ids := {turn.said[0].id for turn in queued}:
        waiting.rewrite(draft, lambda said: None if said.id in ids else said)
        withdrawal.set_aside(draft, queued)


def _retract(scope: Scope, home: Draft, drafts: Sequence[Draft], ids: Sequence[str]) -> None:
    """Retract messages of one space. In a project, what they said of the person is in another."""
    for draft in drafts if ids else ():
        ended: list[Record] = []
        for stored in withdrawal.resting_on(draft, set(ids)):
            record = draft.get([stored.id]).get(stored.id)
            # What a person has corrected since rests on their word too.
            if not record or any(change.action == "edited" for change in record.changes):
                continue
            said = [source for source in record.sources if source.log_id in ids]
            is_whole = withdrawal.is_only_from(record, said)
            # Each part comes back with its own message, so only the first saying keeps the record's id.
            taken = said[1:] if is_whole else said
            ended += withdrawal.split_off(scope, draft, record, taken) if taken else ()
            if is_whole:
                record = draft.get([record.id])[record.id]
                ended += withdrawal.replaced_by(draft, record)
                record = moved(record, Status.FORGOTTEN, scope.now(), _WHY, RETRACTED)
                draft.put(with_details(record, retracted=True, withdrawn=True, twin_of=record.source.log_id or ""))
                writer.settle(draft, record.id)
        withdrawal.revive(scope, draft, ended)
        drop_episodes(draft, list(home.get(ids).values()))
    for id in ids:
        withdrawal.blank(home, id, scope.now(), RETRACTED, _WHY)
        home.put(with_details(home.get([id])[id], retracted=True))


def _reinstate(scope: Scope, home: Draft, drafts: Sequence[Draft], messages: Sequence[Record], checkpoint: str) -> None:
    if not messages:
        return
    home.put(*(with_details(home.get([each.id])[each.id], checkpoint=checkpoint) for each in messages))
    undo.restore_in(scope, [home, *(draft for draft in drafts if draft is not home)], [each.id for each in messages])


def _note(draft: Draft, branch: Branch, left: Sequence[Record]) -> None:
    """Note that the thread has been followed up to here. With no `last`, the next save looks at all of its messages."""
    key = message_log.thread_key(branch.thread_id)
    if state := draft.value(Section.THREADS, key):
        edited = [digest(each.source.message_id) for each in left if each.source.message_id in branch.edited]
        noted = {"checkpoint": branch.checkpoint, "newest": "", "has_branches": True}
        noted |= {"last": "", "edited": [*state.get("edited", ()), *edited][-_KEPT_EDITS:]} if edited else {}
        draft.set_value(Section.THREADS, key, state | noted)
