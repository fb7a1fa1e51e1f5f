"""How often a prompt that needs no memory gets excerpts, and how large its block is.

    python -m benchmarks.recall_silence FILE

FILE is in the format of `langmem-nodes eval`; each of its users is asked every prompt. The prompts are model-written,
and are not those that the thresholds were set on.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from langmem_nodes import Kind, Memory
from langmem_nodes._api import evaluation

SMALL_TALK = """
oh hi|thanks again for earlier|good stuff|righto|I'm off, bye|Aw, thanks!|lovely chatting|ha, good one|okie dokie
|yep yep|hi there friend|that's sorted then|many thanks|Have a good trip home|Woohoo!|sure thing|nice to hear
|sounds great to me|Thanks for your patience|until tomorrow|you're too kind|well, hello|oh dear|fantastic news!
|ok thanks, that's clear|Happy new year!|been a while!|indeed|all the best|hm, interesting|good night, thanks|gotta run
|bless you|couldn't agree more|Keep it up!|hey, you around?|that made me laugh|fine by me|cheerio|You too!|ugh
|how r things
"""
GENERAL = """
whats the speed of light|Who discovered penicillin?|How do magnets work?|What is a black hole?|why do cats purr
|Explain compound interest|What's the currency of Japan?|How many ounces in a pound?|Who was Cleopatra?|what is dna
|Write a poem about the sea|How do I tie a tie?|What is the boiling point of water?|Name three primary colours
|What does a plumber do?|When is the winter solstice?|How do planes stay in the air?|What is machine learning?
|Which ocean is the deepest?|How do you say cat in German?|What is a sonnet?|Who composed the Four Seasons?
|What is the population of Canada?|How are clouds formed?|Is Pluto a planet?|what do pandas eat|Define democracy
|How long should pasta cook?|What's the best way to learn guitar?|Who won the 2018 World Cup?|What is origami?
|Give me a fun fact|How does wifi work?|What is the offside rule?|Why do we have leap years?|Where do penguins live?
|What is a prime number?|How do I make pancakes?|What are the symptoms of flu?|Explain the rules of chess
|What is the Great Barrier Reef?|How old is the universe?|Which is bigger, a kilo or a pound?|what is karma
"""


def measure(scopes):
    for label, listed in (("Greetings and thanks", SMALL_TALK), ("General knowledge", GENERAL)):
        blocks = [scope.context(prompt.strip()) for scope in scopes for prompt in listed.split("|")]
        quoting = statistics.mean(any(quotes(item.record) for item in block.items) for block in blocks)
        tokens = statistics.mean(block.tokens for block in blocks)
        print(f"{label}: {quoting:.1%} get excerpts; {tokens:.0f} tokens on average; n={len(blocks)}")


def quotes(record):
    return record.kind is Kind.MESSAGE


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Memory(folder) as memory:
        list(evaluation.evaluate(evaluation.read(arguments.data), memory))
        measure([memory.user(user) for user in memory.users()])


if __name__ == "__main__":
    main()
