"""Whether something said in a project is about the person, and so holds outside it.

In doubt it stays in the project: a rule that is missing elsewhere is soon said again, and one that leaks does harm.
"""

import re
from dataclasses import replace

from langmem_nodes._analysis.people import opens_with_family
from langmem_nodes._core.profile_fields import field_of
from langmem_nodes._repo import Owner, Scope
from langmem_nodes.records import Kind, Record

_HERE = re.compile(
    r"\b(?:here|(?:in|on|for|during|at|of) (?:this|that|these|the current)\b|we|our|us|"
    r"(?:this|the) (?:repo\w*|project|codebase|case|trip|client|team|app|job|one))\b",
    re.IGNORECASE,
)
_EVERYWHERE = re.compile(
    r"\b(?:everywhere|in general|globally|(?:all|every|any|each)(?: of)?(?: my| our)? (?:project|repo|trip|case)\w*)\b",
    re.IGNORECASE,
)
_HOW_TO_TALK = re.compile(
    r"\b(?:answers?|repl(?:y|ies)|respon(?:d|ses?)|speak|talk|(?:call|address) me|emojis?|tone|units)\b",
    re.IGNORECASE,
)
_OF_THE_PERSON = re.compile(
    r"\bmy (?:\w+ )?(?:birthday|time ?zone|passport|nationality|pronouns|height|phone number|e-?mail|religion)\b|"
    r"\b(?:wheelchair|hearing aid|screen reader|afraid of|scared of|left-handed|was born)\b",
    re.IGNORECASE,
)
_ONE_OF_THE_OPTIONS = re.compile(r"\b(?:like|love|prefer|hate|want)s? (?:the|this|that|these|those|option)\b", re.I)


def home_of(record: Record, scope: Scope) -> Owner:
    """Where a record is saved that was said in this scope."""
    owner = scope.owner
    if scope.settings.share_facts and record.source.role == "user":
        owner = owner.without_agent()
    if owner.project is not None and record.source.role == "user" and _is_personal(record, owner):
        return replace(owner, project=None)
    return owner


def homes(scope: Scope) -> list[Owner]:
    """Wherever `home_of` may put a user's statement."""
    owner = scope.owner.without_agent() if scope.settings.share_facts else scope.owner
    return list(dict.fromkeys((owner, replace(owner, project=None))))


def _is_personal(record: Record, owner: Owner) -> bool:
    if record.kind not in (Kind.FACT, Kind.PREFERENCE):
        return False
    words = f"{record.text} {record.source.quote or ''}"
    field = field_of(record, owner.user or "")
    if _EVERYWHERE.search(words) or field in ("allergies", "health"):
        return True
    if _HERE.search(words) or (owner.project or "").casefold() in re.findall(r"[\w-]{3,}", words.casefold()):
        return False
    subject, attribute, *_ = f"{record.slot or ''}:".split(":")
    if attribute == "instruction":
        return bool(_HOW_TO_TALK.search(words))
    if subject == "user" and attribute in ("like", "dislike"):
        return not _ONE_OF_THE_OPTIONS.search(words)
    return field is not None or opens_with_family(record.text) or bool(_OF_THE_PERSON.search(record.text))
