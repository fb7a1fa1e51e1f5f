"""Saving with a chat model.

    python -m benchmarks.saving                      # concurrent and backlog, with a scripted model
    python -m benchmarks.saving concurrent           # async turns that all wait on a slow model
    python -m benchmarks.saving backlog              # the queue through a model outage
    python -m benchmarks.saving quality openai:NAME  # your model beside the rules; calls it

For an OpenAI-compatible server, set OPENAI_BASE_URL.
"""

import argparse
import asyncio
import json
import logging
import tempfile
import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from langchain_core.callbacks import get_usage_metadata_callback
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore

from langmem_nodes import Memory, MemoryContext, MemoryState, auto_save, extract_candidates
from tests.support.model_script import ScriptedModel, memories, pairs

# Model-written and model-labelled. Turns; words that the active records must hold; words that they must not.
# A turn that starts with ">" is the assistant's.
CASES = [
    (["I'm allergic to shellfish"], ["shellfish"], []),
    (["I live in Porto", "I moved to Ghent"], ["ghent"], ["porto"]),
    (["I like opera", "I like rowing"], ["opera", "rowing"], []),
    (["I take 5 mg of melatonin", "I take 10 mg of melatonin"], ["5 mg", "10 mg"], []),
    (["We decided to ship on 12 June"], ["12 june"], []),
    (["Remember that my bike lock is at gate 7"], ["gate 7"], []),
    (["Я живу в Казани"], ["казан"], []),
    (["Night shifts at the hospital again, the joys of nursing"], ["nurs"], []),
    (["Any dinner ideas? Nothing with gluten, it wrecks me"], ["gluten"], []),
    (["Which broker?", "> RabbitMQ would suit that load.", "Fine, RabbitMQ it is"], ["rabbitmq"], []),
    (["What if I lived in Kyoto?"], [], ["kyoto"]),
    (["Translate 'I am a pilot' into French"], [], ["pilot"]),
    (["Guess my age", "> The user is 45."], [], ["45"]),
    (["Maybe we should close the Leeds office"], [], ["leeds"]),
]


def quality(options: argparse.Namespace) -> None:
    print("| Reader | Wanted, kept | Unwanted, kept | Cases right | Receipts | Tokens |\n|---|---|---|---|---|---|")
    for model in (None, options.model):
        kept = junk = right = 0
        actions: Counter[str] = Counter()
        settings = {"saving": {"model": {"timeout_seconds": options.timeout}, "queue": {"retry_seconds": 3600}}}
        with (
            tempfile.TemporaryDirectory() as folder,
            Memory(folder, model=model, settings=settings) as memory,
            get_usage_metadata_callback() as usage,
        ):
            for user, (turns, wanted, unwanted) in enumerate(CASES):
                for turn in turns:
                    message = ("assistant", turn[2:]) if turn.startswith(">") else ("user", turn)
                    for receipt in memory.user(user).observe(message, thread_id="1"):
                        actions[f"{receipt.action}{' by rules' * ('Rules took over' in receipt.reason)}"] += 1
                        if options.verbose:
                            print(" ", json.dumps({"turn": turn, **receipt.to_json()}, ensure_ascii=False), flush=True)
                held = " | ".join(record.text for record in memory.user(user).records()).lower()
                found, wrong = sum(word in held for word in wanted), sum(word in held for word in unwanted)
                kept, junk, right = kept + found, junk + wrong, right + (found == len(wanted) and not wrong)
        wanted_all, unwanted_all = (sum(len(case[side]) for case in CASES) for side in (1, 2))
        tokens = sum(each["total_tokens"] for each in usage.usage_metadata.values())
        receipts = ", ".join(f"{count} {action}" for action, count in actions.most_common())
        figures = f"{kept}/{wanted_all} | {junk}/{unwanted_all} | {right}/{len(CASES)} | {receipts} | {tokens}"
        print(f"| {model or 'rules'} | {figures} |", flush=True)


async def _turns(store: object, turns: int, seconds: float) -> tuple[float, int]:
    model = ScriptedModel(replies=[memories(("I like tea", "I like tea"))], delay=seconds)
    with Memory(store, model=model) as memory:
        builder = StateGraph(MemoryState, context_schema=MemoryContext)
        builder.add_sequence([extract_candidates(memory), auto_save(memory)]).add_edge(START, "extract_candidates")
        graph = builder.compile()
        await graph.ainvoke({"messages": "I like tea"}, context={"user_id": "warm-up"})
        start = time.perf_counter()
        states = await asyncio.gather(
            *(graph.ainvoke({"messages": "I like tea"}, context={"user_id": user}) for user in range(turns))
        )
        took = time.perf_counter() - start
    assert {state["memory_saved"]["default"]["receipts"][0]["action"] for state in states} == {"saved"}
    assert len(model.prompts) == turns + 1
    return took, model.most_at_once


def show_concurrent(turns: int, seconds: float) -> None:
    print(f"| {turns} turns on | Instant model | {seconds:g} s model | Calls at once |")
    print("|---|---|---|---|")
    for name in ("InMemoryStore", "a folder"):
        runs = []
        for delay in (0, seconds):
            with tempfile.TemporaryDirectory() as folder:
                runs.append(asyncio.run(_turns(folder if name == "a folder" else InMemoryStore(), turns, delay)))
        (instant, _), (slow, at_once) = runs
        print(f"| {name} | {instant:.1f} s | {slow:.1f} s | {at_once} |")


class Backlog(NamedTuple):
    queued: int
    calls_in_outage: int
    drain_seconds: float
    calls_after: int
    most_at_once: int
    left: int
    right: int
    """How many users have their new home as their only active record."""


def backlog(store: object, saves: int, users: int) -> Backlog:
    """Each user names a home, chats and moves while the model is down. Only the model can read the old home."""

    def read(prompt: str) -> object:
        if pairs(prompt):
            return {"verdicts": []}
        return memories(("I live in Oslo", "in Oslo, home sweet home")) if '"text": "It r' in prompt else memories()

    model, first = ScriptedModel(replies=[RuntimeError("down")], delay=0.001), datetime(2024, 1, 1, tzinfo=UTC)
    said = [
        "It rains in Oslo, home sweet home",
        *(f"What is {n} squared?" for n in range(saves // users - 2)),
        "I moved to Lima",
    ]
    with Memory(store, model=model, settings={"save": "background"}) as memory:
        scopes = [memory.user(user) for user in range(users)]
        for minute, text in enumerate(said):
            for scope in scopes:
                scope.observe(text, thread_id="1", at=first + timedelta(minutes=minute))
        memory.flush()
        queued = sum(scope.stats()["queue"]["depth"] for scope in scopes)
        start, refused, model.replies = time.perf_counter(), len(model.prompts), [read]
        memory.flush()
        seconds, calls = time.perf_counter() - start, len(model.prompts) - refused
        left = sum(scope.stats()["queue"][count] for scope in scopes for count in ("depth", "failed"))
        homes = [{record.text: record.status for record in scope.records(status=None)} for scope in scopes]
    right = homes.count({"I live in Oslo": "superseded", "I moved to Lima": "active"})
    return Backlog(queued, refused, seconds, calls, model.most_at_once, left, right)


def show_backlog(saves: int, users: int) -> None:
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        result = backlog(folder, saves, users)
    print("| Queued | Calls in the outage | Drained in | Calls after it | At once | Left | Users with the right home |")
    print("|---|---|---|---|---|---|---|")
    print("| {:,} | {} | {:.0f} s | {:,} | {} | {} | {} of {} |".format(*result, users))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", nargs="?", choices=["concurrent", "backlog", "quality"])
    parser.add_argument("model", nargs="?", help="provider:name, for quality")
    parser.add_argument("--turns", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=1, help="how long the slow model takes")
    parser.add_argument("--saves", type=int, default=2000)
    parser.add_argument("--users", type=int, default=100)
    parser.add_argument("--timeout", type=float, default=120, help="the time limit for your model")
    parser.add_argument("--verbose", action="store_true", help="print every receipt of quality")
    options = parser.parse_args()
    if options.part == "quality":
        if not options.model:
            parser.error("quality needs a model, such as openai:gpt-5-mini")
        quality(options)
    if options.part in (None, "concurrent"):
        show_concurrent(options.turns, options.seconds)
        print(flush=True)
    if options.part in (None, "backlog"):
        show_backlog(options.saves, options.users)


if __name__ == "__main__":
    main()
