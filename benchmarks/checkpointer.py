"""Disk use and turn time of CompactSaver beside LangGraph's own savers.

    python -m benchmarks.checkpointer [sqlite] [async] [postgres] [growth] [nodes] [delete]

A turn is one `invoke` of a one-node chat that adds two 400-character messages. The savers take their turns in
rotation, so that noise on the machine reaches all alike.
"""

import argparse
import asyncio
import random
import re
import sqlite3
import statistics
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from pydoc_data.topics import topics
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph, add_messages

from langmem_checkpointers import CompactSaver

# Words drawn evenly from Python's own manual: no phrase repeats, so the text compresses less than real chat does.
WORDS = sorted(set(re.findall(r"[a-z]{2,12}", " ".join(topics.values()))))
STATEMENTS = ["I live in {}.", "I like {}.", "My cousin works at {}.", "We decided to use {}.", "What about {}?"]
TIMED_TURNS = 50


def text(seed):
    return " ".join(random.Random(seed).choices(WORDS, k=140))[:400]


def add_batches(messages, batches):
    return add_messages(messages, [message for batch in batches for message in batch])


class DeltaState(TypedDict):
    messages: Annotated[list, DeltaChannel(add_batches)]


def reply(state):
    return {"messages": [AIMessage(text(f"reply {len(state['messages'])}"))]}


class Runner:
    """One saver's chat. `before` runs untimed ahead of each timed turn."""

    def __init__(self, name, saver, size=None, *, state=MessagesState, before=None, loop=None):
        self.name, self.size, self._before, self._loop = name, size, before, loop
        self._graph = StateGraph(state).add_node(reply).add_edge(START, "reply").compile(checkpointer=saver)

    def turn(self, thread, number, timed=True):
        if self._before and timed:
            self._before(self._graph.checkpointer)
        arguments = {"messages": [HumanMessage(text(number))]}, {"configurable": {"thread_id": thread}}
        start = time.perf_counter()
        state = self._loop.run(self._graph.ainvoke(*arguments)) if self._loop else self._graph.invoke(*arguments)
        seconds = time.perf_counter() - start
        assert len(state["messages"]) == 2 * (number + 1)
        return seconds


def empty_cache(saver):
    saver._shared.cache.forget()


def file_size(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return path.stat().st_size


def compare(title, runners, turns):
    order = random.Random(0)

    def run(thread, count, timed):
        times = {runner: [] for runner in runners}
        for number in range(count):
            for runner in order.sample(runners, len(runners)):
                times[runner].append(runner.turn(thread, number, number >= count - timed))
        return {runner: seconds[-timed:] for runner, seconds in times.items()}

    long = run("long", turns, TIMED_TURNS)
    sizes = {runner: runner.size() for runner in runners}
    shorts = [run(f"short {number}", 10, 10) for number in range(min(turns // 10, 20) or 1)]
    short = {runner: [seconds for times in shorts for seconds in times[runner]] for runner in runners}
    print(f"\n| {title} | MB at {turns} turns | Turn {turns}, ms | Turns 1-10, ms |\n|---|---|---|---|")
    for runner in runners:
        medians = [statistics.median(times[runner]) * 1000 for times in (long, short)]
        cells = [f"{sizes[runner] / 1e6:.2f}", *(f"{median:.1f}" for median in medians)]
        print(f"| {runner.name} | {' | '.join(cells)} |", flush=True)


def on_sqlite(folder, stack, options):
    def official(name, file, **keywords):
        connection = stack.enter_context(closing(sqlite3.connect(folder / file, check_same_thread=False)))
        return Runner(name, SqliteSaver(connection), lambda: file_size(folder / file), **keywords)

    def ours(name, place, **keywords):
        saver = stack.enter_context(CompactSaver(folder / place))
        return Runner(name, saver, lambda: file_size(folder / place / "checkpoints.sqlite"), **keywords)

    runners = [
        official("`SqliteSaver`", "full.db"),
        official("`SqliteSaver`, `DeltaChannel`", "delta.db", state=DeltaState),
        ours("`CompactSaver`", "warm"),
        ours("`CompactSaver`, cold cache", "cold", before=empty_cache),
        ours("`CompactSaver`, `DeltaChannel`", "delta", state=DeltaState),
    ]
    compare("SQLite", runners, options.turns)


def on_sqlite_async(folder, stack, options):
    loop = stack.enter_context(asyncio.Runner())
    opening = AsyncSqliteSaver.from_conn_string(str(folder / "async.db"))
    official = loop.run(opening.__aenter__())
    stack.callback(lambda: loop.run(opening.__aexit__(None, None, None)))
    ours = stack.enter_context(CompactSaver(folder))
    runners = [
        Runner("`AsyncSqliteSaver`", official, lambda: file_size(folder / "async.db"), loop=loop),
        Runner("`CompactSaver`", ours, lambda: file_size(folder / "checkpoints.sqlite"), loop=loop),
    ]
    compare("SQLite, `ainvoke`", runners, options.turns)


def on_postgres(folder, stack, options):
    import psycopg
    from langgraph.checkpoint.postgres import PostgresSaver

    from tests.support.servers import Postgres

    server = stack.enter_context(Postgres(durable=True))

    def size(url):
        with psycopg.connect(url) as connection:
            query = "SELECT sum(pg_total_relation_size(relid))::bigint FROM pg_stat_user_tables"
            return connection.execute(query).fetchone()[0]

    def runner(name, opener, **keywords):
        url = server.fresh_url()
        saver = stack.enter_context(opener(url))
        if isinstance(saver, PostgresSaver):
            saver.setup()
        return Runner(name, saver, lambda: size(url), **keywords)

    runners = [
        runner("`PostgresSaver`", PostgresSaver.from_conn_string),
        runner("`CompactSaver`", CompactSaver),
        runner("`CompactSaver`, cold cache", CompactSaver, before=empty_cache),
    ]
    compare("PostgreSQL", runners, options.turns)


def growth(folder, stack, options):
    runner = Runner("", stack.enter_context(CompactSaver(folder)))
    print("\n| Turns | MB | Bytes a turn | Bytes a turn since the row above |\n|---|---|---|---|")
    turns_before = size_before = 0
    for number in range(options.long_turns):
        runner.turn("long", number)
        if (done := number + 1) in {options.long_turns // parts for parts in (10, 5, 2, 1)}:
            size = file_size(folder / "checkpoints.sqlite")
            lately = (size - size_before) / (done - turns_before)
            print(f"| {done} | {size / 1e6:.2f} | {size / done:.0f} | {lately:.0f} |", flush=True)
            turns_before, size_before = done, size


def with_memory_nodes(folder, stack, options):
    import langmem_nodes as nodes

    memory = stack.enter_context(nodes.Memory(folder / "store"))

    def agent(state: nodes.MemoryState):
        memory.prompt(state, system="You are helpful.")
        return reply(state)

    before = [nodes.advisory_inject(memory), nodes.context_assemble(memory)]
    after = [nodes.extract_candidates(memory), nodes.auto_save(memory)]
    builders = {
        "One node": StateGraph(MessagesState).add_node(reply).add_edge(START, "reply"),
        "With the four memory nodes": StateGraph(nodes.MemoryState, context_schema=nodes.MemoryContext)
        .add_sequence([*before, agent, *after])
        .add_edge(START, "advisory_inject"),
    }
    print(f"\n| Graph | Bytes a turn, over {options.node_turns} turns |\n|---|---|")
    for name, builder in builders.items():
        graph = builder.compile(store=memory.store, checkpointer=stack.enter_context(CompactSaver(folder / name)))
        graph.checkpointer.list_threads()
        empty = file_size(folder / name / "checkpoints.sqlite")
        for number in range(options.node_turns):
            # Each message opens with something to remember, so that the nodes have something to report.
            opening = STATEMENTS[number % len(STATEMENTS)].format(random.Random(number).choice(WORDS).title())
            message = HumanMessage(f"{opening} {text(number)}"[:400])
            graph.invoke({"messages": [message]}, {"configurable": {"thread_id": "1"}}, context={"user_id": "ada"})
        grown = file_size(folder / name / "checkpoints.sqlite") - empty
        print(f"| {name} | {grown / options.node_turns:.0f} |", flush=True)


def deleting(folder, stack, options):
    savers = [stack.enter_context(CompactSaver(folder, scrub=scrub)) for scrub in (True, False)]
    chance = random.Random(0)
    for number in range(options.megabytes):
        checkpoint = empty_checkpoint() | {"channel_values": {"rows": [chance.randbytes(500) for _ in range(1700)]}}
        savers[0].put({"configurable": {"thread_id": f"other {number}"}}, checkpoint, {}, {})
    print(f"\n| Deleting a thread from {file_size(folder / 'checkpoints.sqlite') / 1e6:.0f} MB | ms |\n|---|---|")
    for name, saver in zip(["By default", "With `scrub=False`"], savers, strict=True):
        runner, times = Runner(name, saver), []
        for _ in range(3):
            runner.turn("doomed", 0)
            start = time.perf_counter()
            saver.delete_thread("doomed")
            times.append(time.perf_counter() - start)
        print(f"| {name} | {statistics.median(times) * 1000:.1f} |", flush=True)


PARTS = {
    "sqlite": on_sqlite,
    "async": on_sqlite_async,
    "postgres": on_postgres,
    "growth": growth,
    "nodes": with_memory_nodes,
    "delete": deleting,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="part", help=f"any of {', '.join(PARTS)}; all if left out")
    parser.add_argument("--turns", type=int, default=500, help="length of the compared thread")
    parser.add_argument("--long-turns", type=int, default=2000, help="length of the thread in 'growth'")
    parser.add_argument("--node-turns", type=int, default=200, help="length of the thread in 'nodes'")
    parser.add_argument("--megabytes", type=int, default=100, help="size of the file in 'delete'")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    for part in options.parts or PARTS:
        with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
            PARTS[part](Path(folder), stack, options)


if __name__ == "__main__":
    main()
