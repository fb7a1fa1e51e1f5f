"""Whole messages in which what is worth a record is marked. `README.md` describes the format."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from langmem_nodes._analysis.clauses import Clause
from langmem_nodes._analysis.prose import own_sentences
from langmem_nodes._analysis.reader import Reader, wording_of
from langmem_nodes._text.terms import terms

DATA = Path(__file__).parent / "data" / "messages"
UNSURE = "?"

_MARK = re.compile(r"\{(?P<code>[a-z?])(?P<about>[ox]?)\|(?P<words>[^{}]+)}")
_LABELS = {"f": "fact", "p": "preference", "h": "health", "e": "event", "d": "decision", "t": "task"}
_LABELS |= {"i": "insight", "m": "thought", "?": UNSURE}
_ABOUTS = {"": "user", "o": "other", "x": "thing"}


class Mark(NamedTuple):
    start: int
    end: int
    label: str
    about: str


class Message(NamedTuple):
    text: str
    marks: list[Mark]
    answers_advice: bool
    file: str


class Judged(NamedTuple):
    """A clause that the extractor would ask its models about."""

    text: str
    clause: Clause
    setting: list[str]
    mark: Mark | None


def messages() -> Iterator[Message]:
    for file in sorted(DATA.glob("*.txt")):
        for line in file.read_text(encoding="utf-8").splitlines():
            if line and not line.startswith("#"):
                yield _parsed(line, file.stem)


def judged(message: Message) -> Iterator[Judged]:
    """The clauses whose label is plain: those outside every mark, and of each mark the one that says most."""
    spans = own_sentences(message.text)
    reader = Reader(None, " ".join(message.text[a:b] for a, b in spans), answers_advice=message.answers_advice)
    marked: dict[Mark, list[Judged]] = {}
    for start, end in spans:
        sentence = message.text[start:end]
        for clause in (reading.clause for reading in reader.read(sentence)):
            text = wording_of(sentence, clause)
            if not reader.is_judged(text, clause):
                continue
            first, last = start + clause.start, start + clause.end
            mark = next((each for each in message.marks if first < each.end and each.start < last), None)
            found = Judged(text, clause, reader.setting.features(text, clause), mark)
            if not mark:
                yield found
            elif mark.label != UNSURE and 2 * (min(last, mark.end) - max(first, mark.start)) >= min(len(text), 40):
                marked.setdefault(mark, []).append(found)
    for found in marked.values():
        yield max(found, key=lambda each: (each.clause.kind is not None, len(terms(each.text))))


def _parsed(line: str, file: str) -> Message:
    marked, text, marks, at = line.removeprefix("> "), "", [], 0
    for found in _MARK.finditer(marked):
        text += marked[at : found.start()]
        marks.append(Mark(len(text), len(text) + len(found["words"]), _LABELS[found["code"]], _ABOUTS[found["about"]]))
        text, at = text + found["words"], found.end()
    return Message(text + marked[at:], marks, marked != line, file)
