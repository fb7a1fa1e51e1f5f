"""How often a prompt that needs no memory gets excerpts, and how large its block is.

    python -m benchmarks.recall_silence FILE

FILE is in the format of `langmem-nodes eval`; each of its users is asked every prompt. The prompts are model-written.
Common ones, such as "lol", are also among the examples that recall's model was trained on, so the others are scored
apart too.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from langmem_nodes import Kind, Memory
from langmem_nodes._api import evaluation
from langmem_nodes._recall.renderer import letters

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
FIRST_PERSON = """
ok im signing off|i appreciate u|right i need to scoot|im alright thanks, u?|well i better go|thanks my dear|i luv it ta
|sorry i vanished|im away to my bed|i think that covers it|ah i understand now|ill be off then|we can stop here thanks
|i gotta jet|im doing great hbu|haha i like that one|i must say thank you|ok i'll stop bugging you|im so glad i asked
|my thanks to you|i need a word for stubborn|why do we have eyelashes|i forgot who wrote ulysses|can i freeze bananas
|i dont get how radar works|how do i mute my laptop|i wonder how tall a redwood gets
|how do we know dinosaurs had feathers
|i need 5 feet in metres|im curious why cats knead|i cant remember the capital of latvia|can i microwave an egg
|why do we get dizzy|i want to know what a fjord is|i never understood what a bond is|where can i see a geyser
|i forget, whats 9 times 12|how do i empty my recycle bin|i need the latin for wolf
|what do we call a young goat
"""
EXAMPLES = Path(__file__).parents[1] / "training" / "data" / "needs"


def measure(scopes):
    taught = {letters(line) for file in EXAMPLES.glob("*.txt") for line in file.read_text("utf-8").splitlines()}
    groups = {
        "Greetings and thanks": SMALL_TALK,
        "General knowledge": GENERAL,
        "Either, in the first person": FIRST_PERSON,
    }
    for label, listed in groups.items():
        asked = [(prompt, scope.context(prompt.strip())) for scope in scopes for prompt in listed.split("|")]
        report(label, [block for _, block in asked])
        report("  not among the examples", [block for prompt, block in asked if letters(prompt) not in taught])


def report(label, blocks):
    quoting = statistics.mean(any(item.record.kind is Kind.MESSAGE for item in block.items) for block in blocks)
    tokens = statistics.mean(block.tokens for block in blocks)
    print(f"{label}: {quoting:.1%} get excerpts; {tokens:.0f} tokens on average; n={len(blocks)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Memory(folder) as memory:
        list(evaluation.evaluate(evaluation.read(arguments.data), memory))
        measure([memory.user(user) for user in memory.users()])


if __name__ == "__main__":
    main()
