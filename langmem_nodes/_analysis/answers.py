"""The statement that a short English answer makes, by turning its question around.

After "What does your mum take?", "warfarin" is "My mum takes warfarin". Whether that is worth a record is judged later.
"""

import re

from langmem_nodes._analysis.grammar import grammar
from langmem_nodes._analysis.pronouns import opens_with_pronoun

_OWN_WORDS = {"you": "I", "your": "my", "yours": "mine", "yourself": "myself", "you're": "I'm", "you've": "I've"}
_THIRD_PERSON = {"have": "has", "do": "does", "go": "goes"}
_NUMBER = re.compile(r"\d+|\b(?:one|two|three|four|five|six)\b", re.IGNORECASE)
_LONGEST = 200
_PLACES = {"live": "in", "based": "in", "work": "at", "study": "at"}
_AMOUNT = re.compile(r"(?:about |around )?[$€£]?\d\S*(?: \w+){0,2}", re.IGNORECASE)
_STILL = re.compile(r"^still ", re.IGNORECASE)
_ANY = re.compile(r"\bany(?:thing| (?P<sort>.+))?$", re.IGNORECASE)
_ALLERGIES = re.compile(r"^(?:have|got|have got) any .*\ballerg", re.IGNORECASE)
_DRUGS = re.compile(r"^(?:have|got) (?=any (?:\w+ )?(?:medic(?:ation|ine)|meds|tablets|prescription))", re.IGNORECASE)


def as_statement(question: str, reply: str) -> str | None:
    """`None` unless the question asks for a fact of the user or of someone named, and the reply only fills it in."""
    rules, question = grammar("en"), _in_full(question)
    answer = rules.cue("short_answer").fullmatch(reply.replace("’", "'").strip().rstrip(".!"))
    if not answer or rules.cue("asks_for_no_fact").search(question):
        return None
    asked = rules.cue("inverted").fullmatch(question)
    if asked and asked["subject"].casefold() == "you" and opens_with_pronoun(reply):
        return None
    if asked and not asked["wh"]:
        return _confirmed(asked, answer)
    if answer["no"] or not answer["value"]:
        return None
    if asked:
        filled = _filled(asked["wh"].casefold(), asked["rest"], answer["value"])
        return filled and _said(asked, filled)
    named, value = rules.cue("asks_what_is").fullmatch(question), _thing(answer["value"])
    return _capitalised(f"{_own(named['subject'])} {named['verb']} {value}") if named and value else None


def is_about_another(question: str) -> bool:
    """Whether a bare answer to it would be taken for the user's own, and is not."""
    end = " ".join(question[-_LONGEST:].replace("’", "'").split())
    return bool(grammar("en").cue("asks_after_another").search(end))


def _in_full(question: str) -> str:
    """Without its politeness, and with the words that "Any pets?" leaves out."""
    question = grammar("en").cue("around_question").sub("", question.replace("’", "'").rstrip("?？ "))
    question = re.sub(r"(?i)^(\w+)'s\b", r"\1 is", question)
    question = re.sub(r"(?i)^(?:is there )?anything (?:that )?you (can)(?:'t|not) ", r"what \1 you not ", question)
    question = re.sub(r"(?i)^(?:is there )?anything (?:that )?you(?:'re| are) ", "what are you ", question)
    return re.sub(r"(?i)^(?:got )?(?=any )", "do you have ", question)


def _confirmed(asked: re.Match[str], answer: re.Match[str]) -> str | None:
    """For a question that yes or no would answer."""
    rest, value = _STILL.sub("", asked["rest"]), answer["value"]
    wanted = _ANY.search(rest)
    if answer["no"]:
        # A plain "no" is seldom worth keeping, but the end of something is.
        is_plain = not value or grammar("en").cue("after_no").match(value)
        has_ended = not wanted and is_plain and (answer["ended"] or rest != asked["rest"])
        return _said(asked, f"{rest} any more", negated=True) if has_ended else None
    if wanted:
        if not (thing := _thing(value or "")) or re.search(r"(?i) (?:in|among|for|with) ", wanted["sort"] or ""):
            return None
        is_state = grammar("en").cue("state_of_body").fullmatch(thing)
        if is_state or (_ALLERGIES.match(rest) and not grammar("en").cue("illness").search(thing)):
            return _said({"subject": asked["subject"], "aux": "is"}, thing if is_state else f"allergic to {thing}")
        if rest.partition(" ")[0] == thing.partition(" ")[0]:
            return _said(asked, thing)  # "she's allergic to eggs" repeats the question's words.
        sort = f" {wanted['sort']}" if _NUMBER.fullmatch(thing) and wanted["sort"] else ""
        return _said(asked, f"{_DRUGS.sub('take ', rest)[: -len(wanted[0])]}{thing}{sort}")
    if " or " in rest:
        return None
    if value and grammar("en").cue("negation").search(value):
        return None
    if value and asked["aux"].casefold() in ("do", "does") and grammar("en").cue("circumstantial").match(value):
        return _said(asked, f"{rest} {value}")
    # Most words after a "yes" take something back from it, as in "yeah right". A number only adds to it.
    if answer["yes"] and (not value or (_NUMBER.search(value) and _thing(value))):
        return _said(asked, f"{rest}, {value}" if value else rest)
    return None


def _filled(wh: str, rest: str, value: str) -> str | None:
    """The rest of the question, with the answer in the place of the question word."""
    if wh.startswith(("when", "how long", "how often", "what time")):
        is_bare = wh == "how long" and not re.match(r"(?i)for|since|all", value)
        is_time = is_bare or grammar("en").cue("circumstantial").match(value) or re.match(r"\d|\w+day", value)
        return f"{rest} {'for ' * is_bare}{value}" if is_time else None
    if not (thing := _thing(value)):
        return None
    if wh.startswith("how many "):
        return f"{rest} {thing} {wh.removeprefix('how many ')}" if _NUMBER.fullmatch(thing) else None
    if wh == "where" and not rest.endswith("from"):
        preposition = _PLACES.get(rest.rpartition(" ")[2])
        return preposition and f"{rest} {preposition} {thing}"
    if rest.partition(" ")[0] == "do":
        return f"work as {thing}" if grammar("en").cue("job").search(thing) else None
    return f"{rest} {thing}"


def _thing(value: str) -> str | None:
    """The value, if it names something and is no evasion."""
    if _AMOUNT.fullmatch(value):
        return value
    found = grammar("en").cue("answer").fullmatch(value)
    return found["value"] if found else None


def _said(asked: re.Match[str] | dict[str, str], rest: str, *, negated: bool = False) -> str:
    subject, aux = _own(asked["subject"]), asked["aux"].casefold()
    if subject == "I" and aux in ("is", "are"):
        aux = "am"
    elif aux == "does" and not negated:
        rest = re.sub(r"^((?:\w+ly |still |not )?)(\w+)", lambda verb: verb[1] + _third_person(verb[2]), rest)
    verb = f"{aux} not " if negated else "" if aux in ("do", "does") else f"{aux} "
    return _capitalised(f"{subject} {verb}{_own(rest)}")


def _third_person(verb: str) -> str:
    return _THIRD_PERSON.get(verb) or re.sub(r"(?<=[^aeiou])y$", "ie", verb) + "e" * verb.endswith(("sh", "ch")) + "s"


def _own(words: str) -> str:
    return re.sub(r"[\w']+", lambda word: _OWN_WORDS.get(word[0].casefold(), word[0]), words)


def _capitalised(text: str) -> str:
    return text[0].upper() + text[1:]
