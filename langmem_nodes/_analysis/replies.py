"""Short replies, which mean little without the message before them."""

import re
from collections.abc import Sequence

from langmem_nodes._analysis.answers import as_statement, is_about_another
from langmem_nodes._analysis.clauses import clauses
from langmem_nodes._analysis.completions import SAME_BREATH
from langmem_nodes._analysis.corrections import is_correction
from langmem_nodes._analysis.grammar import Grammar, grammar
from langmem_nodes._analysis.pronouns import keeps_person, opens_with_pronoun
from langmem_nodes._analysis.prose import own_sentences
from langmem_nodes._analysis.task_requests import completes_request
from langmem_nodes._core.candidates import Said
from langmem_nodes._text.language import detect
from langmem_nodes._text.secrets import redact
from langmem_nodes._text.terms import terms

_SHORT = 200
_MOST_PASSED = 4
_LONGEST_ANSWER = 40
_ECHO_SHARE = 0.6
_GIVEN = re.compile(r"(?:(?:sure|ok|okay|yes|yeah|it['’]?s|it is),? ){0,2}(?P<word>\S{1,100})", re.IGNORECASE)
_NOT_WORDS = re.compile(r"[^\w']+")


def is_small_talk(text: str) -> bool:
    """Whether the text is only greetings, thanks and the like. "Yes" and "no" are not: they may answer something."""
    if len(text) > _SHORT:
        return False
    return not grammar(detect(text)).cue("small_talk").sub("", _bare(text)).strip()


def points_back(said: Said) -> bool:
    """Whether a message only asks to save what came before it: "Can you remember that?"."""
    if said.role != "user" or len(said.text) > _SHORT:
        return False
    return bool(grammar(detect(said.text)).cue("remember_that").fullmatch(said.text.strip().rstrip(".!?。！")))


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
    if len(text) > _SHORT or not (spans := own_sentences(text)):
        return False
    first = clauses(text[slice(*spans[0])])[0]
    # The grammar takes the "got" of "got diagnosed" for a name.
    is_past = {"bare", "past"} <= first.features or first.subject.casefold() in ("got", "been")
    is_told = is_past or grammar("en").cue("lacks_third_person").match(text)
    return bool(is_told) and first.asserted and detect(text) == "en" and not agrees(text)


def _leaves_out_who(text: str) -> bool:
    return opens_with_pronoun(text) or lacks_subject(text)


def agrees(text: str) -> bool:
    """Whether the text accepts what was just proposed, with no objection or question."""
    spans = own_sentences(text[: 2 * _SHORT])
    if not spans or text[: spans[0][1]].endswith(("?", "？")):
        return False
    rules = grammar(detect(text))
    return bool(rules.cue("agrees").match(_bare(text[: spans[0][1]]))) and not rules.cue("objects").search(_bare(text))


def echoes(sentence: str, earlier: str) -> bool:
    """Whether a sentence mostly repeats an earlier message's statements."""
    words = {term for clause in clauses(sentence) if clause.kind for term in terms(clause.value)}
    told = (earlier[start:end] for start, end in own_sentences(earlier))
    known = {term for said in told if not said.endswith(("?", "？")) for term in terms(said)}
    return len(words & known) >= _ECHO_SHARE * len(words)


def spell_out(reply: str, asked: str) -> str | None:
    """The full statement that a short reply makes: "Lima", after "Where do you live?", is "I live in Lima"."""
    if len(reply) > _SHORT:
        return None
    rules = grammar(detect(asked))
    sentences = [asked[start:end] for start, end in own_sentences(asked)]
    if agrees(reply) and grammar(detect(reply)).cue("adopts").search(_bare(reply)):
        offers = [
            offer["value"].strip("*_ ")
            for sentence in sentences
            if (offer := rules.cue("proposes").search(sentence.replace("*", "").replace("’", "'")))
        ]
        is_clear = len(offers) == 1 and not rules.cue("alternatives").search(offers[0])
        return rules.agreed.format(offers[0]) if is_clear else None
    questions = [sentence for sentence in sentences if sentence.endswith(("?", "？"))]
    if len(questions) != 1 or is_small_talk(reply):
        return None
    return _answered(questions[0].replace("’", "'"), reply, rules)


def _answered(asked: str, reply: str, rules: Grammar) -> str | None:
    """By the language's list of common questions, or else by turning an English one around."""
    turned = as_statement(asked, reply) if rules.code == "en" else None
    if turned and redact(turned) != turned:
        return None
    answer = rules.cue("answer").fullmatch(reply.strip().rstrip(".!。！").replace("’", "'"))
    is_anothers = is_about_another(asked) or opens_with_pronoun(reply)
    if turned or is_anothers or not answer or len(answer["value"]) > _LONGEST_ANSWER:
        return turned
    for question, statement in rules.answers:
        if about := question.search(asked):
            return statement.format(answer["value"], **about.groupdict())
    return None


def is_secret(reply: Said, previous: Said | None) -> bool:
    """Whether a message is only the password or the code that the assistant has asked for."""
    given = _GIVEN.fullmatch(reply.text)
    if not (given and previous and (previous.role, reply.role) == ("assistant", "user")):
        return False
    word = given["word"]
    labelled = f"{previous.text[-_SHORT:].rstrip('?.: ')} is {word}"
    is_word = word.isalpha() and (not terms(word) or is_small_talk(word) or agrees(word))
    return not is_word and not redact(labelled).endswith(word)


def _bare(text: str) -> str:
    return _NOT_WORDS.sub(" ", text.replace("’", "'").replace("ё", "е")).strip()
