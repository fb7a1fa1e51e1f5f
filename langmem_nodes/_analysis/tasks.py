"""Whether a message says that a task was done or called off. Pure; English only.

It has to point to the task, say outright what became of it, and not go on to say that it failed. When unsure, the task
stays open.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from langmem_nodes._analysis.deeds import Deed, content, deed_of, named, opens_with_deed, plain
from langmem_nodes._analysis.task_requests import LIST, without_times
from langmem_nodes._analysis.task_talk import Clause, Focus, clauses_of
from langmem_nodes._text.terms import terms


def _cue(source: str) -> re.Pattern[str]:
    return re.compile(source, re.IGNORECASE)


_DONE = _cue(
    r"\b(?:(?<!so )done(?! for)|sorted|handled|taken care of|took care of|dealt with|did|out of the way)\b"
    r"|\b(?:tick|cross|check)(?:ed)?(?=.*\boff\b)|[✓✔✅]"
)
_FINISHED = _cue(r"\b(?:finished|completed?)\b")
"""To finish the milk is not to buy it, and a finished report has not been sent."""
_PARTICLE = _cue(r"(?:\b(?:is|are|went|gone)|'s) (?:all |finally |now )?(?P<particle>in|out|back|up)\b(?! (?:my|the))")
_NOT_YET = _cue(
    r"\b(?:not|never|no|yet|still|half|some of|part|forgot|tried|failed|started|supposed|meant|want|needs?"
    r"|must|should|will|going to|gonna|plan|remind|(?:have|has|had|get) (?:to|it)|by|tomorrow|later|next|be|being"
    r"|getting|get|(?:year|month|week)s? ago|last (?:year|month|time)|booked (?:up|out|solid))\b|n't\b|'ll\b"
)
_SOMEONE_ELSE = _cue(r"\b(?:he|she|they|you(?! can))\b")
_PASSIVE = _cue(r"\b(?:is|are|was|were|been)\b|'s\b")
_CIRCUMSTANCE = _cue(
    r"\b(?:at|in|on|for|from|with|via|using|and|an?(?= hour| minute)|online|earlier|over$)\b|[$€£]\d|\d+ (?:quid|bucks)"
)
_FOR_WHOM = _cue(
    r"\bfor (?!(?:an?|another|the) (?:\w+ )?(?:hour|min|day|week|month|year)|ages|(?:the |[$€£])?\d"
    r"|(?:mon|tues?|weds?|thu(?:rs?)?|fri|sat|sun)\b)(.*)"
)
_WHERE_FROM = _cue(r"\b(?:at|from|online|earlier|and|on (?:my|the) way|in town)\b")

_SETBACK = _cue(
    r"\b(?:no (?:answer|reply|response|luck|joy|one|slots?|appointments?|availability|stock)|nobody|noone|voice ?mail"
    r"|answer(?:ing)? ?(?:phone|machine)|on hold|rang out|hung up|cut off|engaged|busy|shut|closed|sold out|out of \w+"
    r"|(?:was|were|is|are|s) (?:out|away|down|full)|fully booked|declined|bounced|rejected|refused|failed|crashed"
    r"|error|wrong|gave up|(?:try|call|ring|phone)(?: \w+)? (?:again|back|later|tomorrow)|left a message"
    r"|re-?book\w*|redo"
    r"|jk|joking|kidding|(?:didn't|couldn't|wouldn't|won't|can't|not) (?:get|go|going|pick|answer|reach"
    r"|work|send)\w*)\b"
)
"""An attempt that came to nothing."""
_DOUBT = _cue(r"^(?:but|however|only|except)\b|\b(?:not|no|never|nothing|none|still|tho|though|needs?|have to)\b|n't\b")
_HARMLESS = _cue(
    r"\bno (?:problems?|worries|issues|need|more|longer)\b|\bnot (?:too |so |that )?bad\b|\bcan't wait\b"
    r"|\b(?:don't|do not|won't) (?:need|have to|remind)\b"
)
_OTHER_END = _cue(r"^\W*(?:s?he|they|it|(?:the )?(?:line|phone|number|office))(?:'?s|'?re)?\b")
_REACHED = _cue(
    r"\b(?:said|says?|told|fine|good|great|well|ok|okay|lovely|happy|helpful|sort\w+|booked|fixed|agreed|confirmed"
    r"|refund\w*|sending|coming|ready|gave|will|took)\b|'ll\b"
)
"""A call can fail in too many ways to list, so what is said of the other end has to show that it went through."""
_STILL_WANTED = _cue(r"(?<!no )(?<!n't )(?<!not )(?<!longer )\b(?:need|have to|gotta)\b")
_TURNS_TO = _cue(r"\W*(?:what|how) about\b")
"""In "forget mum, what about dad", only the subject is dropped."""
_TAKEN_BACK = _cue(r"\b(?:jk|joking|kidding|re-?book\w*|reschedul\w+|(?:wait|actually),? (?:no|don't|keep)|keep it)\b")

_CALLED_OFF = _cue(
    # It is not needed, or will not happen.
    r"\b(?:never ?mind|nvm|no (?:longer )?need(?:ed)?|no point"
    r"|(?:not|\w+n't|no longer) (?:necessary|needed|happening|going ahead|relevant|matter)|irrelevant|unnecessary"
    r"|a no[- ]go|fell through|(?:don't|do not|won't|doesn't)(?: be)? (?:need(?:ing)?|have to)"
    # The user has thought better of it.
    r"|changed my mind|decided (?:not to|against)|g[ai]ve(?:n)? up on"
    r"|(?:don't|do not|won't|not) (?:bother\w*|worry about)"
    r"|cancel(?:l?ed|l?ing)?|scrap(?:ped|ping)?|scratch|call(?:ed)? off"
    r"|(?:don't|do not|stop) remind\w*|(?:remove|delete|clear|undo)(?= the| that| it| my))\b|(?:\bis|'s) off\b(?! \w)"
    # These are other verbs too, unless they open an order.
    r"|^\W*(?:(?:please|just|ok|oh|so|nah|no|wait|hmm|actually|let'?s|(?:you|we) can|can you) )*"
    r"(?:forget(?! to)|take (?:it|that) off\W*$|drop(?!.* off)|bin|axe|nix|scrub|strike"
    r"|ignore|disregard)(?!\w)"
    r"|\b(?:take|took|get rid|knock|remove|delete|drop|kill|stop|turn|switch|lose|dismiss)\b"
    rf"(?=.*(?:\breminders?\b|\b(?:off|from) {LIST}))|(?:off|from) {LIST}"
)
_GIVEN_UP = _cue(
    r"^\W*(?:(?:i'?m|i am|i|we'?re|we are|we|so|actually|please) )*(?:not|no longer|don't|do not|won't(?: be)?)"
    r" (?:(?P<intent>going|gonna|doing|want)|(?P<verb>\w+))\b"
)
_FOR_GOOD = _cue(r"\b(?:after all|any ?more|no longer)\b")
_FOR_EVER = _cue(rf"{_FOR_GOOD.pattern}|\b(?:stop|cancel|delete|remove)\b.*\bremind|{LIST}")
_FOR_NOW = _cue(r"\b(?:today|tonight|yet|before|until|till?|right now|for now|this (?:week|morning|afternoon))\b")
_NEGATION = _cue(r"\b(?:not|never)\b|n't\b")
_MOOT = _cue(r"\b(?:sold out|closed down|is off|cancell?ed|called off|fell through)\b")
_THE_TASK_ITSELF = _cue(rf"\b(?:reminders?|task)\b|{LIST}")
_POINTS_AT_IT = _cue(r"\b(?:(?:cancel|scrap|scratch|drop|delete|worry about) (?:it|that)|don't bother|no need)\W*$")
"""Unlike "never mind" and "forget it", which may only end a complaint."""
_PAST = r"(?:this (?:morning|afternoon)|yesterday|last night|earlier|just now|already|finally)"
_DID_IT = rf"(?:(?:i|i've|just|already) )*(?:did|done|sorted) (?:it|that)(?: {_PAST})?"
_SHORT_REPLIES = (
    (("done",), True, rf"(?:(?:yes|yeah|yep|yup|yea|i did|i have|(?:all )?(?:done|sorted)|{_DID_IT}) )+(?:{_PAST} )?"),
    (("", "wanted"), True, rf"{_DID_IT} "),
    (("wanted",), False, r"(?:(?:no|nope|nah|not any ?more|no need|don't bother) )+"),
    (("", "done", "wanted"), False, r"(?:no |nah )?(?:cancel|scratch|scrap|delete|forget) that(?: reminder| one)? "),
    (("new",), False, r"(?:no )?(?:(?:never ?mind|nvm|(?:cancel|scrap|forget) it|(?:i )?changed my mind) )+"),
)
"""What the assistant has asked, whether the task is then done, and all of the reply's words, each with a space."""
_ASIDE = _cue(r"(?:actually|oh|ok|wait|sorry|please|thanks|thx|lol|hmm)")
_VAGUELY = _cue(r"\b(?:an?|for|some) (\w+)")
_LONGEST_REPLY = 60


class Closing(NamedTuple):
    task: int
    """The index of the task."""
    sentence: str
    is_done: bool
    """Otherwise it was called off."""


def closings(message: str, tasks: Sequence[str], focus: Focus | None = None) -> Iterator[Closing]:
    """The tasks that the message closes. With a `focus`, "cancel that" and "yes, done" may close one."""
    deeds = [deed_of(task) for task in tasks]
    clauses, closed = clauses_of(message), set()
    if focus and clauses and all(clause.is_meant for clause in clauses):
        is_done = _short_reply(plain(message), focus)
        if is_done is not None and not (is_done and deeds[focus.task].recurs):
            yield Closing(focus.task, message.strip(), is_done)
    for at, clause in enumerate(clauses):
        if not clause.is_meant:
            continue
        meant = named(clause.words, deeds)
        found = [(index, _outcome(clause.words, deeds[index])) for index in meant]
        for index, is_done in found if meant else _unnamed(at, clauses, deeds):
            if deeds[index].recurs and (is_done or not _FOR_EVER.search(clause.words)):
                continue
            if is_done is not None and index not in closed and _stands(index, clauses[at + 1 :], deeds, is_done):
                closed.add(index)
                yield Closing(index, clause.sentence, is_done)


def is_setback(message: str) -> bool:
    """Whether a short message says that what the one before reported came to nothing: "no answer"."""
    clauses = clauses_of(message) if len(message) <= _LONGEST_REPLY else []
    if not (clauses and clauses[0].is_meant and _SETBACK.search(clauses[0].words)):
        return False
    return len(content(_SETBACK.sub(" ", clauses[0].words))) <= 1  # "Busy day tomorrow" is other news.


def _stands(index: int, later: Sequence[Clause], deeds: Sequence[Deed], is_done: bool) -> bool:
    """Whether the rest of the message leaves it so. What it says of another task does not count."""
    for clause in later:
        if named(clause.words, deeds) not in ([], [index]):
            return True
        if not is_done and _TURNS_TO.match(clause.words):
            return False
        is_undone = _casts_doubt(clause.words, deeds[index]) if is_done else _STILL_WANTED.search(clause.words)
        if is_undone or _TAKEN_BACK.search(clause.words):
            return False
    return True


def _casts_doubt(clause: str, deed: Deed) -> bool:
    if _SETBACK.search(clause) or (deed.sort == "call" and _OTHER_END.match(clause) and not _REACHED.search(clause)):
        return True
    return not clause.endswith("?") and bool(_DOUBT.search(_HARMLESS.sub("", clause)))


def _short_reply(message: str, focus: Focus) -> bool | None:
    """As `_outcome`, for a message that does not name the task. Every word of it has to be accounted for."""
    words = "".join(f"{word} " for word in re.findall(r"[\w']+", message.lower()) if not _ASIDE.fullmatch(word))
    asked = {focus.question, "new" if focus.is_new and not focus.question else focus.question}
    fitting = (done for after, done, reply in _SHORT_REPLIES if asked & {*after} and re.fullmatch(reply, words))
    return next(fitting, None)


def _unnamed(at: int, clauses: Sequence[Clause], deeds: Sequence[Deed]) -> list[tuple[int, bool | None]]:
    """For a clause such as "forget that", the task that the clause before it names."""
    if not (at and clauses[at - 1].is_meant and (before := named(clauses[at - 1].words, deeds))):
        return []
    words, about, deed = clauses[at].words, clauses[at - 1].words, deeds[before[0]]
    is_only_named = not deed.foreign(_MOOT.sub(" ", about)) and not _NEGATION.search(about)
    outcome = _outcome(words, deed)
    is_plain = is_only_named and (outcome or _MOOT.search(about) or not deed.has_verb(about))
    is_owed = deed.has_verb(about) and _NOT_YET.search(about) and _NEGATION.search(about)
    is_reason = _POINTS_AT_IT.search(words) and deed.object <= content(about) and not is_owed
    return [(before[0], outcome)] if is_plain or is_reason or _THE_TASK_ITSELF.search(words) else []


def _outcome(clause: str, deed: Deed) -> bool | None:
    """True if the clause says that it was done, False if called off, and None if it says neither."""
    off = _CALLED_OFF.search(clause)
    # For the task "cancel the gym", a word of calling off is the deed itself.
    if off and (deed.verb not in terms(off[0]) or _THE_TASK_ITSELF.search(clause)) and not _DONE.search(clause):
        rest = _CALLED_OFF.sub(" ", clause)
        # When the plumber has cancelled, one is still needed.
        is_theirs = deed.is_to_person and off[0].lower().endswith("led") and content(clause[: off.start()])
        has_spoiled = off[0].endswith("s off") and deed.sort == "buy" and content(clause) & deed.object
        was_undone = re.match(r"(?i)\W*(?:they|s?he)\b", clause) and deed.has_verb(rest)
        is_kept = (
            was_undone or has_spoiled or _NEGATION.search(rest) or _FOR_NOW.search(rest) or _is_another(clause, deed)
        )
        return None if is_theirs or is_kept or deed.foreign(rest) else False
    if given_up := _GIVEN_UP.match(clause):
        rest = _FOR_GOOD.sub(" ", clause[given_up.end() :])
        verb = given_up["verb"] or ""
        # "Not paid the rent" and "I don't call mum" give nothing up.
        is_decision = verb.endswith("ing") or re.match(r"(?i)\W*(?:\w+ (?<!i )(?<!we ))?do(?:n't| not)", clause)
        is_final = (not verb or deed.has_verb(verb)) and ((verb and is_decision) or _FOR_GOOD.search(clause))
        return False if is_final and content(rest) and not (deed.foreign(rest) or _FOR_NOW.search(rest)) else None
    if (
        _NOT_YET.search(clause)
        or _is_another(clause, deed)
        or (_SETBACK.search(clause) and not _is_state(clause, deed))
    ):
        return None
    return True if _is_reported(clause, deed) or _is_state(clause, deed) or _is_ticked(clause, deed) else None


def _is_another(clause: str, deed: Deed) -> bool:
    """ "Got a dog" is not about the dog food, nor "a present from Nina" about one for her."""
    said = set(terms(clause))
    is_part = not deed.object <= said and any(deed.object & content(w) for w in re.findall(_VAGUELY, clause))
    givers = {term for word in re.findall(r"(?i)\bfrom (?:my |the )?(\w+)", clause) for term in terms(word)}
    is_other = re.search(r"(?i)\b(?:the|my) other (?!day)", clause) is not None
    return is_part or is_other or bool(givers & deed.things and " from " not in deed.words)


def _is_reported(clause: str, deed: Deed) -> bool:
    """Whether it has the task's verb in the past, with the speaker or the task's object as its subject."""
    said = set(terms(clause))
    if said & deed.things and not said & deed.object:
        return False
    for past in deed.past_forms(clause):
        before, after = clause[: past.start()], clause[past.end() :]
        is_vague = past[0].lower() == "got"
        if past[0].lower() == "picked" and "up" not in after.lower().split():
            continue
        if before.endswith(" and ") and opens_with_deed(before):
            before = ""
        if content(before):
            is_agent = deed.is_to_person and deed.sort != "book" and not _PASSIVE.search(before)
            if deed.foreign(before) or is_vague or is_agent or after.startswith(" back"):
                continue
        elif _SOMEONE_ELSE.search(before):
            continue
        # Where and how it was done may follow, once the whole object has been named.
        is_whole = deed.things <= said or (deed.object <= said and not re.search(r"(?i)\b(?:to|in|about)\b", after))
        cut = (_WHERE_FROM if is_vague else _CIRCUMSTANCE).split(after)[0] if is_whole else after
        if not deed.foreign(without_times(cut)) and not _is_for_another(after, deed):
            return True
    return False


def _is_for_another(words: str, deed: Deed) -> bool:
    """ "Booked the dentist for my son" is not the user's own appointment."""
    whom = _FOR_WHOM.search(without_times(words))
    return bool(whom and deed.foreign(_CIRCUMSTANCE.split(whom[1])[0]))


def _is_state(clause: str, deed: Deed) -> bool:
    """Whether the object is where the deed puts it: "the bins are out", "my expenses are in"."""
    if not (state := _PARTICLE.search(clause)) or deed.is_to_person:
        return False
    particle = state["particle"].lower()
    is_handed_in = particle == "in" and deed.verb in terms("submit file hand")
    is_sent = deed.sort == "send" and state[0].lower().startswith(("went out", "gone out"))
    has_particle = (
        particle != "in" and particle in deed.words.lower().split() and deed.sort not in ("buy", "collect", "back")
    )
    rest = without_times(_PARTICLE.sub(" ", clause))
    return (is_handed_in or is_sent or has_particle) and bool(content(rest) & deed.object) and not deed.foreign(rest)


def _is_ticked(clause: str, deed: Deed) -> bool:
    """Whether it says "done" in any words that fit every task."""
    rest = _DONE.sub(" ", clause)
    if deed.sort not in ("buy", "collect", "send", "file", "call", "book", "take", "bring", "return", "deliv", ""):
        rest = _FINISHED.sub(" ", rest)
    # "Did mum call" is a question without its mark.
    asks = re.match(r"(?i)\W*did \w", clause) and deed.has_verb(clause.split()[-1])
    return rest != clause and not (asks or _SOMEONE_ELSE.search(clause) or deed.foreign(without_times(rest)))
