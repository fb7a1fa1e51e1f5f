"""Notices that a run has edited a message, asks for another reply, or forks its thread.

A missing message proves nothing, since apps trim and summarise. A fork is shown by checkpoints: in a thread that
only goes forward, no message was saved after the checkpoint that a run starts from.
"""

import logging
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain

from langmem_nodes._analysis.redaction import clean_error
from langmem_nodes._lifecycle import branches
from langmem_nodes._repo import Scope, erasure, message_log
from langmem_nodes._text.messages import turn_start
from langmem_nodes._turn import checkpoints, transcript
from langmem_nodes._turn.admission import Admission
from langmem_nodes._turn.run import Run
from langmem_nodes._turn.turn import Turn
from langmem_nodes.errors import RunError
from langmem_nodes.records import digest

logger = logging.getLogger(__name__)

_SHORTEST_UNIQUE_ID = 8
"""With no checkpointer, a shorter id may be only the message's place in its request."""


def follow(turn: Turn) -> None:
    """Once a run, before it recalls or saves. An ordinary turn pays one read for it."""
    run, admission = turn.run, turn.admission
    if not (run and admission and turn.thread_id is not None and turn.all_messages):
        return
    scope = turn.scope
    if scope.owner in admission.followed or scope.owner.user == erasure.NOBODY.user:
        return
    if branch := _branch(turn, scope, run, admission):
        try:
            branches.follow(scope, branch)
        except RunError as error:
            if scope.settings.strict:
                raise
            # A store that only cannot write, as on a full disk, can still recall. The next node tries again.
            logger.warning("An abandoned branch could not be retracted yet: %s", clean_error(error, scope.settings))
            return
    admission.followed.add(scope.owner)


def _branch(turn: Turn, scope: Scope, run: Run, admission: Admission) -> branches.Branch | None:
    """`None` if nothing suggests that the thread has done anything but go on."""
    assert turn.thread_id is not None
    messages, run_messages = turn.all_messages, admission.run_messages(turn.messages_key)
    state = message_log.thread_state(scope.own, turn.thread_id)
    resent = {words.message_id for words in run_messages.words if words.is_message and words.message_id}
    start = turn_start(messages)
    last = None if start is None else messages[start].id

    def ids() -> Iterator[str]:
        """Newest first, so that an ordinary turn reads only the thread's end."""
        return (each.id for each in chain(reversed(messages), reversed(run_messages.first)) if each.id)

    lacks_newest = bool(state.get("newest")) and state["newest"] not in map(digest, ids())

    is_updated = False
    forks: list[tuple[str, str]] = []
    if run.checkpointer is None:
        if not (lacks_newest and last and last in resent and len(last) >= _SHORTEST_UNIQUE_ID):
            return None
        edited = reworded = resent = {last}
    else:
        before, addressed = admission.record.before, run.input.addressed
        arrived = {each.message_id: key for key, each in before.arrivals.items() if each.user == scope.owner.user}
        reworded, edited = _reworded(turn, arrived, resent, admission)
        lacks_arrival = bool(arrived) and (list(arrived)[-1] or "") not in ids()
        may_return = bool(addressed and state.get("has_branches"))
        if not (lacks_newest or lacks_arrival or reworded or edited or may_return):
            return None
        with suppress(RunError):  # What an outage has held back may be of the branch that is being left.
            turn.shared.held.flush()
        followed, newest = branches.checkpoints(scope, turn.thread_id)
        look = partial(checkpoints.forks, run.checkpointer, turn.thread_id, addressed, run.input.started, followed)
        forks, is_updated = admission.record.ask_checkpointer(look, (forks, False)) if newest else ([], False)
        forks += [(addressed, f"{run.checkpoint}~")] if addressed and addressed < newest else []
        edited |= set(ids()) if is_updated else set()
    answered_again = last if is_updated or not run.input.is_resume(turn.messages_key) else None
    is_new = last not in reworded and any(each.message_id == last for each in admission.arrived)
    if not (forks or edited or resent & reworded or (answered_again and not is_new)):
        return None
    own = turn.said_by(scope.owner, every_project=True)
    return branches.Branch(
        thread_id=turn.thread_id,
        checkpoint=run.checkpoint,
        own=own,
        present=set(ids()) | {each.message.id for each in own if each.message.id},
        forks=forks,
        edited=edited,
        resent=resent,
        answered_again=answered_again,
    )


def _reworded(
    turn: Turn, arrived: dict[str | None, str], resent: set[str], admission: Admission
) -> tuple[set[str], set[str]]:
    """The ids of the user's messages that read otherwise than they last arrived; and of those that the input edits."""
    messages, known = turn.all_messages, admission.record.before.arrivals
    earlier = admission.run_messages(turn.messages_key).earlier
    reworded, edited = set(), set()
    is_before_earlier, left = False, len(arrived)
    for index in reversed(range(len(messages))):
        id = messages[index].id
        if not (left or resent):
            break
        if id and (id in arrived or id in resent):
            key = transcript.message_key(messages, index)
            left -= id in arrived
            if id in arrived and arrived[id] != key:
                reworded.add(id)
            # A wording that has arrived before is history sent again, perhaps as it was before a node redacted it.
            if id in resent and key not in known and (id in arrived or is_before_earlier):
                edited.add(id)
        is_before_earlier |= id in earlier
    return reworded, edited
