"""Whether cost grows in line with the input, however repetitive it is, and how quickly too much is refused.

python -m benchmarks.bad_input [growth] [patterns] [refusals] [--size 1900] [--every 1]

Times are the process's CPU time, so other work on the machine changes them little.
"""

import argparse
import gc
import itertools
import signal
import tempfile
import time
from contextlib import suppress

from benchmarks import patterns

STEEP = 25
"""Ten times the input may cost this much more before it counts as steep. In line is 10; quadratic is 100."""
GIVE_UP_SECONDS = 2
SCREENED_CHARS = 500
CLAUSE_CHARS = 380
"""Just under the longest clause that the rules read."""

PROSE = {
    "en": "Last May I moved to flat {n} in Lima, and I like the market there. The bus {n} was late again! ",
    "ru": "Вчера я переехал в квартиру {n} в Казани, и я люблю этот рынок. Автобус {n} снова опоздал! ",
    "zh": "我昨天搬到了北京的{n}号公寓，我喜欢那里的市场。{n}路公交车又晚点了！",
    "ko": "저는 어제 서울 {n}호로 이사했어요. {n}번 버스가 또 늦었어요! ",
}
SUBJECTS = {"en": "I ", "ru": "Я ", "zh": "我", "ko": "저는 "}
PLAIN_ATTACKS = [("", unit) for unit in ("a", "a ", " ", "\n", "1", "1.", "!?", "I like ", "not, ", '"', "(", "花")]
_numbers = itertools.count()


def prose(code, size):
    """Its sentences differ from each other and from any earlier call's, so that no cache helps."""
    text = ""
    while len(text) < size:
        text += PROSE[code].format(n=next(_numbers))
    return text[:size]


def shapes(attack):
    """Functions of a size: one long run, and many sentences that are each as long as the rules read."""
    from langmem_nodes._text.language import detect

    subject = SUBJECTS[detect("".join(attack))]

    def run(size):
        return f"{subject}{patterns.text_of(attack, size)}{next(_numbers)}"

    def sentences(size):
        body = patterns.text_of(attack, CLAUSE_CHARS)
        starts = itertools.islice(itertools.cycle((subject, "")), max(2, size // (len(body) + 12)))
        return "\n".join(f"{start}{body}{next(_numbers)}." for start in starts)

    return run, sentences


def cpu(call, *arguments):
    start = time.process_time()
    call(*arguments)
    return time.process_time() - start


def cpu_at_most(watched, text):
    """A pattern that backtracks without end is stopped, which only the main thread can be."""

    def give_up(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, give_up)
    start = time.process_time()
    with suppress(TimeoutError):
        signal.setitimer(signal.ITIMER_REAL, GIVE_UP_SECONDS)
        watched.run(text)
        signal.setitimer(signal.ITIMER_REAL, 0)
        return time.process_time() - start
    return float("inf")


def ways_in(memory):
    """Each way that text reaches the package, as a function of the text. Every call is a new user's."""
    from langchain_core.documents import Document
    from langchain_core.messages import AIMessage, HumanMessage

    from langmem_nodes import learn_lesson, manage_memory
    from tests.support.chat import Chat

    def user():
        return memory.user(next(_numbers))

    chat, asker = Chat(memory, after=[learn_lesson(memory), manage_memory(memory)]), user()
    asker.observe(["I live in Oslo.", AIMessage("Noted.")])
    return {
        "A turn": lambda text: chat.say(text, user=next(_numbers)),
        "`observe`, a reply": lambda text: user().observe([HumanMessage("What should I do?"), AIMessage(text)]),
        "`remember`": lambda text: user().remember(text),
        "`learn`": lambda text: user().learn(situation=text, action=text, outcome=text, lesson=text),
        "`add_documents`": lambda text: user().add_documents([Document(text)]),
        "`context`": asker.context,
    }


def table(title, head, rows):
    print(f"\n### {title}\n\n| {' | '.join(head)} |\n|{'---|' * len(head)}")
    for row in rows:
        print(f"| {' | '.join(str(cell) for cell in row)} |", flush=True)


def ms(seconds):
    return f"{seconds * 1e3:,.1f}"


def growth(memory, size):
    from langchain_core.messages import HumanMessage

    def row(name, call, make, size):
        small, large = (min(cpu(call, make(n)) for _ in range(2)) for n in (size, size * 10))
        return name, f"{size:,}", ms(small), ms(large), f"{large / small:.1f}"

    def user():
        return memory.user(next(_numbers))

    def rows():
        ways = ways_in(memory)
        for name, call in ways.items():
            yield row(f"{name}: characters", call, lambda n: prose("en", n), size)
        for code in list(PROSE)[1:]:
            yield row(f"A turn: characters, {code}", ways["A turn"], lambda n, code=code: prose(code, n), size)
        yield row(
            "`observe`: messages",
            lambda messages: user().observe(messages, thread_id="1"),
            lambda n: [HumanMessage(prose("en", 90)) for _ in range(n)],
            max(size // 100, 1),
        )
        yield row(
            "`remember`: calls, each replacing the last",
            lambda texts: list(map(user().remember, texts)),
            lambda n: [f"My rent is now {next(_numbers)} euros" for _ in range(n)],
            max(size // 40, 1),
        )
        yield row(
            "`remember`: metadata keys",
            lambda metadata: user().remember("The van is blue", metadata=metadata),
            lambda n: {f"key{key}": key for key in range(n)},
            size // 4,
        )

    table("Ten times the input", ["Input", "Usual size", "ms", "ms at ten times", "Ratio"], rows())


def steep_patterns(found):
    """Each pattern that is steep by itself, with the text that costs it most, and that cost."""
    for watched in found:
        attacks = patterns.attacks(watched.compiled)
        timed = [(cpu_at_most(watched, patterns.text_of(attack, SCREENED_CHARS)), attack) for attack in attacks]
        large, attack = max(timed, default=(0, None))
        if large > 2e-4:
            small, large = (cpu_at_most(watched, patterns.text_of(attack, SCREENED_CHARS // n)) for n in (10, 1))
            if large > STEEP * small or large == float("inf"):
                yield watched, attack, large


def repetitive(memory, found, size, every):
    steep = list(steep_patterns(found[::every]))
    endless = {attack: watched.place for watched, attack, seconds in steep if seconds == float("inf")}
    counts = len(found[::every]), len(steep), len(endless)
    table("Patterns by themselves", ["Patterns", "Steep", f"Over {GIVE_UP_SECONDS} s"], [counts])
    for attack, place in endless.items():
        print(f"\nOver {GIVE_UP_SECONDS} s: {place}, on {attack}")
    attacks = [a for a in dict.fromkeys([*PLAIN_ATTACKS[::every], *(a for _, a, _ in steep)]) if a not in endless]
    makers = [(attack, make) for attack in attacks for make in shapes(attack)]

    def row(name, call):
        _, attack, make = max(((cpu(call, make(size * 3)), a, make) for a, make in makers), key=lambda each: each[0])
        small, large = (min(cpu(call, make(n)) for _ in range(2)) for n in (size, size * 10))
        usual = cpu(call, prose("en", size * 10))
        return name, f"`{attack[0] + attack[1] * 2!r}…`", ms(large), f"{large / small:.1f}", f"{large / usual:.1f}"

    head = ["Way in", "Costliest text", f"ms at {size * 10:,}", f"Against {size:,}", "Against prose"]
    table(f"The costliest of {len(makers)} repetitive texts", head, (row(*way) for way in ways_in(memory).items()))


def refusals(memory):
    from langmem_nodes import InputError

    def refused(call, *arguments, **options):
        try:
            call(*arguments, **options)
        except InputError:
            return
        raise AssertionError(f"{call.__name__} accepted it.")

    scope, limits, deep = memory.user("ada"), memory.settings.limits, {}
    for _ in range(100_000):
        deep = {"a": deep}
    huge, turn = "I like tea. " * (limits.message_chars // 12 * 10), ways_in(memory)["A turn"]
    calls = {
        f"`remember`, {len(huge):,} characters": lambda: refused(scope.remember, huge),
        "`remember`, metadata 100,000 deep": lambda: refused(scope.remember, "The van is blue", metadata=deep),
        f"`observe`, {len(huge):,} characters": lambda: scope.observe(huge),
        f"A whole turn, {len(huge):,} characters": lambda: turn(huge),
    }
    table("Past a limit", ["Input", "ms"], ((name, ms(cpu(call))) for name, call in calls.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["growth", "patterns", "refusals"])
    parser.add_argument("--size", type=int, default=1900, help="the usual length of a text")
    parser.add_argument("--every", type=int, default=1, help="try only every nth pattern")
    arguments = parser.parse_args()
    # The patterns have to be watched from the first import on.
    with tempfile.TemporaryDirectory() as folder:
        with patterns.watching() as found:
            from langmem_nodes import Memory, QdrantStore

            settings = {"recall": {"deadline_seconds": 600}, "saving": {"store_seconds": 600}}
            # Without the embedder, whose cost would hide a pattern's.
            bare = Memory(QdrantStore(f"{folder}/bare", index=False), settings=settings)
            for code, call in itertools.product(PROSE, ways_in(bare).values()):
                call(prose(code, 300))
        with bare.store, bare, Memory(f"{folder}/whole", settings=settings) as whole:
            gc.freeze()
            if "growth" in arguments.parts:
                growth(whole, arguments.size)
            if "patterns" in arguments.parts:
                repetitive(bare, list(found.values()), arguments.size, arguments.every)
            if "refusals" in arguments.parts:
                refusals(whole)


if __name__ == "__main__":
    main()
