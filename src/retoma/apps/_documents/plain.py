"""Plain text, where only the shape of the lines tells paragraphs, headings and list items apart."""

from __future__ import annotations

import re
from collections.abc import Iterator

from retoma.apps._documents.cleaning import clean, decode
from retoma.apps._documents.model import Kind, Passage

BULLET = re.compile(r"(?:[-*+•·▪◦●‣\uf0b7]|\d{1,2}[.)]|[a-z]\))\s+")
_RULE = re.compile(r"[-=_*~#+| ]{3,}")
_PUNCTUATED = re.compile(r"[.!?…:;,][\"'”’»)\]]*$")
_FINISHED = re.compile(r"[.!?…][\"'”’»)\]]*$")
_HEADING_WORDS = 12
_WIDEST_WRAP = 120


def read(data: bytes) -> Iterator[Passage]:
    lines: list[str] = []
    start = 0
    for number, raw in enumerate([*decode(data).split("\n"), ""], 1):
        line = "" if _RULE.fullmatch(raw.strip()) else clean(raw)
        if lines and _breaks(lines, line):
            text, kind = paragraph(" ".join(lines))
            yield Passage(text, kind, "line", start)
            lines = []
        if line:
            start = start if lines else number
            lines.append(line)


def paragraph(text: str) -> tuple[str, Kind]:
    """A paragraph without its bullet, and whether it is a heading, for formats that do not say."""
    if bullet := BULLET.match(text):
        return text[bullet.end() :], "prose"
    return text, "heading" if _could_head(text) else "prose"


def is_finished(text: str) -> bool:
    return _FINISHED.search(text[-8:]) is not None


def _breaks(lines: list[str], line: str) -> bool:
    """Whether `line` starts a new paragraph, rather than going on with a wrapped one."""
    last = lines[-1]
    if not line or BULLET.match(line):
        return True
    if line[0].islower():
        return False
    if is_finished(last):
        # Wrapped lines seldom end with their sentences several times running, as notes and logs do.
        return len(last) > _WIDEST_WRAP or all(map(is_finished, (*lines[-2:], line)))
    # Had the line been wrapped, the next word would not have fitted on it.
    return len(lines) == 1 and _could_head(last) and len(last) + len(line.split()[0]) < 0.7 * len(line)


def _could_head(text: str) -> bool:
    return len(text.split()) <= _HEADING_WORDS and not _PUNCTUATED.search(text[-8:])
