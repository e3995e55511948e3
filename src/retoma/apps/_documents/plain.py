"""Plain text, where only the shape of the lines tells paragraphs, headings and list items apart."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from retoma import decode_text
from retoma.apps._documents.cleaning import clean
from retoma.apps._documents.model import Passage, Unit

BULLET = re.compile(r"(?:[-*+•·▪◦●‣➢❖]|\d{1,2}[.)]|[a-z]\))\s+")
_RULE = re.compile(r"[-=_*~#+| ]{3,}")
_PUNCTUATED = re.compile(r"[.!?…:;,][\"'”’»)\]]*$")
_FINISHED = re.compile(r"[.!?…][\"'”’»)\]]*$")
_HEADING_WORDS = 12
_WIDEST_WRAP = 120


def read(data: bytes) -> Iterator[Passage]:
    return with_lists(_paragraphs(decode_text(data)))


def _paragraphs(text: str) -> Iterator[Passage]:
    lines: list[str] = []
    start = 0
    for number, raw in enumerate([*text.split("\n"), ""], 1):
        line = "" if _RULE.fullmatch(raw.strip()) else clean(raw)
        if lines and _breaks(lines, line):
            yield paragraph(" ".join(lines), "line", start)
            lines = []
        if line:
            start = start if lines else number
            lines.append(line)


def paragraph(text: str, unit: Unit, number: int) -> Passage:
    """An item, a heading or prose, for formats that do not say which."""
    if bullet := BULLET.match(text):
        marker = bullet[0].strip() if text[0].isalnum() else "-"
        return Passage(text[bullet.end() :], "item", unit, number, level=1, marker=marker)
    return Passage(text, "heading" if could_head(text) else "prose", unit, number)


def with_lists(passages: Iterable[Passage]) -> Iterator[Passage]:
    """Make one block of the items that follow each other, and one of the rows."""
    block, last_kind = 0, ""
    for passage in passages:
        block += passage.kind != last_kind or passage.role == "header"
        last_kind = passage.kind
        yield replace(passage, block=block) if passage.kind in ("item", "row") else passage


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
    return len(lines) == 1 and could_head(last) and len(last) + len(line.split()[0]) < 0.7 * len(line)


def could_head(text: str) -> bool:
    return len(text.split()) <= _HEADING_WORDS and not _PUNCTUATED.search(text[-8:])
