"""Pairs of statements that differ only in whether they name something: "I took up judo", "I took up something new".

They teach the networks to go by what a statement names, since its form says little about whether it is worth keeping.
"""

import random
import re
from collections.abc import Iterator
from pathlib import Path

DATA = Path(__file__).parent / "data" / "contrasts"
DEFINITE, VAGUE = 7, 6
"""How many values of each sort are drawn for a frame."""


def lines() -> Iterator[tuple[str, str, str, str]]:
    """Each statement with its label, whom it is about, and its frame."""
    values = {name: listed.split(", ") for name, listed in (row.split(": ", 1) for row in _rows("fillers.txt"))}
    label = about = ""
    for frame in _rows("frames.txt"):
        if heading := re.fullmatch(r"\[(\w+) (\w+)\]", frame):
            label, about = heading.groups()
            continue
        # Seeded by the frame, so that adding one leaves the others' cached vectors as they are.
        chance, (name,) = random.Random(frame), re.findall(r"\{(\w+)}", frame)
        for value in chance.sample(values[name], DEFINITE):
            yield _filled(frame.format(**{name: value}), values, chance), label, about, frame
        for value in chance.sample(values[f"{name} vague"], VAGUE):
            yield _filled(frame.format(**{name: value}), values, chance), "none", "", frame


def _rows(name: str) -> list[str]:
    rows = (DATA / name).read_text(encoding="utf-8").splitlines()
    return [row for row in rows if row and not row.startswith("#")]


def _filled(text: str, values: dict[str, list[str]], chance: random.Random) -> str:
    text = re.sub(r"\$(\w+)", lambda match: chance.choice(values[match[1]]), text)
    return text[0].upper() + text[1:] + chance.choice((".", "!", ""))
