"""Saving with a chat model.

    python benchmarks/saving.py concurrent [--turns 200] [--seconds 1]  # async turns that all wait on a slow model
    python benchmarks/saving.py backlog [--saves 1000] [--users 20]     # the queue through a model outage
    python benchmarks/saving.py quality openai:NAME                     # your model beside the rules; calls it

For an OpenAI-compatible server, set OPENAI_BASE_URL.
"""

import argparse
import asyncio
import json
import logging
import os
import sys
import tempfile
import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

from langchain_core.callbacks import get_usage_metadata_callback
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore

from langmem_nodes import Memory, MemoryContext, MemoryState, auto_save, extract_candidates

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.support.model_script import ScriptedModel, memories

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


async def _turns(store: object, turns: int, seconds: float) -> float:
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
    return took


def concurrent(options: argparse.Namespace) -> None:
    pool = min(32, (os.cpu_count() or 1) + 4)
    print(f"| Store | Instant model | {options.seconds:g} s model | Waves of {pool} threads would add |")
    print("|---|---|---|---|")
    for name in ("InMemoryStore", "folder"):
        times = []
        for seconds in (0, options.seconds):
            with tempfile.TemporaryDirectory() as folder:
                times.append(
                    asyncio.run(_turns(folder if name == "folder" else InMemoryStore(), options.turns, seconds))
                )
        waves = -(-options.turns // pool) * options.seconds
        print(f"| {name} | {times[0]:.1f} s | {times[1]:.1f} s | {waves:.0f} s |", flush=True)


def backlog(options: argparse.Namespace) -> None:
    def read(prompt: str) -> object:
        return memories(("The user lives in Oslo", "I live in Oslo")) if "I live in Oslo" in prompt else memories()

    logging.disable(logging.WARNING)
    model, first = ScriptedModel(replies=[RuntimeError("down")]), datetime(2024, 1, 1, tzinfo=UTC)
    each = options.saves // options.users
    said = ["I live in Oslo", *(f"What is {number} squared?" for number in range(each - 2)), "I moved to Lima"]
    with (
        tempfile.TemporaryDirectory() as folder,
        Memory(folder, model=model, settings={"save": "background"}) as memory,
    ):
        scopes, start = [memory.user(user) for user in range(options.users)], time.perf_counter()
        for minute, text in enumerate(said):
            for scope in scopes:
                scope.observe(text, thread_id="1", at=first + timedelta(minutes=minute))
        memory.flush()
        outage, refused, model.replies = time.perf_counter() - start, len(model.prompts), [read]
        memory.flush()
        drain = time.perf_counter() - start - outage
        left = sum(scope.stats()["queue"][count] for scope in scopes for count in ("depth", "failed"))
        right = sum([record.text for record in scope.records()] == ["I moved to Lima"] for scope in scopes)
    print("| Saves | Outage | Calls in it | Drained in | Calls after it | Left | Users with only the new home |")
    print("|---|---|---|---|---|---|---|")
    calls = len(model.prompts) - refused
    figures = f"{outage:.0f} s | {refused} | {drain:.0f} s | {calls} | {left} | {right}/{options.users}"
    print(f"| {len(said) * options.users} | {figures} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    parsers = {run: commands.add_parser(run.__name__) for run in (concurrent, backlog, quality)}
    for run, command in parsers.items():
        command.set_defaults(run=run)
    parsers[concurrent].add_argument("--turns", type=int, default=200)
    parsers[concurrent].add_argument("--seconds", type=float, default=1)
    parsers[backlog].add_argument("--saves", type=int, default=1000)
    parsers[backlog].add_argument("--users", type=int, default=20)
    parsers[quality].add_argument("model", help="provider:name")
    parsers[quality].add_argument("--timeout", type=float, default=120)
    parsers[quality].add_argument("--verbose", action="store_true", help="print every receipt")
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
