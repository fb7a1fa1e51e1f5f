"""Several worker processes serve many users while workers are killed. Exits 1 if anything is lost, doubled or leaked.

    python -m benchmarks.load [--postgres]
    python -m benchmarks.load --workers 1 --turns 10000 --rows 10   # one worker's memory

Each user's turns go to whichever worker is free, and alternate between two threads, so a turn can see the one
before it only through memory. A turn whose worker was killed is sent again, as a web client would.
Ten users talk at a time, and one who has had 50 turns makes way for the next.
"""

import argparse
import multiprocessing
import os
import random
import re
import statistics
import sys
import tempfile
import time
from collections import Counter, deque
from contextlib import ExitStack
from itertools import islice
from multiprocessing.connection import wait

from langchain_core.messages import HumanMessage

from benchmarks.store import children, megabytes
from langmem_checkpointers import CompactSaver
from langmem_nodes import Memory
from tests.support.chat import Chat
from tests.support.servers import Postgres, Redis

TOPICS = [
    "a late parcel",
    "a broken hinge",
    "a refund",
    "a missing invoice",
    "a new address",
    "a noisy fan",
    "a discount",
]
TICKET = re.compile(r"T(\d+)-(\d+)")
ACTIVE_USERS, TURNS_EACH = 10, 50


def thread_of(user, n):
    return f"{user}-{n // 20}-{n % 2}"


def statement(user, n):
    return f"ticket T{user}-{n} is about {TOPICS[(user + n) % len(TOPICS)]}"


def serve(pipe, database, settings):
    memory = Memory(database, settings=settings)
    chat = Chat(memory, checkpointer=CompactSaver(database))
    memory.user("warm-up").recall("anything")
    pipe.send(None)
    while task := pipe.recv():
        user, n = task
        text = f"Remember that {statement(user, n)}. Any news on T{user}-{max(n - 1, 0)}?"
        start, cpu = time.perf_counter(), time.process_time()
        state = chat.say(HumanMessage(text, id=f"{user}-{n}"), user=f"u{user}", thread=thread_of(user, n))
        seconds = (time.perf_counter() - start, time.process_time() - cpu)
        if n % 10 == 5:
            memory.user(f"u{user}").note(f"Call back about T{user}-{n}")
        prompt = "\n".join(message.text for message in chat.prompts[-1])
        saved = state["memory_saved"]["default"]
        faults = {
            "did not see the turn before": n > 0 and statement(user, n - 1) not in chat.block,
            "did not see a shared note": bool(settings) and n % 10 == 6 and f"back about T{user}-{n - 1}" not in prompt,
            "saw another user": any(int(other) != user for other, _ in TICKET.findall(prompt)),
            "failed to save": "error" in saved or any(r["action"] == "failed" for r in saved["receipts"]),
        }
        chat.prompts.clear()
        pipe.send(
            (seconds, sizes() if n % 10 == 9 else None, [fault for fault, happened in faults.items() if happened])
        )
    memory.close()


def sizes():
    """The megabytes of this worker and of its index's helper process, without mapped files."""
    return megabytes(os.getpid(), "RssAnon"), sum(megabytes(each, "RssAnon") for each in children())


def drive(database, settings, options):
    """Runs every turn. Gives for each its (wall, CPU) seconds and the surviving worker's sizes; faults; kills."""
    spawn, chance = multiprocessing.get_context("spawn"), random.Random(0)
    workers, busy, idle = {}, {}, []

    def start():
        ours, theirs = spawn.Pipe()
        workers[ours] = spawn.Process(target=serve, args=(theirs, database, settings), daemon=True)
        workers[ours].start()
        theirs.close()
        return ours

    survivor, *_ = [start() for _ in range(options.workers)]
    newcomers = ((user, 0) for user in range(options.turns // TURNS_EACH))
    waiting = deque(islice(newcomers, ACTIVE_USERS))
    samples, faults, kills = [], Counter(), 0
    while waiting or busy:
        while waiting and idle:
            pipe = idle.pop()
            busy[pipe] = waiting.popleft()
            pipe.send(busy[pipe])
        victims = [pipe for pipe in busy if pipe is not survivor]
        if victims and kills < options.kills and len(samples) > (kills + 1) * options.turns / (options.kills + 1):
            time.sleep(chance.uniform(0, samples[-1][0][0]))
            pipe = chance.choice(victims)
            workers[pipe].kill()
            workers.pop(pipe).join()
            waiting.appendleft(busy.pop(pipe))
            kills += 1
            start()
        for pipe in wait([pipe for pipe in workers if pipe not in idle]):
            if result := pipe.recv():
                user, n = busy.pop(pipe)
                samples.append((result[0], result[1] if pipe is survivor else None))
                faults.update(result[2])
                waiting += [(user, n + 1)] if n + 1 < TURNS_EACH else islice(newcomers, 1)
            idle.append(pipe)
    for pipe, process in workers.items():
        pipe.send(None)
        process.join()
    return samples, faults, kills


def audit(database, options):
    """Every turn must be in the records, the message log and its thread exactly once."""
    faults = Counter()
    with Memory(database) as memory, CompactSaver(database) as saver:
        for user in range(options.turns // TURNS_EACH):
            scope, threads = memory.user(f"u{user}"), {thread_of(user, n) for n in range(TURNS_EACH)}
            places = {
                "record": [source.quote for r in scope.records(status=None) for source in r.sources if source.quote],
                "logged message": [r.text for r in scope.records(kinds=["message"]) if r.source.role == "user"],
                "checkpointed message": [
                    message.text
                    for thread in threads
                    for message in saver.recent_messages(thread, limit=100)
                    if message.type == "human"
                ],
            }
            for place, texts in places.items():
                found = Counter(tuple(map(int, TICKET.search(text).groups())) for text in texts)
                faults[f"{place} lost"] += sum((user, n) not in found for n in range(TURNS_EACH))
                faults[f"{place} doubled"] += sum(count > 1 for count in found.values())
                faults[f"{place} of another user"] += sum(owner != user for owner, _ in found)
    return +faults


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--postgres", action="store_true", help="PostgreSQL and Redis in place of a folder")
    for name, default in {"workers": 4, "turns": 2000, "kills": 6, "rows": 4}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args(arguments)
    if options.turns < TURNS_EACH:
        parser.error(f"--turns is {options.turns}, but one user takes {TURNS_EACH}.")
    with ExitStack() as stack:
        database, settings = stack.enter_context(tempfile.TemporaryDirectory()), {}
        if options.postgres:
            database = stack.enter_context(Postgres(durable=True)).fresh_url()
            settings = {"tiers": {"redis_url": stack.enter_context(Redis()).fresh_url()}}
        start = time.perf_counter()
        samples, faults, kills = drive(database, settings, options)
        seconds = time.perf_counter() - start
        faults += audit(database, options)
    where = "PostgreSQL and Redis" if options.postgres else "a folder"
    print(f"{len(samples):,} turns on {where} in {seconds:.0f} s, {kills} workers killed.")
    print(f"Faults: {dict(faults) or 'none'}")
    head = ["Turns", "Median ms", "95th percentile ms", "Median CPU ms", "MB, own", "MB, helper"]
    print(f"\n| {' | '.join(head)} |\n|{'---|' * len(head)}")
    size = len(samples) // options.rows
    for first in range(0, options.rows * size, size):
        part = samples[first : first + size]
        wall, cpu = ([1e3 * seconds[clock] for seconds, _ in part] for clock in (0, 1))
        figures = statistics.median(wall), statistics.quantiles(wall, n=20)[-1], statistics.median(cpu)
        highest = [max((seen[n] for _, seen in part if seen), default=0) for n in (0, 1)]
        print(f"| {first + 1:,} to {first + size:,} |", *(f"{figure:.0f} |" for figure in (*figures, *highest)))
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
