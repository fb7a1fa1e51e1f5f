"""The chat command: the four nodes around a model, in a real graph."""

import getpass
import os
import sys
import uuid
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.config import get_stream_writer
from langgraph.graph import START, StateGraph

from langmem_nodes import _llm
from langmem_nodes._graph import recall_nodes, save_nodes
from langmem_nodes._graph.node import MemoryContext, MemoryState
from langmem_nodes._repo.owner import Owner
from langmem_nodes._text.dates import time_zone
from langmem_nodes.cli._output import Output, one_line
from langmem_nodes.cli._session import Session
from langmem_nodes.cli._spellings import Spellings
from langmem_nodes.errors import ModelError, UsageError

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

_DEFAULT_MODEL = "gpt-5-mini"
_NO_MODEL = "No model is set (set OPENAI_API_KEY or OPENAI_BASE_URL, or give --model)."


def chat(session: Session) -> None:
    options, out, model = session.options, session.out, _model(session)
    if options.shared:
        raise UsageError("A chat belongs to a user. Give --user in place of --shared.")
    if options.extract and not model:
        raise UsageError(f"--extract needs a model. {_NO_MODEL}")
    if options.timezone is not None:
        time_zone(options.timezone)
    session.may_create, session.model = True, model if options.extract else None
    with out.progress("Starting"):
        session.need_embedder()
        graph = _graph(session, model)
    owner = Spellings(session).of(Owner(options.tenant, options.user or _login()))
    user, thread = owner.user, options.thread or f"chat-{uuid.uuid4().hex[:8]}"
    context = {"user_id": user} | ({"tenant_id": owner.tenant} if owner.tenant else {})
    context |= {"project_id": options.project, "memory_mode": options.mode, "timezone": options.timezone}
    out.note(f"User {user}, thread {thread}. Ctrl-D or /quit ends the chat.")
    if not model:
        out.note(f"{_NO_MODEL} What you say is still remembered.", style="yellow")
    for text in _typed(out):
        try:
            _turn(out, graph, text, {"config": {"configurable": {"thread_id": thread}}, "context": context})
        except ModelError as error:
            out.problem(str(error))


def _model(session: Session) -> "BaseChatModel | None":
    if session.options.model:
        return _llm.resolve(session.options.model)
    if os.environ.get("OPENAI_API_KEY") or os.environ.get("OPENAI_BASE_URL"):
        return _llm.resolve(f"openai:{os.environ.get('OPENAI_MODEL') or _DEFAULT_MODEL}")
    return None


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        raise UsageError("Say who is talking, with --user.") from None


def _graph(session: Session, model: "BaseChatModel | None") -> Any:
    memory, name = session.memory, session.options.agent

    def agent(state: MemoryState) -> dict[str, Any]:
        prompt = memory.prompt(state, system=session.options.system, agent=name)
        if not model:
            # Shown, but not added to the thread, where recalled text would outlive `forget`.
            system = "\n\n".join(message.text for message in prompt if message.type == "system")
            get_stream_writer()(f"A model would be given the conversation and this:\n\n{system}\n")
            return {}
        try:
            return {"messages": [model.invoke(prompt)]}
        except Exception as error:
            raise ModelError(f"The model failed: {type(error).__name__}: {error}") from error

    builder = StateGraph(MemoryState, context_schema=MemoryContext)
    recalling = [node(memory, agent=name) for node in (recall_nodes.advisory_inject, recall_nodes.context_assemble)]
    saving = [node(memory, agent=name) for node in (save_nodes.extract_candidates, save_nodes.auto_save)]
    nodes: list[Any] = [*recalling, agent, *saving]
    builder.add_sequence(nodes)
    builder.add_edge(START, "advisory_inject")
    return builder.compile(store=memory.store, checkpointer=session.saver)


def _typed(out: Output) -> Iterator[str]:
    asks = out.can_ask and sys.stdout.isatty()
    if asks:
        with suppress(ImportError):
            import readline  # noqa: F401 - importing it gives input() line editing and history
    while True:
        try:
            text = input("\nyou> " if asks else "").strip()
        except EOFError:
            return
        if text in ("/quit", "/exit"):
            return
        if text:
            yield text


def _turn(out: Output, graph: Any, text: str, run: dict[str, Any]) -> None:
    reply = ""
    reports: dict[str, Any] = {}
    modes = ["messages", "custom", "updates"]
    for mode, event in graph.stream({"messages": [HumanMessage(text)]}, **run, stream_mode=modes):
        if mode == "custom" or (mode == "messages" and isinstance(event[0], AIMessage)):
            words = event if mode == "custom" else event[0].text
            reply += words
            out.say(words, end="")
        elif mode == "updates":
            for update in event.values():
                for key in {"memory_context", "memory_saved"}.intersection(update or ()):
                    reports[key] = next(iter(update[key].values()))
    out.say()
    receipts = reports.get("memory_saved", {}).get("receipts", [])
    if out.as_json:
        out.json_lines([{"said": text, "reply": reply, "context": reports.get("memory_context"), "receipts": receipts}])
        return
    for receipt in receipts:
        quoted = f"“{receipt['text']}”" if receipt.get("text") else ""
        why = "" if receipt["action"] == "saved" else receipt["reason"]
        out.say(one_line(f"[{receipt['action']}] {quoted} {why}"), style="dim")
