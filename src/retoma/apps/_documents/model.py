"""What every format is read into: a flat run of passages, in the order of the page."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Kind = Literal["heading", "prose", "item", "row", "code", "formula", "picture"]
"""A picture is a page with no text, which a format reports and a `Document` keeps only the number of."""

Unit = Literal["line", "page", "paragraph", "cell"]

Role = Literal["body", "header", "term", "caption", "footnote", "abstract", "exercise"]
"""What the file marks a passage as. A header names a table's columns; what follows a term defines it."""


class Unreadable(Exception):
    """A file that has to be skipped. The message is the reason, worded to follow the file's name."""


@dataclass(frozen=True, slots=True)
class Passage:
    """A paragraph, list item, heading, table row, formula or block of code, and where it starts."""

    text: str
    kind: Kind
    unit: Unit
    """PDF has pages and a notebook cells. Until a docx file is laid out, it has only paragraphs."""
    number: int
    role: Role = "body"
    level: int = 0
    """Of a heading, from 1. Of anything else, how many lists it is inside."""
    marker: str = ""
    """Of an item: "-", or its number, such as "2."."""
    block: int = 0
    """The same for all that is in one table, or in one outermost list; 0 outside them."""

    @property
    def place(self) -> str:
        return f"{self.unit} {self.number}"


@dataclass(frozen=True, slots=True)
class Document:
    passages: tuple[Passage, ...]
    unread_pages: tuple[int, ...] = ()
    """Those that are only pictures, in a file that has text on others."""

    @property
    def title(self) -> str | None:
        """The heading that opens the document, if one does."""
        first = self.passages[0]
        return first.text if first.kind == "heading" else None


def row_text(cells: Iterable[str]) -> str:
    """An empty cell keeps its place, so that those after it stay under their headers."""
    kept = list(cells)
    while kept and not kept[-1]:
        kept.pop()
    return " | ".join(kept)


def missing_library(kind: str, package: str) -> Unreadable:
    return Unreadable(f"reading {kind} needs {package}: in retoma's folder, pip install '.[documents]'")
