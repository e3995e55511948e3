"""Cutting a document into excerpts that are long enough to stand alone and short enough to cite."""

from __future__ import annotations

import hashlib
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import replace

from retoma.apps._documents import Document, Passage
from retoma.apps._documents.language import Language, detect_language, sentences
from retoma.apps._index.model import Excerpt

_SHORT, _JOINED, _LONGEST = 150, 800, 2000  # characters
_TELLS_ITS_LANGUAGE = 300


def excerpts(document: Document, path: str) -> Iterator[Excerpt]:
    usual = detect_language(" ".join(passage.text for passage in document.passages))
    heading = ""
    for group in _groups(piece for passage in document.passages for piece in _pieces(passage)):
        opens_section = group[0].kind == "heading"
        yield _excerpt(group, path, "" if opens_section else heading, usual)
        if opens_section:
            heading = [passage.text for passage in group if passage.kind == "heading"][-1]


def _excerpt(group: list[Passage], path: str, heading: str, usual: Language) -> Excerpt:
    text, unit = "\n".join(passage.text for passage in group), group[0].unit
    numbers = tuple(p.number for p in group for _ in p.text.split("\n"))
    ref = hashlib.blake2b(f"{path}\0{numbers}\0{text}".encode(), digest_size=8).hexdigest()
    language = detect_language(text) if len(text) > _TELLS_ITS_LANGUAGE and group[0].kind != "code" else usual
    return Excerpt(ref, path, text, heading, language, unit, numbers)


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


def _groups(passages: Iterable[Passage]) -> Iterator[list[Passage]]:
    group: list[Passage] = []
    for passage in passages:
        if group and not _joins(group, passage):
            yield group
            group = []
        group.append(passage)
    if group:
        yield group


def _joins(group: list[Passage], passage: Passage) -> bool:
    """A heading goes with what follows it; list items, rows and other short lines go together."""
    last, length = group[-1], sum(len(held.text) for held in group)
    if length > _JOINED or (passage.unit == "page" and passage.number != last.number):
        return False
    if last.kind == "heading":
        return True
    if passage.kind == "heading":
        return False
    return last.text.endswith(":") or max(len(last.text), len(passage.text)) < _SHORT
