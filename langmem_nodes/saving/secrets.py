"""Finding secrets in text, so that they are never stored, indexed or sent to an extraction model."""

import re
from functools import cache
from typing import Any

from langmem_nodes import inputs
from langmem_nodes.settings import Settings
from langmem_nodes.text.language import cues, pattern, present
from langmem_nodes.text.strings import map_strings
from langmem_nodes.text.terms import stop_words

REDACTED = "[redacted]"

_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----"
    r"(?:(?:(?!-----BEGIN ).)*?-----END [A-Z0-9 ]{1,50}-----|(?:\s++[A-Za-z0-9+/=]{16,}+)*+)",
    re.DOTALL,
)
_VENDOR_TOKEN = re.compile(
    r"""(?<![\w-])(?:
      (?:sk|pk|rk)[-_](?:live|test|proj|ant|or|svcacct|admin)[-_][\w-]{8,}
    | sk[-_](?=[\w-]{0,80}[\dA-Z])[\w-]{16,}
    | (?:gh[pousr]|github_pat|hf|npm|gsk|r8|whsec|shp(?:at|ss|ca)|dop_v1|lsv2_(?:pt|sk)|lin_api|ntn|sbp|pcsk)
      _(?=\w{0,80}[\dA-Z])\w{16,}
    | (?:glpat|xox[a-z]|xapp|xai|pplx|tvly|nvapi|GOCSPX)-(?=[\w-]{0,80}[\dA-Z])[\w-]{10,}
    | pypi-[\w-]{50,} | dapi[0-9a-f]{32} | (?:AKIA|ASIA)[A-Z0-9]{16} | AIza[\w-]{30,} | ya29\.[\w.-]{20,}[\w-]
    | SG\.[\w-]{16,}\.[\w-]{16,} | \d{8,10}:AA[\w-]{30,} | eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*
    )""",
    re.VERBOSE | re.ASCII,
)
# In each of these the group is the secret, and the rest says what it is.
_LABELLED = [
    re.compile(source, re.IGNORECASE | re.ASCII)
    for source in (
        r"://[^\s:/@]{0,100}:([^\s/]{1,200})@",
        r"://([\w-]{20,200})@",
        r"[?&](?:[a-z_-]{0,20}(?:token|secret|password|signature)|api[_-]?key|key|sig|pwd|auth)=([\w%.+/=-]{7,}[\w=])",
        r"hooks\.slack\.com/services/([\w/]{20,})",
        r"discord(?:app)?\.com/api/webhooks/([\w/-]{20,})",
        r"\bbearer ((?=[\w.+/=-]{0,80}\d)[\w.+/=-]{11,}[\w=])",
        r"\bauthorization[\"']?: ?[\"']?(?:basic|token|bearer) ([\w.+/=-]{7,}[\w=])",
        r"\bcurl [^\n]{0,200}?(?:-u|--user) [\"']?[^\s:]{1,100}:([^\s\"']{1,200})",
        r"--password[ =]([^\s\"']{1,200})",
    )
]
_CARD = re.compile(
    r"(?<![0-9A-Za-z_+/=#-])(?<!\d\.)"
    r"(?:(\d{4}([ .\xa0-]?)\d{4}\2\d{4}\2\d{4})(?:\2\d{3})?|\d{4}([ -]?)\d{6}\3\d{4,5})(?![0-9A-Za-z_])"
)
_VALUE = re.compile(
    r"""["'`“‘«「]([^\n"'`”’»」]{1,200})["'`”’»」]|([!-~]{1,500}+(?![^\W가-힣㐀-鿿])|[^\s，。；]{1,500})"""
)
_PHRASE = re.compile(r"[^\W\d_]+(?: [^\W_]+){0,11}")
_PLACEHOLDER = re.compile(
    r"\[redacted\]|[<{$%]\{?[A-Za-z_ -]+[>}%]*$|[*x•.]+$|your[_-]|[A-Za-z_.]+[(\[]|(?:self|os|request|process)\.", re.I
)
_LONGEST_ERROR = 400
_PASSPHRASE_WORDS = 4
_CARD_LABEL_REACH = 24


def clean(text: str, settings: Settings) -> str:
    """Text as it may be stored."""
    return redact(inputs.storable(text)) if settings.saving.redact else inputs.storable(text)


def clean_json(value: Any, settings: Settings) -> Any:
    return map_strings(value, lambda text: clean(text, settings))


def clean_error(error: Exception | str, settings: Settings) -> str:
    """What went wrong, fit for a receipt, a report or the log. An error may quote what it was given."""
    return clean(str(error), settings)[:_LONGEST_ERROR]


def redact(text: str) -> str:
    """The text with keys, tokens, passwords and card numbers replaced by `[redacted]`."""
    text = _VENDOR_TOKEN.sub(REDACTED, _PRIVATE_KEY.sub(REDACTED, text))
    for regex in _LABELLED:
        text = _hide(text, [match.span(1) for match in regex.finditer(text) if not _PLACEHOLDER.match(match[1])])
    text = _CARD.sub(_hide_card, text)
    for code in present(text):
        for label in ("password", "key", "pin"):
            values = (_stated_value(text, match.end(), label, code) for match in _cue(code, label).finditer(text))
            text = _hide(text, [span for span in values if span])
        text = _hide(text, [match.span("value") for match in _cue(code, "named_after").finditer(text)])
    return text


@cache
def _cue(code: str, name: str) -> re.Pattern[str]:
    return pattern(code, cues(code)["secrets"][name])


def _stated_value(text: str, at: int, label: str, code: str) -> tuple[int, int] | None:
    """Where the secret is after words such as "my password is", unless they go on to describe it instead."""
    match = _VALUE.match(text, at)
    if not match:
        return None
    quoted = match[1] is not None
    value = match[1] if quoted else match[2].rstrip(".,;:)\"'")
    start = match.start(1 if quoted else 2)
    span = (start, start + len(value))
    if not value or _PLACEHOLDER.match(value) or (not quoted and match[2].startswith(REDACTED)):
        return None
    if label == "pin":
        digits = re.match(r"\d{3,8}(?!\d)", value)
        return (start, start + digits.end()) if digits else None
    plain = value.rstrip("!?").replace("-", "").replace("'", "").isalpha() and value[1:] == value[1:].lower()
    if label == "key":
        random_looking = any(sign.isdigit() for sign in value) or (len(value) >= 20 and not plain and "_" not in value)
        return span if len(value) >= 8 and value.isascii() and random_looking else None
    if quoted or not plain:
        return None if not quoted and _cue(code, "measure").match(text, start) else span
    return _passphrase(text, start, code)


def _passphrase(text: str, start: int, code: str) -> tuple[int, int] | None:
    """Plain words are the password ("swordfish"), unless they are about it ("too short")."""
    phrase = _PHRASE.match(text, start, start + 200)
    if not phrase:
        return None
    words: list[str] = []
    for word in phrase[0].split(" "):
        if word.casefold() in stop_words():
            break
        words.append(word)
    if not words or (_cue(code, "description").fullmatch(words[0]) and len(words) < _PASSPHRASE_WORDS):
        return None
    end = start + len(" ".join(words))
    tail = re.match(r"(?:-\w+)*", text[end : end + 200])
    return start, end + (tail.end() if tail else 0)


def _hide(text: str, spans: list[tuple[int, int]]) -> str:
    pieces, done = [], 0
    for start, end in spans:
        if start >= done:
            pieces += [text[done:start], REDACTED]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


def _hide_card(match: re.Match[str]) -> str:
    before = match.string[max(0, match.start() - _CARD_LABEL_REACH) : match.start()]
    # A mistyped number fails the check, and is still nearly all of a real one.
    is_named = any(_cue(code, "card").search(before) for code in present(before))
    # Three more digits are part of a long number, or else the security code.
    return REDACTED if is_named or _is_card(match[0]) or (match[1] and match[2] and _is_card(match[1])) else match[0]


def _is_card(number: str) -> bool:
    digits = [int(sign) for sign in number if sign.isdecimal()]
    if not 2 <= digits[0] <= 6 or (len(digits) < 16 and number[:2] not in {"30", "34", "36", "37", "38"}):
        return False
    return (sum(digits[::-2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[-2::-2])) % 10 == 0
