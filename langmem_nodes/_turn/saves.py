"""From a turn to what has to be saved, and keeping its words safe until then."""

import time
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from langmem_nodes._core.steps import Steps
from langmem_nodes._lifecycle.branches import ANSWER
from langmem_nodes._repo import Owner, Scope, erasure, forgotten, privacy
from langmem_nodes._save import extractors, message_batches, unfinished, withheld
from langmem_nodes._save.batch import Batch
from langmem_nodes._save.message_batches import Dated
from langmem_nodes._save.receipts import Saved
from langmem_nodes._text import off_record
from langmem_nodes._text.content import words_of
from langmem_nodes._text.messages import role_of, turn_start
from langmem_nodes._turn.run import Run
from langmem_nodes._turn.turn import Turn
from langmem_nodes._turn.wiring import GraphNode
from langmem_nodes.errors import RunError


def to_save(turn: Turn) -> list[Batch]:
    """The owner's messages in the turn's thread that are not saved yet."""
    scope = turn.scope
    own, checkpoint = turn.with_answers(scope.owner), _checkpoint(turn)
    return message_batches.unsaved_in_thread(
        scope, own, turn.thread_id, stateless=turn.is_stateless, checkpoint=checkpoint
    )


def why_not_saved(turn: Turn) -> str | None:
    """Why nothing of the running turn may be kept, if that is so."""
    start = turn_start(turn.all_messages)
    if turn.mode != "on":
        return withheld.MODE
    if start is not None and off_record.request_in(words_of(turn.all_messages[start])):
        return withheld.ASKED
    return privacy.PAUSED if privacy.load(turn.scope).is_paused else None


def withhold_request(turn: Turn) -> None:
    """Keep the running turn out of memory, and its words out of later prompts. They name what was just forgotten."""
    scope, start = turn.scope, turn_start(turn.all_messages)
    asked = [
        each
        for each in turn.said_by(scope.owner)
        if start is not None and each.message.id == turn.all_messages[start].id
    ]
    said = message_batches.as_said(scope, asked, turn.thread_id)
    with erasure.edit(scope, erasure.epoch(scope)) as draft:
        privacy.withhold(draft, turn.thread_id, privacy.keys_of(turn.thread_id, said))
        ids = [each.message_id for each in said]
        forgotten.hide_messages(draft.beside(scope.owner.general), turn.thread_id, ids, scope.now())


def withhold_if_unseen(turn: Turn) -> None:
    """A turn that ends before any model is called was stopped by a guardrail. Its words are not saved."""
    run, admission = turn.run, turn.admission
    if run and admission and not (run.input.prompted_nodes or run.input.is_resume(turn.messages_key)):
        admission.is_stopped = True


def save_earlier_answers(turn: Turn) -> Steps[Saved]:
    """A turn may have paused several times. Only the last resume's answer is in this run's input."""
    saved = Saved()
    if turn.run and turn.run.input.is_resume(turn.messages_key):
        _adopt_answers(turn)
        current = {each.message.id for each in turn.with_answers(turn.scope.owner)}
        for kept in unfinished.kept(turn.scope):
            id = kept.said[0].message_id or ""
            if kept.thread_id == turn.thread_id and id.startswith(ANSWER) and id not in current:
                saved += yield from unfinished.save(turn.scope, kept)
    return saved


def _adopt_answers(turn: Turn) -> None:
    """Take the answers that this turn was given before the graph had come to any of its agents."""
    run, admission = turn.run, turn.admission
    if run and admission and len(turn.shared.saving_agents) > 1 and run.input.is_resume(turn.messages_key):
        arrivals = admission.record.thread.arrivals
        times = [datetime.fromisoformat(arrivals[key].at) for key in admission.turn & arrivals.keys()]
        unfinished.adopt(turn.scope, turn.thread_id, min(times, default=datetime.min.replace(tzinfo=UTC)))


def said_in_turn(turn: Turn, speaker: Owner) -> unfinished.Unfinished:
    """A user's part of the running turn."""
    own = [dated for dated in turn.with_answers(speaker) if dated.is_current]
    return _unfinished(turn, turn.offline_scope(speaker), own)


def hold(turn: Turn) -> None:
    """Save the turn's messages once the store answers again."""
    owner = turn.enter()
    if owner is None or owner == erasure.NOBODY:
        return
    for speaker in [owner, *turn.other_speakers]:
        held = said_in_turn(turn, speaker)
        if held.said or held.withheld:
            turn.shared.held.add_turn(turn.offline_scope(speaker), held, _began(turn), has_ended=True)


def will_be_saved(turn: Turn) -> bool:
    """Whether the turn's graph goes on to save it, with no pause for the app to review it first."""
    run = turn.run
    if turn.is_saved is not None:
        return turn.is_saved
    if run is None or turn.agent not in turn.shared.saving_agents:
        return False
    if names := run.saving_nodes(turn.agent):
        return not any(map(run.pauses_before, names))
    # The saving node may be in the parent graph, or be called from a function as the recalling one is.
    return bool(run.parents) or (turn.begins_turn and not isinstance(run.nodes().get(run.node), GraphNode))


def keep_shown(turn: Turn, *, only_answers: bool = False, for_any_agent: bool = False) -> None:
    """Store the user's words before the model sees them, so that `maintain` saves them if the turn never ends."""
    owner, run = turn.enter(), turn.run
    shown = replace(_shown(turn, owner), for_any_agent=for_any_agent)
    if only_answers:
        shown = replace(shown, said=[said for said in shown.said if (said.message_id or "").startswith(ANSWER)])
    if not ((shown.said or shown.withheld) and run and turn.record) or owner == erasure.NOBODY:
        return
    try:
        if turn.record.failure:
            raise turn.record.failure
        turn.record.write_with(partial(unfinished.keep, turn.scope, shown))
        if not only_answers and len(turn.shared.saving_agents) > 1:
            turn.record.write_quickly(partial(_adopt_answers, turn))
    except erasure.ErasedError:
        return
    except RunError:
        turn.shared.held.add_turn(turn.offline_scope(owner), shown, _began(turn), has_ended=False)
    run.input.at_end[_end_key(turn)] = partial(_withdraw_if_declined, turn, run, shown)


def confirm_shown(turn: Turn) -> None:
    """A saving node is reached, so the turn is wanted, unless the app took its message out before a model saw it."""
    if turn.run and (turn.run.input.prompted_nodes or _shown(turn, turn.enter()).said):
        turn.run.input.at_end.pop(_end_key(turn), None)


def withdraw_shown(turn: Turn) -> None:
    """Undo `keep_shown`: from here on, only the saving node may save the turn."""
    owner = turn.enter()
    shown = _shown(turn, owner)
    if shown.said:
        turn.shared.held.withdraw(turn.scope, shown, _began(turn))


def _withdraw_if_declined(turn: Turn, run: Run, shown: unfinished.Unfinished) -> None:
    """The run has not failed, and has not saved the turn. Unless it only waits, that is the app's choice."""
    reviewers: set[str] = set()
    for name in run.saving_nodes(turn.agent):
        reviewers |= run.leads_to(name) - run.input.prompted_nodes
    if run.parents:
        is_waiting = run.input.is_paused and (run.input.was_interrupted or not run.input.waits_at_saving)
    else:
        is_waiting = not run.waiting_nodes() <= reviewers
    if run.input.is_stopped or not is_waiting:
        turn.shared.held.withdraw_soon(turn.offline_scope(turn.enter()), shown, _began(turn))


def _shown(turn: Turn, owner: Owner | None) -> unfinished.Unfinished:
    """The turn's user messages that have no reply yet. Earlier ones are history that the client has sent again."""
    waiting: list[Dated] = []
    for dated in reversed(turn.with_answers(owner, from_turn=True)):
        if role_of(dated.message) == "user" and dated.is_current:
            waiting.insert(0, dated)
        elif waiting:
            break
    return _unfinished(turn, turn.offline_scope(owner), waiting)


def _unfinished(turn: Turn, scope: Scope, own: list[Dated]) -> unfinished.Unfinished:
    said, private = message_batches.read(scope, own, turn.thread_id)
    return unfinished.Unfinished(
        thread_id=turn.thread_id,
        said=said,
        withheld=privacy.keys_of(turn.thread_id, private),
        checkpoint=_checkpoint(turn),
        stateless=turn.is_stateless,
        for_reader=extractors.has_reader(turn.components),
        instructions=scope.settings.saving.instructions,
    )


def _checkpoint(turn: Turn) -> str:
    return turn.run.checkpoint if turn.run else ""


def _end_key(turn: Turn) -> object:
    return (turn.components, turn.enter(), turn.agent)


def _began(turn: Turn) -> float:
    return turn.run.input.started if turn.run else time.time()
