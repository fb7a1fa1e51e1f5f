"""Given names and their short forms. Only a list can tell "my husband dan" from "my husband did".

The names are from the package Faker, under the MIT licence. One that is also a word, as Mark is, is listed with its
capital.
"""

import gzip
import re
from functools import cache
from pathlib import Path

FILE = Path(__file__).parent / "weights" / "given_names.txt.gz"

_LOWER_CASE_WORD = re.compile(r"(?<![\w'’@./-])[a-zß-ÿ]{3,20}(?![\w@/-]|\.\w)")
_SHORTEST_FORM, _LEAST_DROPPED = 3, 2
_SHORT_FORMS = """
abigail:abby,abbie alexander:alex,xander,sasha alexandra:alex,lexi,sasha amanda:mandy andrew:andy,drew anthony:tony
barbara:barb benjamin:ben,benny catherine:cath,cathy,kate charles:charlie,chuck charlotte:lottie christina:chris,tina
christine:chris christopher:chris cynthia:cindy daniel:dan,danny danielle:dani david:dave deborah:deb,debbie donald:don
douglas:doug edward:ed,eddie,ted eleanor:ellie elizabeth:liz,lizzie,beth frederick:fred,freddie gregory:greg
isabella:bella,izzy jacob:jake jacqueline:jackie james:jim,jimmy,jamie jeffrey:jeff jennifer:jen,jenny jessica:jess
joanna:jo joanne:jo jonathan:jon,jonny joseph:joe,joey joshua:josh katherine:kat,kate,kathy,katie kenneth:ken,kenny
kimberly:kim kevin:kev lawrence:larry margaret:maggie,meg,peggy matthew:matt melanie:mel melissa:mel
michael:mike,mick,mikey natalie:nat nathan:nate nicholas:nick oliver:ollie,olly olivia:liv pamela:pam patricia:pat,trish
patrick:pat,paddy peter:pete philip:phil rajesh:raj rebecca:becky,becca,bex richard:rich,rick
robert:rob,bob,bobby,robbie ronald:ron samantha:sam samuel:sam stephanie:steph stephen:steve steven:steve
susan:sue,susie theodore:theo,ted thomas:tom,tommy timothy:tim victoria:vicky william:will,bill,billy zachary:zach,zack
"""


def is_given_name(word: str) -> bool:
    """As it is typed: "Mark" and "dan" are names, and "mark" is not."""
    return word.casefold() in _sexes() or word in _sexes()


def with_capitals(text: str) -> str:
    """The text, at the same length, with a capital for each given name that was typed without one."""
    return _LOWER_CASE_WORD.sub(lambda word: word[0].title() if word[0] in _sexes() else word[0], text)


def may_be(name: str, sex: str) -> bool:
    """Whether the name is given to those who are `"f"` or `"m"`; `""` is either. One not listed may be anyone's."""
    return sex in (_sexes().get(name.casefold()) or _sexes().get(name) or sex)


def is_short_for(short: str, name: str) -> bool:
    """Whether it is a usual short form, or a start of the name that is no name in its own right, as Paul is."""
    short, name = short.casefold(), name.casefold().partition(" ")[0]
    is_start = name.startswith(short) and _SHORTEST_FORM <= len(short) <= len(name) - _LEAST_DROPPED
    return short in _short_forms().get(name, ()) or (is_start and not is_given_name(short.title()))


def short_forms() -> set[str]:
    return {form for forms in _short_forms().values() for form in forms if len(form) >= _SHORTEST_FORM}


@cache
def _sexes() -> dict[str, str]:
    lines = gzip.decompress(FILE.read_bytes()).decode().splitlines()
    return dict(line.split() for line in lines if not line.startswith("#"))


@cache
def _short_forms() -> dict[str, list[str]]:
    return {name: forms.split(",") for name, forms in (entry.split(":") for entry in _SHORT_FORMS.split())}
