"""The `manage_memory` node."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from langchain_core.messages import BaseMessage

from langmem_nodes.memory import Memory
from langmem_nodes.nodes import managing
from langmem_nodes.nodes.managing import Dialogue, Outcome, brief, line
from langmem_nodes.nodes.node import Node, Update
from langmem_nodes.records import Action, Kind, Record, Source, Status
from langmem_nodes.saving import gate, pipeline
from langmem_nodes.saving.candidates import Candidate, Said
from langmem_nodes.saving.conversation import clean, unsaved
from langmem_nodes.saving.marks import roots
from langmem_nodes.saving.rules.extract import extract
from langmem_nodes.steps import Steps
from langmem_nodes.text.messages import role_of, turn_start
from langmem_nodes.tiers.summaries import Purpose
from langmem_nodes.turns.turn import Turn
from langmem_nodes.upkeep import requests, wording
from langmem_nodes.upkeep.finding import Wish, find
from langmem_nodes.upkeep.forgetting import forgotten_at
from langmem_nodes.upkeep.requests import Request

_KEY = "memory_managed"


def manage_memory(
    memory: Memory, *, name: str | None = None, agent: str | None = None, messages_key: str = "messages"
) -> Node:
    """A node that does what the last user message asks of memory: search, save, forget, restore or aggregate.

    Its report, under `memory_managed`, has `action` ("none" for any other message) and a `reply` to show. Before a
    forget it pauses with `interrupt()`, and acts only when resumed with a yes. That needs a checkpointer.
    """
    return Node(memory, _manage, name=name or "manage_memory", key=_KEY, agent=agent, messages_key=messages_key)


def _manage(turn: Turn) -> Steps[Update]:
    start = turn_start(turn.messages)
    text = "" if start is None else clean(str(turn.messages[start].text).strip(), turn.services.settings)
    problems: list[str] = []
    writer = wording.Writer(turn.services, problems)
    request = requests.by_rules(text)
    dialogue = Dialogue(turn) if text else None
    if dialogue and dialogue.resumed:
        request = Request(dialogue.resumed, "")
    elif text and not request:
        request = yield from requests.by_model(text, writer)
    outcome = (yield from _do(turn, request, dialogue, writer)) if request and dialogue else {}
    if not request or not (outcome.pop("found", True) or request.sure):
        request, outcome = Request("none", ""), {}
    return {_KEY: {"action": request.action, **outcome, **({"problems": problems} if problems else {})}}


def _do(turn: Turn, request: Request, dialogue: Dialogue, writer: wording.Writer) -> Steps[Outcome]:
    match request.action:
        case "forget":
            return dialogue.forget(lambda: _to_forget(turn, request))
        case "restore":
            return dialogue.restore(lambda: _to_restore(turn, request))
        case "save":
            return (yield from _save(turn, request.about))
        case "aggregate":
            return (yield from _aggregate(turn, request.about, writer))
    records = managing.search(turn, request.about, turn.view.settings.upkeep.choices)
    reply = "\n".join(["I remember:", *(f"- {line(record)}" for record in records)])
    reply = reply if records else "I remember nothing about that."
    return {"found": bool(records), "records": [brief(record) for record in records], "reply": reply}


def _to_forget(turn: Turn, request: Request) -> list[Record]:
    found = find(turn.view, request.about, managing.FORGETTABLE, loosely=request.sure)
    if _is_bare(turn, request.about) and "every" not in request.about.casefold():
        # "Forget that" is about the message before.
        before = _previous(turn.messages)
        found = [r for r in found if before and any(s.message_id == before.id for s in r.sources)] or found
    return found


def _to_restore(turn: Turn, request: Request) -> list[Record]:
    forgotten = find(turn.view, request.about, (Status.FORGOTTEN,), loosely=request.sure)
    if not _is_bare(turn, request.about):
        return forgotten or find(turn.view, request.about, (Status.ARCHIVED,), loosely=request.sure)
    # A bare "undo" means the latest forget; unless it says so, only straight after the request for that.
    before = _previous(turn.messages)
    asked = requests.by_rules(str(before.text)) if before else None
    if not (request.sure or (asked and asked.action == "forget")):
        return []
    latest = max((forgotten_at(record) or record.said_at for record in forgotten), default=None)
    return [record for record in forgotten if forgotten_at(record) == latest]


def _is_bare(turn: Turn, about: str) -> bool:
    wish = Wish.read(about, turn.view.now())
    return not (roots(wish.words) or wish.kinds or wish.periods)


def _previous(messages: Sequence[BaseMessage]) -> BaseMessage | None:
    return next(iter([message for message in messages if role_of(message) == "user"][-2:-1]), None)


def _save(turn: Turn, about: str) -> Steps[Outcome]:
    view, message = turn.view, turn.messages[turn_start(turn.messages) or 0]
    said = [said for batch in unsaved(view, [message], turn.thread_id) for said in batch.said]
    # The rules say what kind it is. With the message as its source, `auto_save` sees that it is saved already.
    read = said[0] if said else Said(id="", role="user", text=about, at=view.now())
    found = [candidate for candidate in extract(read) if candidate.explicit]
    receipts = []
    for candidate in found or [Candidate(text=about, quote=about, confidence=managing.STATED)]:
        where = {"thread_id": turn.thread_id, "message_id": message.id, "agent": view.owner.agent}
        source = Source(at=view.now(), role="user", speaker=read.speaker, quote=candidate.quote, **where)
        record = gate.to_record(replace(candidate, explicit=True), replace(source, log_id=read.id or None), view.owner)
        receipts.append((yield from pipeline.save_record(view, record)))
    replies = (
        f"Saved {line(receipt.record)}.{f' {receipt.reason}' * (receipt.action is not Action.SAVED)}"
        if receipt.record
        else f"Not saved. {receipt.reason}"
        for receipt in receipts
    )
    return {"receipts": [receipt.to_json() for receipt in receipts], "reply": "\n".join(replies)}


def _aggregate(turn: Turn, about: str, writer: wording.Writer) -> Steps[Outcome]:
    view, kinds = turn.view, Wish.read(about, turn.view.now()).kinds
    found = find(view, about, (Status.ACTIVE, Status.ARCHIVED), loosely=False)[::-1]
    found = [record for record in found if record.kind in (kinds or set(Kind) - {Kind.SUMMARY, Kind.LESSON})]
    if not found:
        return {"found": False, "counts": {}, "reply": "I remember nothing like that."}
    counts, dates = Counter(str(record.kind) for record in found), sorted(brief(record)["date"] for record in found)
    latest = found[-view.settings.upkeep.batch_records :]
    summary = yield from writer.write(wording.blank(view, "", Purpose.DIGEST, latest, "", view.now()), latest)
    period = f"on {dates[0]}" if dates[0] == dates[-1] else f"from {dates[0]} to {dates[-1]}"
    reply = f"{managing.counted(counts)}, {period}.\n{summary.text}".strip()
    return {"counts": dict(counts), "first": dates[0], "last": dates[-1], "reply": reply}
