"""Which turns are not to be saved, and keeping later replies from bringing their words in."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import takewhile

from langmem_nodes._core.candidates import Said
from langmem_nodes._repo import Scope, privacy
from langmem_nodes._text import echoes, off_record
from langmem_nodes._text.sentences import sentences
from langmem_nodes.records import digest

ASKED = "The user asked for the message not to be remembered."
MODE = "Saving is off for this turn."
_EARLIER = "It was said while saving was off."
_TO_THE_USER = re.compile(
    r"\b(?:you|your|yours|yourself|du|dein\w*|dich|dir|ihnen|ihre?[mnrs]?|tu|tus|tú|usted|vous|votre|vos|tes|você|seus?"
    r"|suas?|tu[oae]|tuoi|jij|jouw|uw|twoj\w*|twój|ты|теб[яе]|тво\w+|вы|ва[см]|ваш\w*)\b|你|您|あなた|당신",
    re.IGNORECASE,
)


def reasons(
    scope: Scope,
    switch: privacy.Privacy,
    thread_id: str | None,
    messages: Sequence[Said],
    off: Collection[str],
    *,
    is_late: bool,
    edited: Collection[str] = (),
) -> dict[str, str]:
    """By id, why each user message that must not be saved is so.

    `off` has those whose turns' mode forbids it. With `is_late` their turn is over, so a pause since does not count.
    `edited` has the digests of the ids of the messages that were edited in place, and so are no history sent again.
    """
    spoken = [said for said in messages if said.role == "user"]
    # What the user is saying now is new, even in words that they once kept out.
    up_to_latest = messages[: messages.index(spoken[-1]) + 1] if spoken else []
    new = {said.id for said in takewhile(lambda said: said.role == "user", reversed(up_to_latest))}
    anew = new | {said.id for said in spoken if digest(said.message_id) in edited}
    keys = {
        said.id: privacy.exact_key(said) if said.id in anew else privacy.words_key(thread_id, said) for said in spoken
    }
    by_id = {said.id: privacy.id_key(said.message_id) for said in spoken if said.id not in new}
    listed = privacy.listed(scope, [*keys.values(), *by_id.values()]) if switch.has_withheld else set()
    found = {}
    for said in spoken:
        if said.id in off:
            found[said.id] = MODE
        elif switch.is_paused and said.id in new and not is_late:
            found[said.id] = privacy.PAUSED
        elif off_record.request_in(said.text):
            found[said.id] = ASKED
        elif keys[said.id] in listed or by_id.get(said.id) in listed or switch.covers(said.at):
            found[said.id] = _EARLIER
    return found


def without_repeats(reply: Said, withheld: Sequence[Said]) -> Said:
    """A reply without its sentences that may tell what was withheld. The model still sees that in the thread.

    It can retell it in any words, so a sentence also goes if it speaks of the user at all.
    """
    private: set[str] = set()
    for said in withheld:
        private |= echoes.roots(said.text.replace(off_record.request_in(said.text) or "\n", "\n"))
    spans = []
    for start, end in sentences(reply.text) if private else ():
        sentence = reply.text[start:end]
        if _TO_THE_USER.search(sentence) or not private.isdisjoint(echoes.roots(sentence)):
            spans.append((start, end))
    return replace(reply, text=echoes.without(reply.text, spans).strip()) if spans else reply
