"""What happens before a run touches its thread, and after it stops, wherever in the graph the memory nodes stand."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from langmem_nodes._repo import erasure
from langmem_nodes._repo.spool import note_checkpointer
from langmem_nodes._turn import checkpoints, ownership, saves, wiring
from langmem_nodes._turn.run import Run, RunInput, current_run
from langmem_nodes._turn.run_record import RunRecord
from langmem_nodes._turn.turn import Turn
from langmem_nodes.errors import LangmemNodesError, SetupError, ThreadAccessError, UnavailableError, UsageError

logger = logging.getLogger(__name__)


def before(uses: Sequence[wiring.Use]) -> None:
    """Refuse a run that is not the thread's user's. Nothing has been written yet, so it leaves no trace.

    The first memory node goes on with the record that is read here. It also checks what cannot be known by now.
    """
    refusals, is_known = [], False
    for turn in _turns(uses, {}):
        try:
            is_known |= _check(turn)
        except (UsageError, UnavailableError) as error:
            refusals.append(error)
    # A graph may route each tenant to a `Memory` of its own.
    if refusals and not is_known:
        raise refusals[0]


def _check(turn: Turn) -> bool:
    """Whether the thread is known to be the caller's. Raises if it is known not to be."""
    run = turn.run
    if run is None or run.thread_id is None or run.checkpointer is None:
        return False
    try:
        backend = turn.prepared_backend()
    except SetupError:
        return False  # The store may be a subgraph's. If there is none, the node says so.
    note_checkpointer(backend, run.checkpointer)
    record = RunRecord(turn.components, turn.shared, backend, run.thread_id, run.input.started)
    run.input.records[turn.components] = record
    try:
        caller, is_whole = turn.identity.caller_at_start(run)
    except UsageError:
        record.read(None, recalls=turn.recalls)
        if record.thread.is_claimed and record.thread.is_named_at_start is not False:
            raise
        return False
    record.caller_at_start = caller if is_whole else None
    record.read(caller.owner, recalls=turn.recalls)
    is_resume = run.input.is_resume(turn.messages_key)
    if not record.thread.is_claimed and (is_resume or not record.is_read) and not run.input.sets("memory_context"):
        look = partial(checkpoints.reported_owner, run.checkpointer, run.thread_id)
        record.assume(record.ask_checkpointer(look, None))
    if not (record.is_read or record.thread.is_claimed) and _may_end_anothers_pause(run, record, caller, is_resume):
        raise UnavailableError(
            f"The thread {run.thread_id!r} cannot go on yet, since only the memory database can say whose it is: "
            f"{str(record.failure).rstrip('.')}. It is still paused. Try again when the database is back."
        )
    brings_message = bool(caller.user) and any(each.is_message for each in run.input.words(turn.messages_key))
    request = ownership.Request(
        caller=caller,
        thread_id=run.thread_id,
        is_resume=is_resume and not brings_message,
        sharing=turn.components.settings.shared_threads,
    )
    try:
        return ownership.check_start(request, record.thread, is_whole=is_whole)
    except ThreadAccessError:
        if request.is_resume or not record.was_deleted():
            raise
    return False


def _may_end_anothers_pause(run: Run, record: RunRecord, caller: ownership.Caller, is_resume: bool) -> bool:
    """A resume answers the interrupt that a thread waits at, and a new message drops it."""
    assert run.checkpointer and run.thread_id
    if is_resume:
        return bool(caller.user or caller.tenant) and not caller.is_implied
    return record.ask_checkpointer(partial(checkpoints.is_paused, run.checkpointer, run.thread_id), False)


def has_work(run: RunInput, error: BaseException | None) -> bool:
    """Whether `after` is needed. For a turn that went through the memory nodes to a model, it is not."""
    return _is_cut_short(run, error) or any(each.waiting or _may_be_erased(run, each) for each in run.records.values())


def _may_be_erased(run: RunInput, record: RunRecord) -> bool:
    """A save is refused after an erase in any process, so a run that ended with one need not ask the store."""
    if record.may_be_erased() or erasure.ErasedError.last_raised >= run.started:
        return True
    has_checked = run.ended_by_saving and record.thread.options.mode in (None, "on")
    return record.thread.is_claimed and not (has_checked or record.failure)


def _is_cut_short(run: RunInput, error: BaseException | None) -> bool:
    return not run.prompted_nodes and (error is not None or run.is_paused or not run.admissions)


def after(uses: Sequence[wiring.Use], state: dict[str, Any], error: BaseException | None) -> None:
    """The run has stopped, and has written its last checkpoint."""
    run = current_run()
    assert run
    if _is_cut_short(run.input, error):
        _record_arrivals(run, uses, state, error)
    for record in run.input.records.values():
        record.store_waiting()
        if _may_be_erased(run.input, record):
            _delete_if_erased(run, record)
    if error is None or run.input.is_stopped:
        run.input.finish()


def _delete_if_erased(run: Run, record: RunRecord) -> None:
    """A run that outlasts an erase of its user has written their thread again."""
    assert run.checkpointer and run.thread_id
    record.read(None, recalls=False)
    if record.thread.is_erased and record.thread.written_at >= run.input.started:
        try:
            run.checkpointer.delete_thread(str(run.configurable["thread_id"]))
        except Exception as error:
            logger.error("The erased thread %r could not be deleted again: %s", run.thread_id, type(error).__name__)


def _record_arrivals(run: Run, uses: Sequence[wiring.Use], state: dict[str, Any], error: BaseException | None) -> None:
    """Record what a run has brought that stopped before any prompt was made for it."""
    is_unseen = not run.input.admissions
    callers = {record.caller_at_start for record in run.input.records.values()}
    # The state may still name the last turn's user, and of several memories none may be the run's.
    is_certain = is_unseen and len(callers) == 1 and None not in callers
    if error is None:
        run.input.is_stopped = is_unseen and not run.input.is_paused and not run.waiting_nodes()
    else:
        run.input.is_stopped = _is_guardrail(uses, run.input, error)
    for turn in _turns(uses, state):
        if is_certain or (turn.components, turn.thread_id) in run.input.admissions:
            with suppress(LangmemNodesError):  # The run's own result stands.
                _record(turn, [use for use in uses if use.saves], error)


def _record(turn: Turn, savers: Sequence[wiring.Use], error: BaseException | None) -> None:
    assert turn.run
    if isinstance(error, UsageError) or not (admission := turn.admission):
        return
    run, agents = turn.run.input, {use.agent for use in savers}
    if run.is_stopped and savers:
        admission.stop()
    elif run.resume is not None and not run.waits_at_saving and agents:
        # Of several agents, only the graph knows which one an answer is for.
        agent = next(iter(agents)) if len(agents) == 1 else None
        saves.keep_shown(replace(turn, agent=agent), only_answers=True, for_any_agent=len(agents) > 1)


def _is_guardrail(uses: Sequence[wiring.Use], run: RunInput, error: BaseException) -> bool:
    """Whether a step before the model has refused the message, and has not merely failed to reach a service."""
    is_before_model = any(use.prompts or use.is_middleware for use in uses)
    is_before_model &= not any(use.prompts for use in wiring.uses_in(run.failed_nodes))
    return is_before_model and not any(map(_is_passing, filter(None, (error, error.__cause__))))


def _is_passing(error: BaseException) -> bool:
    is_http = not {"request", "response"}.isdisjoint(dir(error))
    return is_http or isinstance(error, OSError | LangmemNodesError) or not isinstance(error, Exception)


def _turns(uses: Sequence[wiring.Use], state: dict[str, Any]) -> list[Turn]:
    """One for each `Memory` in the graph."""
    turns = []
    for reference in dict.fromkeys(use.memory for use in uses):
        own = [use for use in uses if use.memory == reference]
        key = next((use.messages_key for use in own if use.messages_key), "messages")
        if memory := reference():
            turns.append(memory._turn(state, agent=None, messages_key=key, recalls=any(use.recalls for use in own)))
    return turns
