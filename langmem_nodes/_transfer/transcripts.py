"""Saving a conversation from elsewhere: its messages go to the log, and the user's are read as in a chat."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from langmem_nodes._analysis.redaction import clean
from langmem_nodes._core import arguments
from langmem_nodes._core.steps import run
from langmem_nodes._repo import Scope, erasure, message_log
from langmem_nodes._save import extractors, message_batches, pipeline
from langmem_nodes._transfer.contents import Message
from langmem_nodes.records import Action, Receipt, Status, digest

_NAME_THE_USER = "Name that one with --speaker (speaker= in Python). If these are memories, give each a kind."
_NOBODY = 'The message does not say who wrote it. Give it a "role" or a "sender".'
_NEEDS_A_MODEL = "Only a model can follow saving.instructions. Call import_records on a Memory that has one."


def save(scope: Scope, thread: Sequence[tuple[int, Message]], speaker: str | None) -> Iterator[tuple[int, Receipt]]:
    """A receipt for each message, and for what was extracted from it. `speaker` is the user's name in the thread."""
    components = scope.components
    if not scope.settings.saving.instructions:  # An import calls a model only to follow these, which rules cannot.
        components = copy.copy(components)
        components.model, components.extractor, components.schemas = None, None, ()
    yield from ((index, Receipt(Action.FAILED, None, _NOBODY)) for index, one in thread if not (one.role or one.label))
    if not (thread := [(index, one) for index, one in thread if one.role or one.label]):
        return
    if speaker and any(message.label == speaker.strip().casefold() for _, message in thread):
        # The caller knows better than a name such as "agent" or "client".
        thread = [(index, replace(message, role=None)) for index, message in thread]
    named = [(index, _with_role(message, speaker or scope.owner.user)) for index, message in thread]
    names = sorted({message.speaker or "" for _, message in thread if not message.role})
    if names and all(message.role != "user" for _, message in named):
        who = clean(arguments.show(names), scope.settings)
        refusal = f"It does not say which speaker is the user: {who}. {_NAME_THE_USER}"
    elif scope.settings.saving.instructions and components.model is None and components.extractor is None:
        refusal = _NEEDS_A_MODEL
    else:
        yield from _save_thread(replace(scope, components=components), _dated(named, scope.now()))
        return
    yield from ((index, Receipt(Action.FAILED, None, refusal)) for index, _ in thread)


def _with_role(message: Message, user: str | None) -> Message:
    """Anyone else's words are logged under their name on the assistant's side, where they make no fact."""
    if message.role:
        return message
    if user and message.label == user.strip().casefold():
        return replace(message, role="user", speaker=None)
    return replace(message, role="assistant")


def _dated(thread: Sequence[tuple[int, Message]], now: datetime) -> list[tuple[int, Message, datetime]]:
    """Oldest first. A message with no time takes that of the one before it."""
    times = [message.at for _, message in thread if message.at]
    if len(times) > 1 and times[0] > times[-1] and times == sorted(times, reverse=True):
        thread = thread[::-1]
    at = min(times, default=now)
    dated = []
    for index, message in thread:
        at = message.at or at
        dated.append((index, message, at))
    return sorted(dated, key=lambda entry: entry[2])


def _save_thread(scope: Scope, thread: Sequence[tuple[int, Message, datetime]]) -> Iterator[tuple[int, Receipt]]:
    # Ids that are left out follow from what was said so far, so a longer copy of a transcript adds only its end.
    chains = [""]
    by_id: dict[str, tuple[int, Message, datetime]] = {}
    chat: list[BaseMessage] = []
    for index, message, at in thread:
        chains.append(digest(chains[-1], message.role, message.text.strip(), message.at and message.at.timestamp()))
        id = message.id if message.id and message.id not in by_id else f"imported-{chains[-1]}"
        by_id[id] = (index, message, at)
        chat.append((HumanMessage if message.role == "user" else AIMessage)(message.text, id=id, name=message.speaker))
    thread_id = thread[0][1].thread_id or _unnamed(scope, chat, chains[1:])
    is_new = not message_log.thread_state(scope.own, thread_id)
    waiting = {index for index, _, _ in thread}
    for batch in message_batches.unsaved(scope, chat, thread_id):
        said = [replace(one, at=by_id[one.message_id or ""][2]) for one in batch.said]
        previous = batch.previous
        # When the thread goes on from one that is stored, this comes from the log, with its own time.
        if previous and previous.message_id in by_id:
            previous = replace(previous, at=by_id[previous.message_id][2])
        dated = replace(batch, said=said, previous=previous)
        found = run(extractors.extract(scope, dated))
        extracted = run(pipeline.save(scope, dated, found)).receipts
        origins = {one.id: by_id[one.message_id or ""] for one in said}
        cleared = found.cleared if scope.settings.saving.instructions else origins.keys()
        for id in origins.keys() - cleared:
            waiting.discard(origins[id][0])
            if found.down:
                yield origins[id][0], Receipt(Action.QUEUED, None, "It is saved once the model has read it.")
            else:
                yield origins[id][0], Receipt(Action.SKIPPED, None, "It was not cleared under saving.instructions.")
        with erasure.edit(scope, batch.epoch) as draft:
            passages = message_log.parts_of(draft, cleared)
            labelled = [replace(part, metadata=origins[message_log.message_id(part)][1].metadata) for part in passages]
            draft.put(*(part for part in labelled if part.metadata))
            if is_new and passages:  # So that `erase` does not expect to find the thread in a checkpointer.
                message_log.append(draft, thread_id, [], imported=True)
        for logged in message_log.whole(labelled):
            index = origins[logged.id][0]
            waiting.discard(index)
            shown = logged if logged.status is Status.ACTIVE else None
            yield index, Receipt(Action.SAVED, shown, "The message is in the log.", logged.text)
        for receipt in extracted:
            sources = receipt.record.sources if receipt.record else ()
            index = next((origins[s.log_id][0] for s in reversed(sources) if s.log_id in origins), thread[0][0])
            yield index, receipt
    limit = scope.settings.limits.message_chars
    for index, message, _ in thread:
        if index in waiting:
            long = len(message.text) > limit
            reason = "It is too long to log." if long else "It is in the log already, or the program wrote it."
            yield index, Receipt(Action.FAILED if long else Action.SKIPPED, None, reason)


def _unnamed(scope: Scope, chat: Sequence[BaseMessage], chains: Sequence[str]) -> str:
    """A conversation with no id is named after its opening: as much of it as tells it from the others."""
    ids = {message.id for message in chat}
    for chain in chains:
        thread_id = f"imported-{chain}"
        latest = message_log.thread_state(scope.own, thread_id).get("latest")
        last = latest and scope.own.get([latest]).get(latest)
        if not last or last.source.message_id in ids or not message_batches.unsaved(scope, chat, thread_id):
            break
    return thread_id
