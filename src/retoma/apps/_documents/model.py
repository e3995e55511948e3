"""What every format is read into."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Kind = Literal["heading", "prose", "row", "code", "picture"]
"""A picture is a page with no text, which a format reports and a `Document` keeps only the number of."""


class Unreadable(Exception):
    """A file that has to be skipped. The message is the reason, worded to follow the file's name."""


@dataclass(frozen=True, slots=True)
class Passage:
    """A paragraph, list item, heading, table row or block of code, and where it starts."""

    text: str
    kind: Kind
    unit: Literal["line", "page", "paragraph"]
    """PDF has pages. A docx file has neither pages nor lines until it is laid out, so it has paragraphs."""
    number: int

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


def missing_library(kind: str, package: str) -> Unreadable:
    return Unreadable(f"reading {kind} needs {package}: in retoma's folder, pip install '.[documents]'")
