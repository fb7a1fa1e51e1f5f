"""Short replies, which mean little without the message before them."""

import re

from langmem_nodes._analysis.answers import as_statement, is_about_another
from langmem_nodes._analysis.clauses import clauses
from langmem_nodes._analysis.grammar import Grammar, grammar
from langmem_nodes._analysis.pronouns import opens_with_pronoun
from langmem_nodes._analysis.prose import own_sentences
from langmem_nodes._core.candidates import Said
from langmem_nodes._text.language import detect
from langmem_nodes._text.secrets import redact
from langmem_nodes._text.terms import terms

_SHORT = 200
_LONGEST_ANSWER = 40
_ECHO_SHARE = 0.6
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


def _bare(text: str) -> str:
    return _NOT_WORDS.sub(" ", text.replace("’", "'").replace("ё", "е")).strip()
