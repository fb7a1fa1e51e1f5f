"""How often a prompt that needs no memory gets excerpts, and how large its block is.

    python -m benchmarks.recall_silence FILE

FILE is in the format of `langmem-nodes eval`; each of its users is asked every prompt. The prompts are model-written.
The first half of each list was read in setting the thresholds, and the second was not.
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
|hiya|thanks a ton|good afternoon|ok cool|see you later|Cheers mate!|that helps, thank you|lol|alright then|night night
|hello again|Perfect, thanks!|no worries|you there?|great, ta|how's it going|Good to know.|bye for now|Nice one!|got it
|much appreciated|hey, hope you're well|haha yes|Have a lovely weekend|fair enough|oh wow|thx|Sorry, got distracted
|makes sense|Good morning!|that's all for today|awesome|talk tomorrow|thank you so much for that|mhm|Yay!|what's up
|I appreciate it|no, that's everything|long time no see|sweet dreams|Well done!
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
|how far away is the moon|Who invented the telephone?|How do vaccines work?|What is inflation?|why is the sea salty
|Explain photosynthesis|What's the capital of Peru?|How many feet in a mile?|Who was Genghis Khan?|what is an atom
|Write a haiku about autumn|How do I unblock a sink?|What is the melting point of iron?|Name four planets
|What does a notary do?|When did the Berlin Wall fall?|How do submarines dive?|What is a neural network?
|Which river is the longest?|How do you say thank you in Italian?|What is a metaphor?|Who wrote Moby Dick?
|What is the population of Egypt?|How are rainbows formed?|Is a tomato a fruit?|what do koalas eat|Define entropy
|How long should rice cook?|What's the best way to learn Spanish?|Who won the 1998 World Cup?|What is bonsai?
|Tell me a joke|How does GPS work?|What is a tie-break in tennis?|Why do leaves change colour?|Where do otters live?
|What is a square root?|How do I make an omelette?|What are the symptoms of measles?|Explain the rules of poker
|What is the Silk Road?|How hot is the sun?|Which is longer, a yard or a metre?|what is stoicism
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
