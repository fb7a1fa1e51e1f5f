"""What a thread's checkpoints can tell about runs that its record does not know of."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.constants import START

from langmem_nodes._repo import Owner
from langmem_nodes._turn import ownership, transcript
from langmem_nodes._turn.run import words_in
from langmem_nodes.errors import ThreadAccessError

logger = logging.getLogger(__name__)

_PAGES = (8, 56)
"""Some savers load all that they list, and most looks end within the last turn."""


class PastInput(NamedTuple):
    at: float
    """In epoch seconds."""
    user: str | None = None
    """The run's user, if its checkpoints name one."""
    is_refused: bool = False
    mode: str = "on"
    """The run's `memory_mode`, which checkpoints keep only if it came in `configurable`."""
    is_latest: bool = False
    """No run has brought an input since, so this is the one that a resume goes on with."""


@dataclass(slots=True)
class PastInputs:
    given: dict[str, PastInput] = field(default_factory=dict)
    """What came in the latest runs' inputs, by message id, or by text if it had none yet."""
    oldest: dict[str, PastInput] = field(default_factory=dict)
    """By id, the messages that the oldest checkpoint that was read already had."""


def past_inputs(saver: BaseCheckpointSaver[Any], thread_id: str, messages_key: str, *, since: float) -> PastInputs:
    """Read back to the time `since`. A saver that fails gives what was read until then."""
    past, oldest = PastInputs(), None
    user, is_refused, is_latest = None, False, True
    try:
        for saved in _newest_first(saver, thread_id):
            at = _time(saved)
            if at < since and not is_refused:
                break
            oldest = saved
            user = _user_of(saved) or user
            is_refused |= any(ThreadAccessError.__name__ in repr(error) for error in _writes(saved, "__error__"))
            is_input = saved.metadata.get("source") == "input"
            inputs = [saved.checkpoint["channel_values"].get(START)] if is_input else _writes(saved, "__resume__")
            mode = str(saved.metadata.get("memory_mode") or "on")
            for words in words_in(inputs[-1], messages_key) if inputs else ():
                origin = PastInput(at, user, is_refused and is_input, mode, is_latest and is_input)
                past.given.setdefault(words.message_id or words.text, origin)
            if is_input:  # What is older belongs to an earlier turn.
                user, is_refused, is_latest = None, False, False
    except Exception as error:
        logger.warning("The thread's earlier checkpoints could not be read: %s", type(error).__name__)
    if oldest:
        held = transcript.messages_in(oldest.checkpoint["channel_values"], messages_key)
        past.oldest = {transcript.message_id(held, index): PastInput(_time(oldest)) for index in range(len(held))}
    return past


def reported_owner(saver: BaseCheckpointSaver[Any], thread_id: str) -> Owner | None:
    """The user whom the thread's latest checkpoint says that the last recall was for."""
    with suppress(Exception):  # The run is about to meet the same error.
        if saved := saver.get_tuple({"configurable": {"thread_id": thread_id, "checkpoint_ns": ""}}):
            return ownership.reported_owner(saved.checkpoint["channel_values"])
    return None


def is_paused(saver: BaseCheckpointSaver[Any], thread_id: str) -> bool:
    """Whether the thread waits for the answer to an `interrupt()`, which a new message would drop."""
    with suppress(Exception):  # The run is about to meet the same error.
        if saved := saver.get_tuple({"configurable": {"thread_id": thread_id, "checkpoint_ns": ""}}):
            return bool(_writes(saved, "__interrupt__"))
    return False


def began_before(saver: BaseCheckpointSaver[Any], thread_id: str, moment: float) -> bool:
    """Whether the thread has a checkpoint from before this time. When the saver cannot say, it is taken to."""
    try:
        for count, saved in enumerate(_newest_first(saver, thread_id), 1):
            if _time(saved) < moment or count == sum(_PAGES):
                return True
    except Exception:
        return True
    return False


def forks(
    saver: BaseCheckpointSaver[Any], thread_id: str, addressed: str | None, started: float, since: str
) -> tuple[list[tuple[str, str]], bool]:
    """Follow a run's ancestors back to the checkpoint `since`.

    Gives each fork on the way, as a parent and its child; and whether `update_state` was used.
    """
    found: list[tuple[str, str]] = []
    wanted, child, has_gap, is_updated = addressed, None, False, False
    try:
        for saved in _newest_first(saver, thread_id) if (addressed or "~") > since else ():
            id = saved.checkpoint["id"]
            if id != wanted and (wanted or _time(saved) >= started) and id > since:
                has_gap = True
                continue
            if wanted and child and (has_gap or wanted < since):
                found.append((wanted, child))
            if id <= since or not saved.parent_config:
                break
            source = saved.metadata.get("source")
            is_updated |= source == "update"
            wanted, has_gap = saved.parent_config["configurable"]["checkpoint_id"], False
            # Two runs that overlap also leave a gap, as does durability="exit", but in the middle of a run.
            child = id if source in ("input", "update", "fork") else None
    except Exception as error:
        logger.warning("The thread's earlier checkpoints could not be read: %s", type(error).__name__)
    return found, is_updated


def _user_of(saved: CheckpointTuple) -> str | None:
    """The user whom a recall in this step was for, or the `user_id` in `configurable`, which LangGraph keeps."""
    has_recalled = "memory_context" in (saved.checkpoint.get("updated_channels") or ())
    if has_recalled and (owner := ownership.reported_owner(saved.checkpoint["channel_values"])):
        return owner.user
    user = saved.metadata.get("user_id")
    return str(user) if user else None


def _writes(saved: CheckpointTuple, channel: str) -> list[Any]:
    return [value for _, name, value in saved.pending_writes or () if name == channel]


def _newest_first(saver: BaseCheckpointSaver[Any], thread_id: str) -> Iterator[CheckpointTuple]:
    config: RunnableConfig = {"configurable": {"thread_id": thread_id, "checkpoint_ns": ""}}
    before = None
    for size in _PAGES:
        page = list(saver.list(config, before=before, limit=size))
        yield from page
        if len(page) < size:
            return
        before = page[-1].config


def _time(saved: CheckpointTuple) -> float:
    return datetime.fromisoformat(saved.checkpoint["ts"]).timestamp()
