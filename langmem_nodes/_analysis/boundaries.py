"""Finding where a new statement begins in English that runs on: "thats cool i work at a bakery"."""

import re
from collections.abc import Iterator
from itertools import islice

from langmem_nodes._analysis import hashed_model
from langmem_nodes._analysis.grammar import grammar

MODEL = "boundaries"

_WORD = re.compile(r"[^\s,;:—–]+")
_OPENING = re.compile(r"(?:i|we|my|our|you|it|that|they|he|she|need|looking|any|please)\b", re.IGNORECASE)
_APPOSITION = re.compile(r" [A-Z][a-z]+, (?:my|our) ")
"""In "I asked Jo, my neighbour", the second half says who Jo is. The grammar cuts there if it has a verb."""
_FULL_STOP = re.compile(r"[.!?]\W*$")
# In "I opened a shop - cool, huh?" only the end asks. After ", right?" the writer wants the statement checked.
_TAG = re.compile(
    r"(?:\w+, )?(?:i|i['’]?m|i['’]?ve|we|my|been) [^?]{8,}?(?:,| [-–—]) "
    r"(?P<tag>(?![^?]*\b(?:right|correct|or|no|not|yes|i|we|remember)\b)(?:[\w'’]+,? ){0,2}[\w'’]+)\?+",
    re.IGNORECASE,
)
_LONGEST_TAGGED = 300
_BEFORE_SPEAKER = frozenset({"0 i", "0 im", "0 ive", "0 we"})
_DEFINITE = frozenset({"the", "every", "any", "only"})
_MOST_WORDS = 120
_SUBJECTS = frozenset({"i", "im", "ive", "id", "ill", "we", "my", "our", "you", "it", "its", "that", "thats", "they"})


def find_boundaries(sentence: str) -> list[int]:
    """The positions in the sentence at which a statement begins, other than the first."""
    model = hashed_model.load(MODEL)
    # Someone who writes a capital and a full stop also writes the commas, and gives each statement a subject.
    is_careful = sentence[:1].isupper() and bool(_FULL_STOP.search(sentence[-8:]) or sentence.count(", ") > 1)
    asks = bool(grammar("en").cue("question").match(sentence.replace(" u ", " you "))) and "?" not in sentence
    found: list[int] = []
    for position, is_marked, features in gaps(sentence):
        if is_careful and not (is_marked and _OPENING.match(sentence, position)):
            continue
        if is_careful and _APPOSITION.match(sentence, sentence.rfind(" ", 0, position - 1)):
            continue
        # What follows a question's comma is lost unless it is cut off: "which wine, wife only drinks white".
        is_likely = is_before_speaker(features) or (is_marked and asks and not found)
        if model.scores(features)["begins"] >= model.thresholds["speaker" if is_likely else "begins"]:
            found.append(position)
    if tag := _TAG.fullmatch(sentence[:_LONGEST_TAGGED]):
        found = sorted({*found, tag.start("tag")})
    return found


def is_before_speaker(features: list[str]) -> bool:
    return not _BEFORE_SPEAKER.isdisjoint(features)


def gaps(sentence: str) -> Iterator[tuple[int, bool, list[str]]]:
    """For each word after the first: its position, whether punctuation precedes it, and the model's features."""
    matches = [match for match in islice(_WORD.finditer(sentence), _MOST_WORDS) if match[0].strip("-")]
    words = ["^", "^", "^", *(re.sub(r"\W", "", match[0]).casefold() for match in matches), "$", "$"]
    first, has_subject = words[3], False
    for index in range(1, len(matches)):
        third_last, second_last, last, word, following, after = words[index : index + 6]
        between = sentence[matches[index - 1].end() : matches[index].start()]
        has_subject |= last in _SUBJECTS
        if not between.endswith(" "):
            continue  # The colon of "7:10", or the comma of "1,000".
        mark = between.strip()[:1]
        if not mark and grammar("en").cue("binds").fullmatch(last):
            continue  # To cut "Tom says I smoke" or "when I travel" would make the second half a statement.
        if not mark and word in _SUBJECTS and not _DEFINITE.isdisjoint((third_last, second_last)):
            continue  # "the city I live in"
        features = [
            f"mark {mark}",
            f"-3 {third_last}",
            f"-2 {second_last}",
            f"-1 {last}",
            f"0 {word}",
            f"+1 {following}",
            f"+2 {after}",
            f"-2-1 {second_last} {last}",
            f"-1,0 {last} {word}",
            f"0+1 {word} {following}",
            f"mark,0 {mark} {word}",
            f"mark,-1 {bool(mark)} {last}",
            f"mark,-2 {bool(mark)} {second_last}",
            f"ending {last[-3:]}",
            f"first {first} {has_subject}",
            f"subjects {has_subject} {word in _SUBJECTS} {bool(mark)}",
            f"place {min(index, 5)} {bool(mark)}",
            f"left {min(len(matches) - index, 4)}",
        ]
        yield matches[index].start(), bool(mark), features
