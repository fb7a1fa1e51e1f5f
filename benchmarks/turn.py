"""What the four nodes add to a turn: beside peers, as a user's memory or a thread grows, and with many turns at once.

    python -m benchmarks.turn [peers records thread concurrent import]

docs/benchmarks/turn.md has the method.
"""

import argparse
import asyncio
import gc
import importlib.util
import itertools
import random
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import sqlalchemy as sa
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.graph import START, MessagesState, StateGraph

from benchmarks.recall_speed import open_mem0
from benchmarks.store import run_with_extensions, worst_lag
from langmem_checkpointers import CompactSaver
from langmem_nodes import Candidate, LocalEmbeddings, Memory
from langmem_nodes._recall.results import ANSWERED
from langmem_nodes._save.gate import to_record
from langmem_nodes._store import edge
from langmem_nodes.records import Kind, Source
from tests.support.chat import Chat

THINGS = ["boiler", "bicycle", "garden", "piano", "laptop", "invoice", "roof", "camera", "kitchen", "passport", "boat"]
PLACES = ["Lima", "Oslo", "Accra", "Hanoi", "Quito", "Perth", "Turin", "Cork", "Leeds", "Osaka", "Tunis", "Graz"]
DEEDS = ["repaired", "sold", "painted", "insured", "photographed", "lent", "ordered", "cleaned", "measured", "returned"]
REPLY = "That makes sense. I have made a note of it, and can help you with the next step whenever you like."
NO_MEMORY = "No memory"
WARM_UP = 6
LOGGED_TURNS = 150
RECORDED_TURNS = 64
"""A thread's record keeps this many turns, so a long thread's last ones are really taken."""


def fill(memory, size, chance):
    """A fifth facts, a tenth preferences, the rest events; written in bulk, since only the turns are timed."""
    space = memory.user("ada")._scope.own
    for first in range(0, size, 500):
        with space.edit() as draft:
            for n in range(first, min(first + 500, size)):
                thing, place, deed = chance.choice(THINGS), chance.choice(PLACES), chance.choice(DEEDS)
                kind, text = {
                    0: (Kind.FACT, f"The {thing} with serial {n} is kept in {place}"),
                    1: (Kind.FACT, f"Order {n} for the {thing} ships from {place}"),
                    2: (Kind.PREFERENCE, f"I like the {thing} model {n} from {place}"),
                }.get(n % 10, (Kind.EVENT, f"I {deed} the {thing} in {place}, job {n}"))
                source = Source(at=datetime.now(UTC) - timedelta(days=chance.uniform(0, 700)))
                draft.put(
                    to_record(Candidate(text=text, kind=kind), source, space.owner, memory._components.comparator)
                )


def messages(chance):
    """Questions, with a statement in every third turn."""
    for n in itertools.count():
        thing, place, deed = chance.choice(THINGS), chance.choice(PLACES), chance.choice(DEEDS)
        statement = f"My {thing} number {n} is in {place}. " if n % 3 == 0 else ""
        yield f"{statement}When was the {thing} {deed} in {place}, and what should I do about it by day {n}?"


def reply(_=None):
    """Never the same twice, so that no cache has its embedding."""
    return f"{REPLY} Your reference is {random.randrange(10**6)}."


def past(turns, seed):
    texts = itertools.islice(messages(random.Random(seed)), turns)
    return [message for text in texts for message in (HumanMessage(text), AIMessage(reply()))]


def graph_of(saver, before=(), after=()):
    def agent(state):
        return {"messages": AIMessage(reply())}

    nodes = [*before, agent, *after]
    builder = StateGraph(MessagesState).add_sequence(nodes)
    return builder.add_edge(START, nodes[0].__name__).compile(checkpointer=saver)


def in_thread(thread):
    return {"configurable": {"thread_id": thread}}


def turn_of(graph):
    return lambda text, thread: graph.invoke({"messages": text}, in_thread(thread))


def turn_with_nodes(chat):
    def turn(text, thread):
        state = chat.say(text, thread=thread)
        chat.prompts.clear()
        assert "error" not in state["memory_saved"]["default"]
        assert state["memory_context"]["default"]["tiers"]["long_term"] == ANSWERED

    return turn


def alternate(contenders, options):
    """By name, each turn's milliseconds by the clock and of CPU. They take turns, and share no text."""
    run, times = uuid.uuid4().hex, {name: [] for name in contenders}
    texts = {name: messages(random.Random(f"{run}{name}")) for name in contenders}
    for n in range(WARM_UP + options.turns):
        for name, turn in contenders.items():
            text, start, cpu = next(texts[name]), time.perf_counter(), time.process_time()
            turn(text, f"{run}-{name}-{n // 10}")
            times[name].append((1e3 * (time.perf_counter() - start), 1e3 * (time.process_time() - cpu)))
    return {name: each[WARM_UP:] for name, each in times.items()}


def medians(times):
    return [statistics.median(each) for each in zip(*times, strict=True)]


def table(*head):
    print(f"\n| {' | '.join(head)} |\n|{'---|' * len(head)}")


def mem0_turn(folder, saver, history):
    memory = open_mem0(folder / "mem0")
    for message in history:
        memory.add(message.text, user_id="ada", infer=False)

    def search(state):
        assert memory.search(state["messages"][-1].text, filters={"user_id": "ada"}, top_k=20, threshold=0)["results"]

    def add(state):
        question, answer = state["messages"][-2:]
        said = [{"role": "user", "content": question.text}, {"role": "assistant", "content": answer.text}]
        memory.add(said, user_id="ada", infer=False)

    return turn_of(graph_of(saver, [search], [add]))


def langmem_turn(connection, saver, history):
    from langgraph.store.sqlite import SqliteStore
    from langmem import create_search_memory_tool

    store = SqliteStore(connection, index={"embed": LocalEmbeddings(), "dims": 384, "text_fields": ["content"]})
    store.setup()
    for n, message in enumerate(history):
        store.put(("ada",), str(n), {"content": message.text})
    tool = create_search_memory_tool(("ada",), store=store)

    def search(state):
        assert "content" in tool.invoke({"query": state["messages"][-1].text, "limit": 20})

    return turn_of(graph_of(saver, [search]))


def beside_peers(folder, options):
    if run_with_extensions("benchmarks.turn", "peers", f"--turns={options.turns}"):
        return
    history = past(LOGGED_TURNS, 0)
    with ExitStack() as stack:
        memory, saver = stack.enter_context(Memory(folder)), stack.enter_context(CompactSaver(folder))
        memory.user("ada").observe(history, thread_id="earlier")
        idle = [idle_node(number) for number in range(4)]
        contenders = {
            NO_MEMORY: turn_of(graph_of(saver)),
            "Four nodes that do nothing": turn_of(graph_of(saver, idle[:2], idle[2:])),
            "The four nodes": turn_with_nodes(Chat(memory, checkpointer=saver, reply=reply)),
        }
        if importlib.util.find_spec("mem0"):
            contenders["mem0's search and add"] = mem0_turn(folder, saver, history)
        if importlib.util.find_spec("langmem") and hasattr(sqlite3.Connection, "enable_load_extension"):
            connection = sqlite3.connect(folder / "langmem", check_same_thread=False, isolation_level=None)
            stack.enter_context(closing(connection))
            contenders["LangMem's search on SqliteStore"] = langmem_turn(connection, saver, history)
        times = alternate(contenders, options)
        table("A turn with 300 messages stored", "Median ms", "Times the first", "CPU ms", "Times the first")
        for name, each in times.items():
            pairs = zip(medians(each), medians(times[NO_MEMORY]), strict=True)
            print(f"| {name} |", *(f"{median:.1f} | {median / first:.1f} |" for median, first in pairs))
        for name in (NO_MEMORY, "The four nodes"):
            print(f"\n{name}: {statements(contenders[name], memory.store._database, saver._shared.database)}")


def idle_node(number):
    def node(state):
        return None

    node.__name__ = f"idle_{number}"
    return node


def statements(turn, *databases):
    """What SQLite runs in a turn, with each BEGIN and COMMIT, and each row of an `executemany`."""
    logs, counts = [[] for _ in databases], []
    for database, log in zip(databases, logs, strict=True):
        database.close()
        sa.event.listen(database.engine, "connect", lambda raw, _, log=log: raw.set_trace_callback(log.append))
    thread = uuid.uuid4().hex
    for text in itertools.islice(messages(random.Random(thread)), 30):
        for log in logs:
            log.clear()
        turn(text, thread)
        counts.append([len(log) for log in logs])
    store, saver = (statistics.mean(each) for each in zip(*counts, strict=True))
    median = statistics.median(map(sum, counts))
    return f"{median:g} SQL statements (median). The mean is {store:.1f} in the store, {saver:.1f} in the checkpointer."


def show_growth(heading, sizes, times):
    table(heading, "The nodes add, ms", "Times the first", "They add, CPU ms", "Times the first")
    first = None
    for size in sizes:
        pairs = zip(medians(times["nodes", size]), medians(times["bare", size]), strict=True)
        added = [whole - base for whole, base in pairs]
        first = first or added
        print(f"| {size:,} |", *(f"{ms:.1f} | {ms / least:.2f} |" for ms, least in zip(added, first, strict=True)))


def by_records(folder, options):
    with ExitStack() as stack:
        saver, contenders = stack.enter_context(CompactSaver(folder)), {}
        for size in options.records:
            place = (options.keep or folder) / f"turn-{size}"
            is_filled, memory = place.exists(), stack.enter_context(Memory(place))
            if not is_filled:
                fill(memory, size, random.Random(size))
            memory.store.prepare()
            contenders["bare", size] = turn_of(graph_of(saver))
            contenders["nodes", size] = turn_with_nodes(Chat(memory, checkpointer=saver, reply=reply))
        show_growth("Records", options.records, alternate(contenders, options))


def by_thread(folder, options):
    """One user has all of the threads, so only their length differs."""
    with ExitStack() as stack:
        memory, saver = stack.enter_context(Memory(folder)), stack.enter_context(CompactSaver(folder))
        memory.user("ada").observe(past(LOGGED_TURNS, 0), thread_id="earlier")
        # It marks the early turns as saved, and keeps nothing of them.
        settings = {"tiers": {"session": False}, "saving": {"store_seconds": 600}}
        skipping = stack.enter_context(Memory(memory.store, extractor=lambda said: [], settings=settings))
        skip = turn_with_nodes(Chat(skipping, checkpointer=saver))
        chat, bare = Chat(memory, checkpointer=saver, reply=reply), graph_of(saver)
        contenders = {}
        for length in options.thread:
            for name, graph, last in (("bare", bare, "agent"), ("nodes", chat.graph, "auto_save")):
                turn = turn_of(bare) if graph is bare else turn_with_nodes(chat)
                # A long thread hardly grows while it is timed. A short one is replaced before it has grown much.
                count = 1 if length > 10 * options.turns else (WARM_UP + options.turns) // 10 + 1
                threads = [
                    thread_of_length(graph, last, turn if graph is bare else skip, length - 5) for _ in range(count)
                ]
                contenders[name, length] = partial(next_turn, turn, threads, itertools.count())
        show_growth("Turn of the thread", options.thread, alternate(contenders, options))


def thread_of_length(graph, last_node, turn, length):
    """The early turns are put into the state at once, and the rest are taken."""
    thread, taken = uuid.uuid4().hex, min(length, RECORDED_TURNS)
    if length > taken:
        graph.update_state(in_thread(thread), {"messages": past(length - taken, thread)}, last_node)
    for text in itertools.islice(messages(random.Random(f"{thread}!")), taken):
        turn(text, thread)
    return thread


def next_turn(turn, threads, numbers, text, _):
    turn(text, threads[next(numbers) // 10 % len(threads)])


async def rates(chat, bare, users, rounds):
    """Turns a second and CPU ms a turn, one after another and all at once; the loop's worst lag, and with no nodes."""
    texts, serial, together, lags, bare_lags = messages(random.Random(1)), [], [], [], []

    async def turn(user):
        state = await chat.asay(next(texts), user=str(user), thread=str(user))
        assert "error" not in state["memory_saved"]["default"] and state["memory_context"]["default"]["shown"]

    def since(start, cpu):
        return users / (time.perf_counter() - start), 1e3 * (time.process_time() - cpu) / users

    await turn(0)
    for _ in range(rounds):
        start = time.perf_counter(), time.process_time()
        for user in range(users):
            await turn(user)
        serial.append(since(*start))
        start = time.perf_counter(), time.process_time()
        lags.append(await worst_lag(asyncio.gather(*map(turn, range(users)))))
        together.append(since(*start))
        chat.prompts.clear()
        bare_turns = (bare.ainvoke({"messages": next(texts)}, in_thread(f"bare {user}")) for user in range(users))
        bare_lags.append(await worst_lag(asyncio.gather(*bare_turns)))
    return medians(serial), medians(together), max(lags), max(bare_lags)


def concurrent(folder, options):
    with Memory(folder) as memory, CompactSaver(folder) as saver:
        for user in range(options.users):
            memory.user(str(user)).observe(past(10, user), thread_id="earlier")
        chat = Chat(memory, checkpointer=saver, reply=reply)
        chat.say("Where is my piano?", user="0", thread="warm-up")
        # As docs/production.md advises. A full collection otherwise walks all that the imports made.
        gc.freeze()
        serial, together, lag, bare_lag = asyncio.run(rates(chat, graph_of(saver), options.users, 3))
        gc.unfreeze()
    table(f"{options.users} users' turns", "Turns a second", "Times the first", "CPU ms a turn")
    for name, (rate, cpu) in {"One by one": serial, "All at once": together}.items():
        print(f"| {name} | {rate:.1f} | {rate / serial[0]:.2f} | {cpu:.1f} |")
    print(f"\nThe event loop's worst lag is {1e3 * lag:.0f} ms, and {1e3 * bare_lag:.0f} ms with no memory.")


def import_share(folder, options):
    code = (
        "import time; a = time.perf_counter(); from langgraph.graph import StateGraph; b = time.perf_counter(); "
        "from langmem_nodes import Memory; print((time.perf_counter() - b) / (b - a))"
    )
    share = statistics.median(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(9))
    print(f"\n`from langmem_nodes import Memory` adds {share:.0%} to importing LangGraph.")


PARTS = {
    "peers": beside_peers,
    "records": by_records,
    "thread": by_thread,
    "concurrent": concurrent,
    "import": import_share,
}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="part", help=", ".join(PARTS))
    parser.add_argument("--records", type=int, nargs="+", default=[100, 100_000])
    parser.add_argument("--thread", type=int, nargs="+", default=[20, 2000], help="lengths of a thread, in turns")
    parser.add_argument("--users", type=int, default=50, help="how many take a turn at once")
    parser.add_argument("--turns", type=int, default=60)
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the filled memories for the next run")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.parts if name not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r}. Choose from {', '.join(PARTS)}.")
    edge.HELPER_FROM = 2**40  # The index stays in this process, where its time is counted.
    for name in options.parts or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[name](Path(folder), options)
        sys.stdout.flush()


if __name__ == "__main__":
    main()
