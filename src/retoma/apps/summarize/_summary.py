"""What a summariser is given and gives back. The graph and the report know nothing more about it."""

from __future__ import annotations

from typing import Protocol, TypedDict

from retoma.apps._documents import Document

KEY_POINTS = 5


class KeyPoint(TypedDict):
    text: str
    place: str
    """Where the document says it, such as "page 3"."""


class Summary(TypedDict):
    language: str
    summary: str
    key_points: list[KeyPoint]


class Summariser(Protocol):
    """Runs inside the file's task, so any effect that it calls is recorded on its own."""

    method: str
    """A name for programs. Summaries are reused only by the method that wrote them."""
    notice: str
    """Tells the report's reader how the summaries were made."""

    def summarise(self, document: Document) -> Summary: ...
