"""The `manage_memory` node."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from langchain_core.messages import BaseMessage

from langmem_nodes._analysis import redaction, support
from langmem_nodes._api.memory import Memory
from langmem_nodes._core.candidates import PLAINLY_STATED, Candidate
from langmem_nodes._core.steps import Steps
from langmem_nodes._graph.dialogue import (
    FORGETTABLE,
    OFF,
    Dialogue,
    Outcome,
    brief,
    counted,
    current,
    line,
    search,
    source_of,
)
from langmem_nodes._graph.node import Node, Update, present
from langmem_nodes._lifecycle import forget, forget_many, requests, summary_writer, undo, withdrawal
from langmem_nodes._lifecycle.matches import Wish, find
from langmem_nodes._lifecycle.requests import Request
from langmem_nodes._repo import Section, message_log, privacy
from langmem_nodes._repo.summaries import Purpose
from langmem_nodes._save import gate, pipeline
from langmem_nodes._text.content import words_of
from langmem_nodes._text.messages import role_of, turn_start
from langmem_nodes._turn.saves import said_in_turn, why_not_saved
from langmem_nodes._turn.turn import Turn
from langmem_nodes.records import Action, Kind, Receipt, Record, Status

_KEY = "memory_managed"
_GUESSES = 3
_PAUSED = 'I will save nothing new until you say "start remembering again". What I already remember is kept.'
_RESUMED = "I am remembering again. What you said in the meantime stays unsaved."
_DOWN = "Memory is unavailable, so I could not do that. Please ask again later."


def manage_memory(
    memory: Memory, *, name: str | None = None, agent: str | None = None, messages_key: str = "messages"
) -> Node:
    """A node that does what the last user message asks of memory: search, save, forget, restore, pause and so on.

    Before a forget it pauses with `interrupt()`, and acts only when resumed with a yes.

    Args:
        memory: The `Memory`.
        name: The node's name in the graph, if not this function's.
        agent: Also use this agent's private records.
        messages_key: The state key that holds the conversation.

    Returns:
        A node for `add_node` or `add_sequence`. It reports an `action` and a `reply` under `memory_managed`.

    Raises:
        SetupError: When it runs, if it has to pause and the graph has no checkpointer.
    """
    name = name or "manage_memory"
    return Node(memory, _manage, name=name, key=_KEY, agent=agent, messages_key=messages_key, failed=_failed)


def _manage(turn: Turn) -> Steps[Update]:
    text = _asked(turn)
    problems: list[str] = []
    report = (yield from _serve(turn, text, summary_writer.Writer(turn.components, problems))) if text else {}
    return {_KEY: {"action": "none", **report, **present(problems=problems)}}


def _failed(turn: Turn, _why: str) -> Outcome:
    """Ordinary chat goes on to the agent, and a request is told that it was not done."""
    request = requests.by_rules(_asked(turn))
    return {"action": request.action, "reply": _DOWN} if request and request.sure else {"action": "none"}


def _asked(turn: Turn) -> str:
    """The last user message, or nothing if it is too long to be a request."""
    start = turn_start(turn.messages)
    text = "" if start is None else words_of(turn.messages[start]).strip()
    return redaction.clean(text, turn.components.settings) if len(text) <= requests.LONGEST else ""


def _serve(turn: Turn, text: str, writer: summary_writer.Writer) -> Steps[Outcome]:
    """The report, which is empty if the message is no request. The model reads only what the rules cannot place."""
    questions = Dialogue(turn)
    request = requests.by_rules(text)
    if questions.resumed:
        request = Request(questions.resumed, request.about if request and request.action == "forget_about" else "")
    outcome = (yield from _do(turn, request, questions, writer, by_rules=True)) if request else {}
    if not request or not (outcome.get("found", True) or request.sure):
        request = yield from requests.by_model(text, writer)
        outcome = (yield from _do(turn, request, questions, writer, by_rules=False)) if request else {}
    outcome.pop("found", None)
    if receipts := (yield from questions.save_news()).receipts:
        outcome["receipts"] = [receipt.to_json() for receipt in receipts]
    return {"action": request.action, **outcome} if request else {}


def _do(
    turn: Turn, request: Request, questions: Dialogue, writer: summary_writer.Writer, *, by_rules: bool
) -> Steps[Outcome]:
    if turn.mode == "off" and request.action not in ("pause", "resume", "forget_thread"):
        return {"found": request.sure, "reply": OFF}
    match request.action:
        case "pause" | "resume":
            privacy.set_paused(turn.scope, request.action == "pause")
            return {"reply": _PAUSED if request.action == "pause" else _RESUMED}
        case "forget_thread":
            return questions.forget_thread()
        case "forget_about" if not Wish.read(request.about, turn.scope.now()).bare:
            return questions.forget_about(request.about)
        case "restore" if group := _group_to_restore(turn, request):
            restored = [each for each in undo.restore_all(turn.scope, group) if each.kind is not Kind.MESSAGE]
            lines = [f"Restored {counted(Counter(id.partition('-')[0] for id in group))}."]
            lines += [f"- {line(record)}" for record in restored[: turn.scope.settings.upkeep.listed]]
            return {"ids": [record.id for record in restored], "reply": "\n".join(lines)}
        case "forget" | "forget_about":
            return questions.forget(lambda: [record for record in _to_forget(turn, request) if not record.protected])
        case "restore":
            return questions.restore(lambda: _to_restore(turn, request))
        case "save":
            return (yield from _save(turn, request.about, is_checked=by_rules))
        case "aggregate":
            return (yield from _aggregate(turn, request, writer))
    return _answer_search(turn, request)


def _answer_search(turn: Turn, request: Request) -> Outcome:
    settings, wish = turn.scope.settings.upkeep, Wish.read(request.about, turn.scope.now())
    found = [] if wish.bare and not request.sure else current(turn, request.about, loosely=request.loosely)
    # Recall also has documents and what the tenant shares, but it is generous: its best will do for a person.
    records = found or (search(turn, request.about, _GUESSES) if request.sure else [])
    shown = records[: settings.listed]
    if not wish.bare:
        for space in turn.scope.spaces:
            turn.components.access_counts.touch(space, found[: settings.listed], turn.scope.now())
    lines = ["I remember:" if records else "I remember nothing about that."]
    lines += [f"- {line(record)}" for record in shown]
    if len(records) > len(shown):
        lines.append(f"There are {len(records) - len(shown)} more.")
    return {"found": bool(records), "records": [brief(record) for record in shown], "reply": "\n".join(lines)}


def _to_forget(turn: Turn, request: Request) -> list[Record]:
    scope, before = turn.scope, _previous(turn.messages)
    if request.about:
        vague = Wish.read(request.about, scope.now()).bare and not request.sure
        return [] if vague else find(scope, request.about, FORGETTABLE, loosely=request.loosely)
    if not before:
        return []
    # "Forget that" is about the message before: what it looked up, or what was saved from it, or else its words.
    if (asked := requests.by_rules(words_of(before))) and asked.action == "search":
        return find(scope, asked.about, FORGETTABLE, loosely=asked.loosely)
    records = find(scope, "", FORGETTABLE)
    saved = [record for record in records if any(source.message_id == before.id for source in record.sources)]
    if saved or not (request.sure and before.id):
        return saved
    logged = scope.own.scan(Section.LOG, {"role": "user", "status": str(Status.ACTIVE)})
    return message_log.whole(passage for passage in logged if passage.source.message_id == before.id)


def _to_restore(turn: Turn, request: Request) -> list[Record]:
    forgotten = find(turn.scope, request.about, (Status.FORGOTTEN,), loosely=request.loosely)
    if not Wish.read(request.about, turn.scope.now()).bare:
        return forgotten or find(turn.scope, request.about, (Status.ARCHIVED,), loosely=request.loosely)
    if not _means_last_forget(turn, request):
        return []
    return [record for record in forgotten if forget.forgotten_at(record) == forget.forgotten_at(forgotten[0])]


def _means_last_forget(turn: Turn, request: Request) -> bool:
    """A bare "undo" means the latest forget; unless it says so, only straight after the request for that."""
    before = _previous(turn.messages)
    asked = requests.by_rules(words_of(before)) if before else None
    is_bare = Wish.read(request.about, turn.scope.now()).bare
    return is_bare and (request.sure or bool(asked and asked.action.startswith("forget")))


def _group_to_restore(turn: Turn, request: Request) -> list[str]:
    """A forgotten thread or subject comes back whole."""
    last = forget_many.latest(turn.scope) if _means_last_forget(turn, request) else []
    return [each.id for each in last if withdrawal.is_withdrawn(each) and not undo.overdue(turn.scope, each)]


def _previous(messages: Sequence[BaseMessage]) -> BaseMessage | None:
    """The user message before the last."""
    spoken = [message for message in messages if role_of(message) == "user"]
    return spoken[-2] if len(spoken) > 1 else None


def _save(turn: Turn, about: str, *, is_checked: bool) -> Steps[Outcome]:
    """Unless `is_checked`, a model has picked `about` out of the message, and may have dropped a "what if"."""
    scope = turn.scope
    if why := why_not_saved(turn):
        return {"receipts": [], "reply": f"Not saved. {why}"}
    extract, asked = turn.components.builtin_extractor, _asked(turn)
    own = said_in_turn(turn, scope.owner.general).said
    said = next((each for each in reversed(own) if (each.role, each.text) == ("user", asked)), None)
    if said is None:
        return {"receipts": [], "reply": "Not saved. These are not the user's own words."}
    found = [candidate for candidate in extract([said]) if candidate.explicit or about in (candidate.quote or "")]
    if not (found or is_checked or support.find_statement(about, [said])):
        return {"receipts": [], "reply": f"Not saved. {gate.UNSUPPORTED}"}
    if not found:
        kinds = [candidate.kind for candidate in extract([replace(said, text=about)])]
        kind = next((kind for kind in kinds if kind is not Kind.THOUGHT), Kind.FACT)
        found = [Candidate(text=about, kind=kind, quote=about, confidence=PLAINLY_STATED)]
    # With the message as the source, `auto_save` sees that the statement is saved already.
    source = source_of(turn, said)
    receipts = []
    for candidate in found:
        quoted = replace(source, quote=candidate.quote)
        record = gate.to_record(replace(candidate, explicit=True), quoted, scope.owner, scope.components.comparator)
        receipts.append((yield from pipeline.save_record(scope, record)))
    return {"receipts": [receipt.to_json() for receipt in receipts], "reply": "\n".join(map(_told, receipts))}


def _told(receipt: Receipt) -> str:
    if not receipt.record:
        return f"Not saved. {receipt.reason}"
    saved = f"Saved {line(receipt.record)}."
    return saved if receipt.action is Action.SAVED else f"{saved} {receipt.reason}"


def _aggregate(turn: Turn, request: Request, writer: summary_writer.Writer) -> Steps[Outcome]:
    scope, kinds = turn.scope, Wish.read(request.about, turn.scope.now()).kinds
    found = current(turn, request.about, loosely=request.loosely, statuses=(Status.ACTIVE, Status.ARCHIVED))
    kinds = kinds or frozenset(Kind) - {Kind.SUMMARY, Kind.MESSAGE}
    found = [record for record in reversed(found) if record.kind in kinds]
    if not found:
        return {"found": False, "counts": {}, "reply": "I remember nothing like that."}
    counts = Counter(str(record.kind) for record in found)
    dates = sorted(brief(record)["date"] for record in found)
    latest = found[-scope.settings.upkeep.batch_records :]
    summary = yield from writer.write(summary_writer.blank(scope, "", Purpose.DIGEST, latest, "", scope.now()), latest)
    period = f"on {dates[0]}" if dates[0] == dates[-1] else f"from {dates[0]} to {dates[-1]}"
    reply = f"{counted(counts)}, {period}.\n{summary.text}".strip()
    months = dict(Counter(date[:7] for date in dates))
    return {"counts": dict(counts), "months": months, "first": dates[0], "last": dates[-1], "reply": reply}
