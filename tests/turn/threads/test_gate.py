"""A stranger's run is refused before it touches the thread, and a run that no model saw is accounted for."""

import gc
import weakref
from contextlib import aclosing, suppress
from contextvars import Context
from functools import partial

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, before_model
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from langmem_checkpointers import CompactSaver
from langmem_nodes import MemoryState, SetupError, ThreadAccessError, UnavailableError, auto_save, context_assemble
from langmem_nodes._turn.run import current_run
from langmem_nodes.middleware import MemoryMiddleware
from tests.faults.rig import PATIENT
from tests.support.model_script import ScriptedModel
from tests.test_middleware import Model
from tests.turn.rig import Bot, ModelDown, facts, log, on, who
from tests.turn.test_whose_memory import account
from tests.turn.threads.test_threads import JAZZ, LIMA, PEANUTS, restarted
from tests.turn.threads.test_unfinished import sequence

ADA, RIVAL = who("ada", "acme"), who("bo", "rival")


class Steps:
    def __init__(self, memory):
        self.memory, self.save = memory, auto_save(memory)

    def answer(self, state):
        return self._ask(state)

    def _ask(self, state):
        self.memory.prompt(state)

    def __call__(self, state):
        return self.save.invoke(state)


def paying(memory, paid, shape="after"):
    """A graph that asks before it pays."""

    def pay(state):
        paid.append(interrupt("Pay?"))

    recall, save = context_assemble(memory), auto_save(memory)
    nodes = {
        "before": [recall, pay, save],
        "after": [pay, recall, save],
        "in a subgraph": [pay, sequence(recall, save).compile()],
        "in a function": [pay, lambda state: save.invoke(state)],
        "in a chain": [pay, RunnableLambda(lambda state: state) | save],
        "in a partial": [pay, partial(lambda node, state: node.invoke(state), save)],
        "in an object": [pay, Steps(memory)],
        "only a prompt": [pay, Steps(memory).answer],
    }[shape]
    return sequence(*nodes)


SHAPES = ["before", "after", "in a subgraph", "in a function", "in a chain", "in a partial", "in an object"]
INTRUSIONS = [
    (Command(resume="rival"), on("1"), RIVAL),
    (Command(resume="rival"), on("1"), who(None, "rival")),
    (Command(resume="signed in"), {"configurable": {"thread_id": "1", **account("bo", tenant_id="acme")}}, None),
    (Command(goto="node0"), on("1"), RIVAL),
    (None, on("1"), RIVAL),
    ({"messages": LIMA}, on("1"), RIVAL),
    ({"messages": LIMA}, on("1"), who("bo", "acme")),
    ({"messages": LIMA}, on("1"), None),
]


@pytest.mark.parametrize(
    ("shape", "durability"), [*((shape, "async") for shape in SHAPES), ("after", "exit"), ("only a prompt", "exit")]
)
async def test_a_stranger_leaves_no_trace_and_the_owner_goes_on(make_memory, memory, store, shape, durability):
    paid, saver = [], InMemorySaver()
    graph = paying(memory, paid, shape).compile(checkpointer=saver)
    graph.invoke({"messages": PEANUTS}, on("1"), context=ADA, durability=durability)
    graph = paying(memory := restarted(make_memory, store), paid, shape).compile(checkpointer=saver)
    before = list(saver.list(on("1")))
    for input, config, context in INTRUSIONS:
        with pytest.raises(SetupError):
            graph.invoke(input, config, context=context, durability=durability)
        with pytest.raises(SetupError):
            await graph.ainvoke(input, config, context=context, durability=durability)
    assert list(saver.list(on("1"))) == before and paid == []
    await graph.ainvoke(Command(resume="yes"), on("1"))
    assert paid == ["yes"] and facts(memory, tenant="acme") == [PEANUTS] * (shape in SHAPES)


@pytest.mark.parametrize("memory_first", [False, True])
def test_another_tenants_approval_never_runs_the_tool(memory, memory_first):
    booked = []

    @tool
    def book():
        """Book a table."""
        booked.append(True)

    def decide(kind, context):
        agent.invoke(Command(resume={"decisions": [{"type": kind}]}), on("1"), context=context)

    middleware = [HumanInTheLoopMiddleware({"book": True}), MemoryMiddleware(memory)][:: -1 if memory_first else 1]
    agent = create_agent(Model(script=[("book", {})]), [book], middleware=middleware, checkpointer=InMemorySaver())
    agent.invoke({"messages": PEANUTS}, on("1"), context=ADA)
    with pytest.raises(ThreadAccessError):
        decide("approve", RIVAL)
    decide("reject", ADA)
    assert booked == []


def test_the_gate_holds_in_an_outage_after_a_restart(make_memory, memory, store):
    paid, saver = [], InMemorySaver()
    paying(memory, paid, "before").compile(checkpointer=saver).invoke({"messages": PEANUTS}, on("1"), context=ADA)
    graph = paying(restarted(make_memory, store), paid, "before").compile(checkpointer=saver)
    with store.switch.stopped(), pytest.raises(ThreadAccessError):
        graph.invoke(Command(resume="rival"), on("1"), context=RIVAL)
    assert paid == []


def test_a_resume_that_nothing_can_check_waits_for_the_database(make_memory, memory, store):
    paid, saver = [], InMemorySaver()
    paying(memory, paid).compile(checkpointer=saver).invoke({"messages": PEANUTS}, on("1"), context=ADA)
    graph = paying(restarted(make_memory, store), paid).compile(checkpointer=saver)
    with store.switch.stopped(), pytest.raises(UnavailableError, match="still paused"):
        graph.invoke(Command(resume="rival"), on("1"), context=RIVAL)
    graph.invoke(Command(resume="yes"), on("1"), context=ADA)
    assert paid == ["yes"]


@pytest.mark.parametrize(
    "user_id", [lambda state, runtime: runtime.context["user_id"], lambda state, runtime: state["messages"][0].name]
)
def test_a_user_id_function_does_not_open_the_gate_to_another_tenant(make_memory, store, user_id):
    paid, memory = [], make_memory(store, settings=PATIENT, user_id=user_id)
    graph = paying(memory, paid, "before").compile(checkpointer=InMemorySaver())
    graph.invoke({"messages": HumanMessage(PEANUTS, name="ada")}, on("1"), context=ADA)
    with pytest.raises(ThreadAccessError):
        graph.invoke(Command(resume="rival"), on("1"), context=RIVAL)
    graph.invoke(Command(resume="yes"), on("1"), context=ADA)
    assert paid == ["yes"]


def test_a_user_who_is_known_only_from_the_state_is_checked_by_the_first_memory_node(make_memory, store):
    memory = make_memory(store, settings=PATIENT, user_id=lambda state, runtime: state["messages"][-1].name or "ada")
    bot = Bot(memory, InMemorySaver())
    bot.say(PEANUTS, None)
    with pytest.raises(ThreadAccessError):
        bot.say(HumanMessage(LIMA, name="bo"), None)
    assert memory.user("bo").erase().threads_left == ["1"]
    bot.say(JAZZ, None)
    assert PEANUTS in bot.prompt and "Lima" not in bot.prompt


@pytest.mark.parametrize("outer", [None, who("gateway")])
def test_a_node_may_name_the_user_for_its_subgraph(memory, outer):
    chat = Bot(memory, None).graph
    graph = sequence(lambda state: chat.invoke(state, context=ADA)).compile(checkpointer=InMemorySaver())
    for text in (PEANUTS, JAZZ):
        graph.invoke({"messages": text}, on("1"), context=outer)
    assert facts(memory, tenant="acme") == [JAZZ, PEANUTS]


def test_a_graph_may_route_each_tenant_to_its_own_memory(make_memory, store):
    memories = {tenant: make_memory(store, settings=PATIENT, tenant_id=tenant) for tenant in ("acme", "rival")}
    builder = StateGraph(MemoryState).add_conditional_edges(START, lambda state: state["messages"][0].name)
    for tenant, memory in memories.items():
        builder.add_node(tenant, auto_save(memory))
    graph = builder.compile(checkpointer=InMemorySaver())
    for text in (PEANUTS, JAZZ):
        graph.invoke({"messages": HumanMessage(text, name="rival")}, on("1"), context=who("ada"))
    assert facts(memories["rival"], tenant="rival") == [JAZZ, PEANUTS]


def test_a_graph_without_memory_is_left_alone(memory):
    Bot(memory, InMemorySaver()).say(PEANUTS)
    other = sequence(lambda state: {"messages": str(memory.users())}).compile(checkpointer=InMemorySaver())
    assert len(other.invoke({"messages": LIMA}, on("1"), context=RIVAL)["messages"]) == 2


def test_a_run_keeps_nothing_when_it_has_ended(memory):
    inputs, bot = [], Bot(memory, InMemorySaver())
    bot.say(PEANUTS, then=lambda: inputs.append(weakref.ref(current_run().input)))
    gc.collect()
    assert inputs[0]() is None


async def test_a_client_that_stops_reading_at_the_interrupt_has_claimed_its_thread(memory):
    graph = paying(memory, paid := []).compile(checkpointer=InMemorySaver())
    async with aclosing(graph.astream({"messages": PEANUTS}, on("1"), context=ADA)) as chunks:
        assert "__interrupt__" in await anext(chunks)
    with pytest.raises(ThreadAccessError):
        await graph.ainvoke(Command(resume="rival"), on("1"), context=RIVAL)
    await graph.ainvoke(Command(resume="yes"), on("1"))
    assert (paid, facts(memory, tenant="acme")) == (["yes"], [PEANUTS])


def test_the_functional_api_is_guarded(memory):
    save, paid = auto_save(memory), []

    @entrypoint(checkpointer=InMemorySaver())
    def chat(state):
        paid.append(interrupt("Pay?"))
        return save.invoke(state)

    chat.invoke({"messages": [HumanMessage(PEANUTS)]}, on("1"), context=ADA)
    with pytest.raises(ThreadAccessError):
        chat.invoke(Command(resume="rival"), on("1"), context=RIVAL)
    chat.invoke(Command(resume="yes"), on("1"))
    assert (paid, facts(memory, tenant="acme")) == (["yes"], [PEANUTS])


class Blocked(Exception):
    pass


def guarded(memory, place, error):
    """A graph whose guardrail raises for Lima, while `error` has an entry."""

    def guard(state, runtime=None):
        if state["messages"][-1].text == LIMA and error:
            raise error[0]

    def agent(state):
        return {"messages": [AIMessage(f"Read {len(memory.prompt(state))}.")]}

    if place == "middleware":
        middleware = [MemoryMiddleware(memory), before_model(guard)]
        return create_agent(ScriptedModel(), middleware=middleware, checkpointer=InMemorySaver())
    nodes = [context_assemble(memory), agent, auto_save(memory)]
    nodes.insert(("first", "after recall").index(place), guard)
    return sequence(*nodes).compile(checkpointer=InMemorySaver())


@pytest.mark.parametrize("place", ["first", "after recall", "middleware"])
@pytest.mark.parametrize(
    ("error", "retry", "is_saved"),
    [(Blocked, None, False), (Blocked, "blocked", False), (ValueError, "passes", True), (TimeoutError, None, True)],
)
def test_what_a_guardrail_refuses_is_not_saved(memory, clock, place, error, retry, is_saved):
    graph, said_at = guarded(memory, place, errors := [error]), clock.now
    for input in [{"messages": LIMA}, *[None] * (retry == "blocked")]:
        with pytest.raises(error):
            graph.invoke(input, on("1"), context=who("ada"))
    clock.advance(hours=1)
    if retry == "passes":
        errors.clear()
        graph.invoke(None, on("1"))
    memory.maintain()
    graph.invoke({"messages": JAZZ}, on("1"), context=who("ada"))
    memory.maintain()
    assert facts(memory) == [JAZZ, *[LIMA] * is_saved] and (LIMA in log(memory)) == is_saved
    assert [record.created_at for record in memory.user("ada").records() if record.text == LIMA] == [said_at] * is_saved


def test_a_model_that_fails_before_its_prompt_is_no_guardrail(memory):
    def agent(state):
        if state["messages"][-1].text == LIMA:
            raise ModelDown
        memory.prompt(state)

    graph = sequence(context_assemble(memory), agent, auto_save(memory)).compile(checkpointer=InMemorySaver())
    with pytest.raises(ModelDown):
        graph.invoke({"messages": LIMA}, on("1"), context=who("ada"))
    memory.maintain()
    assert facts(memory) == [LIMA]


def test_a_run_that_ends_before_any_memory_node_claims_its_thread_and_saves_nothing(memory):
    builder = StateGraph(MessagesState).add_node(auto_save(memory)).add_node("refuse", lambda _: None)
    builder.add_conditional_edges(START, lambda state: "refuse" if state["messages"][-1].text == LIMA else "auto_save")
    graph = builder.compile(checkpointer=InMemorySaver())
    graph.invoke({"messages": LIMA}, on("1"), context=who("ada"))
    with pytest.raises(ThreadAccessError):
        graph.invoke({"messages": PEANUTS}, on("1"), context=who("bo"))
    graph.invoke({"messages": JAZZ}, on("1"), context=who("ada"))
    assert log(memory) == [JAZZ]


@pytest.mark.parametrize("finishes", [False, True])
def test_an_answer_is_saved_though_the_run_pauses_again(memory, finishes):
    def form(state):
        for question in ("Where?", "Music?", "Sure?"):
            interrupt(question)

    def agent(state):
        memory.prompt(state)

    graph = sequence(context_assemble(memory), form, agent, auto_save(memory)).compile(checkpointer=InMemorySaver())
    for input in ({"messages": "Sign me up"}, *(Command(resume=text) for text in (LIMA, JAZZ, *["yes"] * finishes))):
        graph.invoke(input, on("1"), context=who("ada"))
    if not finishes:
        memory.maintain()
    assert facts(memory) == [JAZZ, LIMA] and log(memory).count(LIMA) == 1


@pytest.mark.parametrize("shape", ["before", "after"])
@pytest.mark.parametrize("user_id", ["ada", lambda state, runtime: state["messages"][0].name])
def test_a_resume_needs_no_context_though_only_the_tenant_came_from_it(make_memory, store, user_id, shape):
    paid, memory = [], make_memory(store, settings=PATIENT, user_id=user_id)
    graph = paying(memory, paid, shape).compile(checkpointer=InMemorySaver())
    for input in (HumanMessage(JAZZ, name="ada"), None, HumanMessage(PEANUTS, name="ada")):
        graph.invoke({"messages": input} if input else Command(resume="no"), on("1"), context=who(None, "acme"))
    for context in (who("ada"), who(None, "rival")):
        with pytest.raises(ThreadAccessError):
            graph.invoke(Command(resume="stranger"), on("1"), context=context)
    graph.invoke(Command(resume="yes"), on("1"))
    assert paid == ["no", "yes"]
    assert PEANUTS in facts(memory, tenant="acme") and facts(memory) == []


def test_a_message_that_nothing_can_check_does_not_drop_an_interrupt(make_memory, memory, store):
    paid, saver = [], InMemorySaver()
    paying(memory, paid).compile(checkpointer=saver).invoke({"messages": PEANUTS}, on("1"), context=ADA)
    graph = paying(restarted(make_memory, store), paid).compile(checkpointer=saver)
    before = graph.get_state(on("1"))
    with store.switch.stopped(), pytest.raises(UnavailableError, match="still paused"):
        graph.invoke({"messages": LIMA}, on("1"), context=RIVAL)
    assert graph.get_state(on("1")) == before


@pytest.mark.parametrize("finishes", [False, True])
def test_an_early_answer_goes_to_the_agent_that_the_turn_comes_to(memory, finishes):
    def form(state):
        for question in ("Where?", "Sure?"):
            interrupt(question)

    def agent(name):
        def answer(state):
            memory.prompt(state, agent=name)
            if not finishes:
                raise ModelDown

        return sequence(context_assemble(memory, agent=name), answer, auto_save(memory, agent=name)).compile()

    builder = StateGraph(MemoryState).add_node(form).add_edge(START, "form").add_edge("form", "trips")
    graph = builder.add_node("trips", agent("trips")).add_node("food", agent("food")).compile(InMemorySaver())
    for input in ({"messages": "Sign me up"}, Command(resume=LIMA)):
        graph.invoke(input, on("1"), context=who("ada"))
    memory.maintain()
    with suppress(ModelDown):
        graph.invoke(Command(resume="yes"), on("1"))
    if not finishes:
        memory.maintain()
    known = {name: [each.text for each in memory.user("ada", agent=name).records()] for name in ("trips", "food")}
    assert known == {"trips": [LIMA], "food": []}


@pytest.mark.parametrize("ending", ["save", "pause", "fail", "off"])
def test_a_run_deletes_its_thread_again_after_an_erase_in_another_process(make_memory, tmp_path, ending):
    with CompactSaver(tmp_path / "shared") as saver:
        memory, other = make_memory(tmp_path / "shared"), make_memory(tmp_path / "shared")
        assert memory.store is not other.store

        def agent(state):
            memory.prompt(state)
            assert Context().run(other.user("ada").erase).threads == ["1"]
            if ending == "fail":
                raise ModelDown
            return {"messages": [AIMessage(interrupt("Sure?") if ending == "pause" else "Noted.")]}

        graph = sequence(context_assemble(memory), agent, auto_save(memory)).compile(checkpointer=saver)
        with suppress(ModelDown):
            context = who("ada") | {"memory_mode": "off" if ending == "off" else "on"}
            graph.invoke({"messages": PEANUTS}, on("1"), context=context)
        assert list(saver.list(on("1"))) == []
