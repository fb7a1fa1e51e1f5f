"""Messages that go on from the user's own last one, or take it back."""

from collections.abc import Sequence
from datetime import timedelta

from langmem_nodes._analysis.clauses import clauses
from langmem_nodes._analysis.corrections import is_correction
from langmem_nodes._analysis.grammar import grammar
from langmem_nodes._analysis.pronouns import keeps_person, opens_with_pronoun
from langmem_nodes._analysis.prose import own_sentences
from langmem_nodes._analysis.replies import agrees, is_small_talk, points_back, spell_out
from langmem_nodes._analysis.task_requests import completes_request
from langmem_nodes._core.candidates import Said

SAME_BREATH = timedelta(hours=1)
"""After a longer pause, a message does not go on from the one before."""

_SHORT = 200
_MOST_PASSED = 4


def continues_own(said: Said, previous: Said | None) -> bool:
    """Whether a message goes on from the user's last one, past any reply: "Save that", "she's five", "*Mark"."""
    if said.role != "user":
        return False
    if _leaves_out_who(said.text) or completes_request(said, previous):
        return not (previous and previous.role == "assistant" and spell_out(said.text, previous.text))
    return points_back(said) or is_correction(said.text) or takes_back(said.text)


def continued(said: Said, earlier: Sequence[Said]) -> Said | None:
    """The user's message that this one goes on from. A "she" reaches back past others that only say "she"."""
    own = [each for each in earlier if each.role == "user"][-_MOST_PASSED:]
    while len(own) > 1 and _leaves_out_who(said.text) and keeps_person(own[-1].text):
        own.pop()
    return own[-1] if own else None


def takes_back(text: str) -> bool:
    """Whether a message opens by saying that the one before was a joke, or was not about its writer."""
    rules, opening = grammar("en"), text[:_SHORT].replace("’", "'")
    return bool(rules.cue("was_joking").match(opening) or rules.cue("was_not_meant").match(opening))


def is_taken_back(quote: str, earlier: Said, said: Said) -> bool:
    """Whether a message that `takes_back` means these words of the earlier one.

    A joke is only its last words, and never an allergy: to keep one in error does far less harm than to lose one.
    """
    if earlier.speaker != said.speaker or said.at - earlier.at > SAME_BREATH:
        return False
    if grammar("en").cue("was_joking").match(said.text[:_SHORT].replace("’", "'")):
        return is_small_talk(earlier.text.rpartition(quote)[2]) and "allerg" not in quote.casefold()
    # After a question or a request, "not me" is more likely about the answer.
    return all(each.asserted for start, end in own_sentences(earlier.text) for each in clauses(earlier.text[start:end]))


def lacks_subject(text: str) -> bool:
    """Whether a short message opens with its verb, as "moved to Paris" and "lives in Hull now" do."""
    rules = grammar("en")
    if len(text) > _SHORT or not (
        rules.cue("opens_in_past").match(text) or rules.cue("lacks_third_person").match(text)
    ):
        return False
    return not agrees(text) and not is_small_talk(text) and not text.rstrip().endswith("?")


def _leaves_out_who(text: str) -> bool:
    return opens_with_pronoun(text) or lacks_subject(text)
