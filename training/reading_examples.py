"""The comparator's examples, made from the model-labelled clauses in data/comparator/.

A heading `## home new` gives the attribute and the effect of the lines below it. In a line, `[...]` is the value,
`<...>` the value that was given up, `{...}` the person if it is not the speaker, and `(...)` the name of the property.
`a|b` is either word, with `_` for a space, and `$city` is any value from fillers.txt.

Each line is drawn several times, or as often as a number at the end of its heading says. It is
roughened the way people type.
"""

import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from langmem_nodes._analysis.attributes import ROLES, WORD

DATA = Path(__file__).parent / "data" / "comparator"
CLAUSE_FILES = ("life", "tastes", "chat", "changes", "typed_health", "typed_life", "typed_places")

_BRACKETS = {"[": "value", "<": "dropped", "{": "subject", "(": "key"}
_SPAN = re.compile(r"\[[^]]+]|<\S[^>]*>|\{[^}]+}|\([^)]+\)")
_CHOICE = re.compile(r"[\w'$-]+(?:\|[\w'$-]+)+")
_OPENERS = (
    "so|well|btw|oh|and|ok so|yeah|fyi|hey|ugh|but|oh and|honestly|lol|you know|um|sadly|anyway|cool|just so you know"
)
_CLOSERS = "lol|btw|haha|tbh|though|by the way|unfortunately|you know|fyi|thankfully|believe it or not|as you know"
_ADVERBS = {"just", "really", "also", "still", "now", "finally", "recently", "always", "usually", "never", "actually"}
_ADVERBS |= {"no", "longer", "currently", "only", "absolutely", "generally", "legally", "once", "accidentally"}
_UNCHANGED = re.compile(
    r"\w+ed|was|got|left|went|took|quit|lost|had|sold|gave|bought|came|cut|broke|became|grew|found|fell|threw|wrote|paid"
    r"|began|swore|hung|hit|let|beat|outgrew|ran|ate|forgot|lent|put|made|met|saw|flew|drove|spent|meant"
    r"|can|can't|could|might|should|must|didn't|wasn't|won't"
)
_THIRD_PERSON = {"am": "is", "have": "has", "haven't": "hasn't", "don't": "doesn't", "do": "does", "go": "goes"}


@dataclass(frozen=True)
class Example:
    words: tuple[str, ...]
    roles: tuple[int, ...]
    attribute: str
    effect: str
    line: int
    """Which line it was drawn from. Examples of one line are held out together."""


def examples() -> list[Example]:
    fillers = {}
    for row in _rows("fillers.txt"):
        name, _, values = row.partition(": ")
        fillers[name] = values.split(", ")
    found = []
    for number, (attribute, effect, draws, line) in enumerate(_lines()):
        # Seeded by the line, so that adding one leaves the others' examples, and their cached vectors, as they are.
        chance = random.Random(line)
        drawn = [line] * (draws or min(8, max(5, 3 + 2 * line.count("$") + line.count("|"))))
        if effect != "none" and "{" not in line and re.match(r"I(?:'m|'ve)? ", line):
            drawn.append("")
        for text in drawn:
            chosen = _chosen(text or line, chance)
            filled = _filled(chosen if text else _about_another(chosen, chance), fillers, chance)
            found.append(Example(*_parsed(_roughened(filled, chance)), attribute, effect, number))
    return found


def _rows(name: str) -> list[str]:
    rows = (DATA / name).read_text(encoding="utf-8").splitlines()
    return [row for row in rows if row and not row.startswith("# ")]


def _lines() -> Iterator[tuple[str, str, int, str]]:
    attribute, effect, draws = "", "", 0
    for name in CLAUSE_FILES:
        for row in _rows(f"{name}.txt"):
            if row.startswith("## "):
                _, attribute, effect, *number = row.split()
                draws = int(number[0]) if number else 0
            else:
                yield attribute, effect, draws, row


def _chosen(line: str, chance: random.Random) -> str:
    return _CHOICE.sub(lambda match: chance.choice(match[0].split("|")).replace("_", " "), line)


def _filled(line: str, fillers: dict[str, list[str]], chance: random.Random) -> str:
    while re.search(r"\$[a-z]", line):
        line = re.sub(r"\$([a-z]+)", lambda match: chance.choice(fillers[match[1]]), line)
    return re.sub(r" (s|th)\b", r"\1", line)


def _about_another(line: str, chance: random.Random) -> str:
    """The same clause in the third person: "I don't like my job" becomes "{my sister} doesn't like her job"."""
    words = line.replace("I'm", "I am").replace("I've", "I have").split()[1:]
    verb = next(n for n, word in enumerate(words) if word not in _ADVERBS)
    if not _UNCHANGED.fullmatch(words[verb].strip("[]()")):
        words[verb] = _THIRD_PERSON.get(words[verb]) or re.sub(r"(?<=\w)(?=[])]?$)", "s", words[verb], count=1)
    return "{$person} " + re.sub(r"\bmy\b", chance.choice(["her", "his"]), " ".join(words))


def _roughened(text: str, chance: random.Random) -> str:
    if chance.random() < 0.12:
        text = re.sub(r"^I (?=(?:just |finally )?(?:\w+ed|got|left|quit|sold|gave|went|had|lost)\b)", "", text)
    if chance.random() < 0.15:
        text = text.replace("I'm", "I am").replace("don't", "do not").replace("I've", "I have")
    if chance.random() < 0.15:
        text = f"{chance.choice(_OPENERS.split('|'))}{chance.choice([' ', ' ', ', '])}{text}"
    if chance.random() < 0.1:
        text = f"{text} {chance.choice(_CLOSERS.split('|'))}"
    if chance.random() < 0.4:
        text = text.lower()
        text = re.sub(r"(?<=\w)'(?=[a-z])", "", text) if chance.random() < 0.5 else text
    else:
        text = re.sub(r"[a-zA-Z]", lambda match: match[0].upper(), text, count=1)
    if chance.random() < 0.06 and (long := re.findall(r"[a-z]{6,}", text)):
        word = chance.choice(long)
        at = chance.randrange(2, len(word) - 1)
        text = text.replace(word, word[:at] + word[at + 1 :], 1)
    is_request = re.match(r"(?:can|could|would) you", text, re.IGNORECASE)
    return text + chance.choice(["", "?"] if is_request else ["", "", "", ".", ".", ".", "!"])


def _parsed(marked: str) -> tuple[tuple[str, ...], tuple[int, ...]]:
    text, roles, at = "", [], 0
    for span in _SPAN.finditer(marked):
        before, inside = marked[at : span.start()], span[0][1:-1]
        text += before + inside
        roles += [0] * len(before) + [ROLES.index(_BRACKETS[span[0][0]])] * len(inside)
        at = span.end()
    text += marked[at:]
    roles += [0] * len(marked[at:])
    words = list(WORD.finditer(text))
    return tuple(word[0] for word in words), tuple(roles[word.start()] for word in words)
