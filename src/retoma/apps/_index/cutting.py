"""Cutting a document into excerpts that are long enough to stand alone and short enough to cite.

First the passages are tied into units that belong together: a heading with what follows it, a paragraph
with the list, table, formula or code that follows it. Short units of one section then share an excerpt, and
a long unit is split between its items or rows. Each excerpt remembers what it was cut away from.
"""

from __future__ import annotations

import hashlib
import textwrap
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import pairwise

from retoma.apps._documents import Document, Passage
from retoma.apps._documents.language import Language, detect_language, sentences
from retoma.apps._index.model import Excerpt

_SHORT, _JOINED, _FULL, _LONGEST = 150, 700, 1000, 2000  # characters
_TELLS_ITS_LANGUAGE = 300
_LONGEST_OPENING = 50  # passages

_Run = list[Passage]


def excerpts(document: Document, path: str) -> Iterator[Excerpt]:
    usual = detect_language(_prose(document.passages))
    pieces = (piece for passage in document.passages for piece in _pieces(passage))
    above: _Run = []
    for group in _packed(_runs(pieces, _belongs)):
        parts = list(_runs(group, _fits))
        done: _Run = []
        for part in parts:
            context = [*_still_open(above, part[0]), *_opening(done, part[0])]
            yield _excerpt(path, part, context, usual, is_cut=part is not parts[-1])
            done += part
            for heading in (passage for passage in part if passage.kind == "heading"):
                above = [*_still_open(above, heading), heading]


def is_block(passage: Passage) -> bool:
    """Whether it is set off from the running text, or is inside something that is."""
    return passage.kind not in ("heading", "prose") or (passage.kind == "prose" and passage.block != 0)


def _excerpt(path: str, passages: _Run, context: _Run, usual: Language, *, is_cut: bool) -> Excerpt:
    identity = repr([path, *((passage.number, passage.text) for passage in passages)])
    ref = hashlib.blake2b(identity.encode(), digest_size=8).hexdigest()
    prose = _prose(passages)
    language = detect_language(prose) if len(prose) > _TELLS_ITS_LANGUAGE else usual
    return Excerpt(ref, path, language, tuple(passages), tuple(context), is_cut)


def _prose(passages: Iterable[Passage]) -> str:
    return " ".join(passage.text for passage in passages if passage.kind != "code")


def _still_open(headings: _Run, passage: Passage) -> _Run:
    """A heading closes the sections of its own level, and those inside them."""
    return [above for above in headings if passage.kind != "heading" or above.level < passage.level]


def _opening(done: _Run, first: Passage) -> _Run:
    """The lead-in and the header of the block that `first` continues. Both are at the start of the unit."""
    start = done[:_LONGEST_OPENING]
    lead_in = [p for p in start if p.kind == "prose" and not is_block(p)][-1:]
    header = [p for p in start if p.role == "header" and p.block == first.block]
    return [*(replace(p, text=sentences(p.text)[-1]) for p in lead_in), *header[:1]]


def _pieces(passage: Passage) -> Iterator[Passage]:
    if len(passage.text) <= _LONGEST:
        yield passage
        return
    is_code = passage.kind == "code"
    parts = passage.text.split("\n") if is_code else sentences(passage.text)
    size = len(passage.text) / (len(passage.text) // _LONGEST + 1)  # even pieces, with no stub at the end
    held: list[str] = []
    length = 0
    for part in parts:
        for text in textwrap.wrap(part, _LONGEST // 4) if len(part) > _LONGEST // 2 else [part]:
            held.append(text)
            length += len(text) + 1
            if length >= size:
                yield replace(passage, text=("\n" if is_code else " ").join(held))
                held, length = [], 0
    if held:
        yield replace(passage, text=("\n" if is_code else " ").join(held))


def _runs(passages: Iterable[Passage], joins: Callable[[_Run, Passage], bool]) -> Iterator[_Run]:
    run: _Run = []
    for passage in passages:
        if run and not joins(run, passage):
            yield run
            run = []
        run.append(passage)
    if run:
        yield run


def _belongs(unit: _Run, passage: Passage) -> bool:
    last = unit[-1]
    if last.kind == "heading":
        return True
    if passage.kind == "heading":
        return False
    if passage.role == "term" and last.role != "term":  # it stands alone, unless its list has a lead-in
        lead_in = next(
            (a for a, b in pairwise([*unit[:_LONGEST_OPENING], passage]) if b.role == "term"), last
        )
        return unit[0].role != "term" and lead_in.text.endswith(":")
    if passage.block and last.block and passage.block != last.block:
        return False
    return is_block(passage) or last.role == "term" or last.text.endswith(":")


def _packed(units: Iterable[_Run]) -> Iterator[_Run]:
    """Paragraphs under one heading are about one thing. With no heading, only short lines go together."""
    group: _Run = []
    in_section = False
    for unit in units:
        first = unit[0]
        if group:
            is_near = in_section or max(len(group[-1].text), len(first.text)) < _SHORT
            is_new = first.kind == "heading" or _turns_page(group[-1], first)
            if is_new or not is_near or _length(group) + _length(unit) > _JOINED:
                yield group
                group = []
        in_section = in_section or first.kind == "heading"
        group += unit
    if group:
        yield group


def _fits(part: _Run, passage: Passage) -> bool:
    """What introduces something is never parted from it, unless it is too long to be only that."""
    last, length = part[-1], _length(part)
    if last.kind == "heading" or (not is_block(last) and is_block(passage)):
        return length < _FULL
    return length + len(passage.text) <= _FULL and not _turns_page(last, passage)


def _turns_page(last: Passage, passage: Passage) -> bool:
    return passage.unit == "page" and passage.number != last.number


def _length(passages: _Run) -> int:
    return sum(len(passage.text) for passage in passages)
