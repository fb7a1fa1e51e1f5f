"""A town on a flood plain, year by year: agents with memory, no chat, and a simulated clock. Needs no key.

python examples/flood.py --households 1000 --years 20
"""

import argparse
import random
import tempfile
import time
from collections import Counter
from datetime import UTC, datetime

from langchain_core.documents import Document
from langgraph.graph import START, StateGraph
from typing_extensions import TypedDict

from langmem_nodes import Memory, MemoryContext, advisory_inject, context_assemble

POLICIES = [
    Document("Flood insurance pays for flood damage to a house. The premium is 1,000 a year.", id="insurance"),
    Document("The government pays half of the cost of raising a house above the flood level.", id="subsidy"),
]
BACKGROUNDS = ["We bought the house by the river", "Our parents' cellar once filled with water", "We repaid our loan"]
HOUSEHOLD = "Given past flood damage and what the neighbours did, should we buy insurance or raise the house?"
PREMIUM, SUBSIDY = 1000, 15_000


class Year(TypedDict, total=False):
    question: str
    context: str


def build(memory):
    def read(state: Year):
        # A real study would send this prompt to a chat model.
        return {"context": "\n".join(message.text for message in memory.prompt(state, system="Decide for this year."))}

    def question(state):
        return state["question"]

    builder = StateGraph(Year, context_schema=MemoryContext)
    builder.add_sequence([advisory_inject(memory, query=question), context_assemble(memory, query=question), read])
    builder.add_edge(START, "advisory_inject")
    return builder.compile(store=memory.store)


def decide(context, luck):
    """The more floods a household recalls, the more it does."""
    fear = context.count("flood did") + 0.3 * context.count("neighbour chose to buy") + 1.3 * luck
    return "raise the house" if fear > 2.5 else "buy insurance" if fear > 1 else "do nothing"


def simulate(folder, households, years, seed, max_events=100):
    """Yields each year, whether it flooded, what each household chose, and what each agent recalled."""
    rng, year = random.Random(seed), 2010
    # A chat would rather go without memory than wait. A study must not.
    settings = {"strict": True, "recall": {"deadline_seconds": 600}, "tiers": {"max_events": max_events}}
    with Memory(folder, clock=lambda: datetime(year, 12, 31, tzinfo=UTC), settings=settings) as memory:
        graph, homes, raised = build(memory), [f"household-{n}" for n in range(households)], set()
        memory.shared().add_documents(POLICIES)
        for home in homes:
            memory.user(home).remember(rng.choice(BACKGROUNDS), kind="event", importance=0.6)
        questions = dict.fromkeys(homes, HOUSEHOLD)
        questions |= {"insurer": "How has the flood loss ratio been?", "government": "What flood subsidies were paid?"}
        for year in range(2011, 2011 + years):
            contexts = {
                agent: graph.invoke({"question": question}, context={"user_id": agent})["context"]
                for agent, question in questions.items()
            }
            chose = {home: "do nothing" if home in raised else decide(contexts[home], rng.random()) for home in homes}
            newly_raised = {home for home in homes if chose[home] == "raise the house"}
            raised |= newly_raised
            flooded, news = rng.random() < 0.35, rng.random() < 0.2
            damage = {home: rng.randrange(2000, 9000, 500) for home in homes if flooded and home not in raised}
            for number, home in enumerate(homes):
                scope = memory.user(home)
                if home in damage:
                    scope.note(f"In {year} a flood did {damage[home]:,} of damage to our house", importance=0.9)
                scope.note(f"In {year} we chose to {chose[home]}", importance=0.7)
                if (action := chose[homes[number - 1]]) != "do nothing":
                    scope.note(f"In {year} our neighbour chose to {action}", importance=0.7)
                if news:
                    scope.note(f"In {year} the government advertised its subsidy for raising houses", importance=0.7)
            insured = [home for home in homes if chose[home] == "buy insurance"]
            ratio = sum(damage.get(home, 0) for home in insured) / (PREMIUM * len(insured) or 1)
            memory.user("insurer").note(
                f"In {year} the loss ratio was {ratio:.0%}", importance=0.9 if ratio > 1 else 0.7
            )
            paid = f"In {year} we paid {SUBSIDY * len(newly_raised):,} in flood subsidies"
            memory.user("government").note(paid, importance=0.9 if flooded else 0.7)
            for agent in questions:
                memory.user(agent).consolidate()
            yield year, flooded, chose, contexts


def main(households, years, seed):
    began = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        for year, flooded, chose, contexts in simulate(folder, households, years, seed):
            acts, recalled = Counter(chose.values()), contexts["household-0"]
            outcome = f"{acts['buy insurance']} insured, {acts['raise the house']} raised the house"
            print(f"{year}: {'flood' if flooded else 'dry':5} {outcome}", flush=True)
    seconds, agents = time.perf_counter() - began, households + 2
    print(f"\nWhat the first household recalled in the last year:\n{recalled}")
    print(
        f"\n{agents:,} agents, {years} years: {seconds:,.1f} s, {1000 * seconds / agents / years:.1f} ms an agent-year"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for option, default in {"--households": 4, "--years": 6, "--seed": 1}.items():
        parser.add_argument(option, type=int, default=default)
    options = parser.parse_args()
    if min(options.households, options.years) < 1:
        parser.error("--households and --years must be 1 or more")
    main(**vars(options))
