"""A message that only names someone from the one before it: "we call her Bex", "named Ladoo". Pure; English only.

The two are joined when they are read. A record that joined them would keep the first one's words once it is forgotten.
"""

import re

from langmem_nodes._analysis import people
from langmem_nodes._analysis.given_names import is_given_name, is_short_for, may_be

SEARCH_WORDS = "call named name goes"

_NAME = r"(?P<name>[^\W\d_]{2,20})(?: for short)?[.! ]*"
_NICKNAME = re.compile(
    rf"(?:(?:we|i|every(?:one|body)) (?:all |just )?calls? (?P<who>him|her)|(?:s?he )?goes by) {_NAME}", re.IGNORECASE
)
_NAMED = re.compile(
    rf"(?:(?:we |i )?(?:named|called) (?:him|her|it)|named|(?:his|her|its) name(?:['’]?s| is)) {_NAME}", re.IGNORECASE
)
_NEWCOMER = re.compile(
    r"(?:(?:i|we)(?:['’]?ve)? )?(?:just )?(?:have|got|adopted|rescued) an? (?P<relation>[\w ]{2,30})[.! ]*", re.I
)


def may_name(message: str) -> bool:
    return bool(_NICKNAME.fullmatch(message) or _NAMED.fullmatch(message))


def naming(before: str, message: str) -> people.Mention | None:
    """Who has the name that the message gives, if the speaker's message before it leaves no doubt."""
    if called := _NICKNAME.fullmatch(message):
        # Only a form of their own name is surely theirs: in "Ana gave birth", "her" is someone else.
        sex = {"him": "m", "her": "f"}.get((called["who"] or "").lower(), "")
        short = people.as_name(called["name"])
        fitting = [each for each in people.mentions(before) if is_short_for(short, each.name)]
        is_clear = len(fitting) == 1 and may_be(fitting[0].name, sex)
        return fitting[0]._replace(other_name=short, is_another=False) if is_clear else None
    named, newcomer = _NAMED.fullmatch(message), _NEWCOMER.fullmatch(before)
    if not (named and newcomer and (named["name"].istitle() or is_given_name(named["name"]))):
        return None
    name, relation = people.as_name(named["name"]), people.as_relation(newcomer["relation"].strip().lower())
    return people.Mention(name, relation) if name and relation else None
