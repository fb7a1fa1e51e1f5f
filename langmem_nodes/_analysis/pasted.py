"""Finding the parts of a message that its sender did not write: pasted documents, and what the app put in.

Each function blanks what it finds with line breaks, so that positions in the text stay the same.
"""

import re

from langmem_nodes._analysis.grammar import grammar
from langmem_nodes._text.language import present

_OPENING_TAG = re.compile(r"<(?P<xml>[A-Za-z][\w:.-]{0,40})(?:\s[^<>]{0,300})?>|\[(?P<square>[A-Za-z][\w ]{0,30})\]")
_BEGIN_MARKER = re.compile(r"^[^\w\n]{0,12}(?:begin|start)\b[^\n]{0,60}\n", re.IGNORECASE | re.MULTILINE)
_END_MARKER = re.compile(r"^[^\w\n]{0,12}end\b[\w ]{0,40}[^\w\n]{0,12}$", re.IGNORECASE | re.MULTILINE)
_LINE = re.compile(r"[^\n]+")
_PARAGRAPH_BREAK = re.compile(r"\n[ \t]*\n\s*")
_RULE = re.compile(r"^[ \t]*(?:[-=_*]{3,80})[ \t]*$", re.MULTILINE)
_ITEMS = re.compile(r"\s*(?:(?:[-*•]|\[?\d{1,3}[.)\]])[ ][^\n]*\n)+")
_TIME = r"(?:\d{1,4}[-/.]\d\d?[-/.]\d{1,4},?[T ]?)?(?:\d\d?:\d\d[\d:.+Z-]{0,16}(?:[ ]?[AaPp][Mm])?(?:[ ][A-Z]{3})?)?"
_PREFIX = re.compile(
    rf"""(?P<time>[\[(][^\])\n]{{0,30}}\d[:/.-]\d[^\])\n]{{0,30}}[\])]
        |(?=\d+[-/.:]\d){_TIME}(?=[ ][-–|]|[ ][^\n:]{{1,30}}:[ ]))?
        [ ]?(?:[-–|][ ])?
        (?:(?:[\[<](?P<bracketed>[\w@. -]{{1,30}})[\]>]:?|(?P<name>@?[^\W\d][\w.'-]*(?:[ ][A-Z][\w.'-]*){{0,2}})
            (?:[ ][\[(][^\])\n]{{1,40}}[\])])?:)[ ])?""",
    re.VERBOSE,
)
_MOST_TAGS = 200
_MOST_DOCUMENTS = 20
_LONGEST_SIGNATURE_LINE = 50


def blank(text: str, start: int, end: int) -> str:
    return text[:start] + "\n" * (end - start) + text[end:]


def without_injected(text: str) -> str:
    """Without the documents and memories that an app put in under a tag or a heading."""
    rules, position = grammar("en"), 0
    for _ in range(_MOST_TAGS):
        if not (tag := _OPENING_TAG.search(text, position)):
            break
        position, name = tag.end(), tag["xml"] or tag["square"]
        closing = f"</{name}>" if tag["xml"] else f"[/{name}]"
        if (end := text.find(closing, position)) < 0:
            continue
        if rules.cue("own_tag").fullmatch(name):
            text = blank(blank(text, *tag.span()), end, end + len(closing))
        else:
            text = blank(text, tag.start(), end + len(closing))
    if (begin := _BEGIN_MARKER.search(text)) and (ends := list(_END_MARKER.finditer(text, begin.end()))):
        text = blank(text, begin.start(), ends[-1].end())
    return _without_headed(text)


def _without_headed(text: str) -> str:
    rules = grammar("en")
    if not (heading := rules.cue("injected_heading").search(text)):
        return text
    if own := rules.cue("own_heading").search(text, heading.end()):
        return blank(text, heading.start(), own.end())
    if heading["inline"]:
        return text  # "Context: I run a bakery." is how people begin a question themselves.
    body = heading.end()
    while items := _ITEMS.match(text, body):
        if not (
            following := rules.cue("injected_heading").match(text, items.end() + text.startswith("\n", items.end()))
        ):
            return _without_headed(blank(text, heading.start(), items.end()))
        body = following.end()
    # The user's words stand last, unless they came first and the last part asks for nothing.
    start, end = len(text) - len(text[body:].lstrip()), len(text.rstrip())
    breaks = [gap.end() for gap in _PARAGRAPH_BREAK.finditer(text, start, end)]
    last = breaks[-1] if breaks else text.rfind("\n", start, end) + 1
    if last and ("?" in text[last:] or (breaks and not text[: heading.start()].strip())):
        return blank(text, heading.start(), last)
    return blank(text, heading.start(), len(text))


def without_prefix(text: str) -> str:
    """Without the time or the name that an app put before the message. Where lines repeat it, the text is a log."""
    prefix = _PREFIX.match(text)
    if not prefix or not prefix[0].strip():
        return text
    rules, name = grammar("en"), prefix["name"] or prefix["bracketed"]
    if name and rules.cue("not_a_speaker").fullmatch(name):
        return text
    if name and not prefix["time"] and not rules.cue("first_person").match(text, prefix.end()):
        return text
    for line in _LINE.finditer(text, prefix.end()):
        other = _PREFIX.match(line[0]) if text[line.start() - 1] == "\n" else None
        if other and (other["time"] or other["name"] or other["bracketed"]):
            return text
    return blank(text, 0, prefix.end())


def without_documents(text: str) -> str:
    """Without letters, CVs and other text that is handed over to be read or worked on."""
    for code in present(text):
        if about_the_above := grammar(code).cue("hands_over_above").search(text):
            text = blank(text, 0, about_the_above.end())
    for _ in range(_MOST_DOCUMENTS):
        if not (found := _first_document(text)):
            return text
        start, body = found
        text = blank(text, start, document_end(text, body))
    return ""


def _first_document(text: str) -> tuple[int, int] | None:
    """Where the first document or its introduction begins, and where its own words do."""
    rules = grammar("en")
    found = [cue.span() for code in present(text) if (cue := grammar(code).cue("hands_over").search(text))]
    if "\n" not in text.strip():
        return min(found, default=None)
    if introduction := rules.cue("introduces").search(text):
        found.append((introduction.end(), introduction.end()))
    if salutation := rules.cue("salutation").search(text):
        # A message may itself be a letter to the assistant. A pasted one has other words before or after it.
        end = _letter_end(text, salutation.end())
        if end and (text[: salutation.start()].strip() or text[end:].strip()):
            found.append((salutation.start(), salutation.end()))
    headings = list(rules.cue("cv_heading").finditer(text))
    if len(headings) > 1:
        first_line = _LINE.search(text)
        is_own = first_line and first_line.end() < headings[0].start() and first_line[0].rstrip()[-1:] in ".?!:"
        found.append((first_line.end() if first_line and is_own else 0, headings[-1].end()))
    return min(found, default=None)


def document_end(text: str, body: int) -> int:
    """After its signature or its closing rule; or where its sender turns to the assistant again; or with the text."""
    body = len(text) - len(text[body:].lstrip())
    if (opening := _RULE.match(text, body)) and (closing := _RULE.search(text, opening.end())):
        return closing.end()
    if end := _letter_end(text, body):
        return end
    for gap in _PARAGRAPH_BREAK.finditer(text, body):
        line = _LINE.match(text, gap.end())
        if line and grammar("en").cue("resumes").search(line[0]):
            return gap.end()
    return len(text)


def _letter_end(text: str, body: int) -> int | None:
    rules = grammar("en")
    if not (farewell := rules.cue("farewell").search(text, body)):
        return None
    end = farewell.end()
    for line in _LINE.finditer(text, end):
        is_signature = len(line[0]) <= _LONGEST_SIGNATURE_LINE and "?" not in line[0] and line.start() == end + 1
        if not (
            rules.cue("postscript").match(line[0]) or (is_signature and not rules.cue("first_person").search(line[0]))
        ):
            break
        end = line.end()
    return end
