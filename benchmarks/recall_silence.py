"""How often a prompt that needs no memory gets excerpts, and how large its block is.

    python -m benchmarks.recall_silence FILE [--second-half]

FILE is in the format of `langmem-nodes eval`; each of its users is asked every prompt. The prompts are model-written.
The thresholds were set on the first half of each list, so report the second.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from langmem_nodes import Kind, Memory
from langmem_nodes._api import evaluation

SMALL_TALK = """
hi|hey there!|Good morning|thanks!|Thank you so much|ok|lol|how are you?|hello again|cool, thanks|bye for now|nice one
|Have a good night|that's great|what's up|haha love it|you're the best|much appreciated|👍|alright then|Hey, long time!
|morning :)|heyyy|thx a lot|Cheers mate|gotcha|how's your day going?|Talk soon!|wow amazing|perfect, ty|Good evening!
|yo|That was really kind of you|see you tomorrow|no that's all|Happy Friday!|awesome stuff|thank u sm|Hiya, how r u
|I appreciate it|great job|night night
|oh hi|thanks again for earlier|good stuff|righto|I'm off, bye|Aw, thanks!|lovely chatting|ha, good one|okie dokie
|yep yep|hi there friend|that's sorted then|many thanks|Have a good trip home|Woohoo!|sure thing|nice to hear
|sounds great to me|Thanks for your patience|until tomorrow|you're too kind|well, hello|oh dear|fantastic news!
|ok thanks, that's clear|Happy new year!|been a while!|indeed|all the best|hm, interesting|good night, thanks|gotta run
|bless you|couldn't agree more|Keep it up!|hey, you around?|that made me laugh|fine by me|cheerio|You too!|ugh
|how r things
"""
GENERAL = """
What is the capital of Australia?|How do I boil an egg?|Who wrote Pride and Prejudice?|Explain photosynthesis simply
|What's 17 times 23?|Translate "library" into Spanish|Why is the sky blue?|How far away is the moon?
|Write a haiku about autumn|What are the rules of basketball?|When did the Second World War end?
|How do vaccines work?|What is the difference between a violin and a viola?|Convert 5 miles to kilometres
|Tell me a joke|What causes earthquakes?|how many bones are in the human body|Who painted the Mona Lisa?
|What is inflation?|Give me a synonym for happy|What is the largest breed of dog?|Summarize the plot of Hamlet
|How do I reverse a list in Python?|Which planet is the hottest?|what year did the titanic sink|Define entropy
|How does a bill become law?|What is the longest river in Africa?|Is a tomato a fruit?|How long do turtles live?
|Who invented the telephone?|What language is spoken in Brazil?|Write a limerick about a cat|How is cheese made?
|What's the square root of 144?|Explain how a rainbow forms|What are the benefits of yoga?|Where is Machu Picchu?
|How many players are on a football team?|What does HTTP stand for?|Why do leaves change colour?
|How do I get a red wine stain out of a shirt?|What is the history of jazz?|tallest building in the world?
|whats the speed of light|Who discovered penicillin?|How do magnets work?|What is a black hole?|why do cats purr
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


def prompts(listed, second_half):
    found = [prompt.strip() for prompt in listed.split("|")]
    return found[len(found) // 2 :] if second_half else found[: len(found) // 2]


def measure(scopes, second_half):
    for label, listed in (("Greetings and thanks", SMALL_TALK), ("General knowledge", GENERAL)):
        blocks = [scope.context(prompt) for scope in scopes for prompt in prompts(listed, second_half)]
        quoting = statistics.mean(any(quotes(item.record) for item in block.items) for block in blocks)
        tokens = statistics.mean(block.tokens for block in blocks)
        print(f"{label}: {quoting:.1%} get excerpts; {tokens:.0f} tokens on average; n={len(blocks)}")


def quotes(record):
    return record.kind is Kind.MESSAGE


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--second-half", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Memory(folder) as memory:
        list(evaluation.evaluate(evaluation.read(arguments.data), memory))
        measure([memory.user(user) for user in memory.users()], arguments.second_half)


if __name__ == "__main__":
    main()
