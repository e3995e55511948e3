"""What the index gives back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from retoma.apps._documents.language import Language

_EVIDENCE, _STRONG = 0.4, 0.6


class IndexUnavailable(ValueError):
    """There is no such folder, or nowhere to keep its index. The message says what to do."""


class Skipped(NamedTuple):
    path: str
    reason: str


class Contents(NamedTuple):
    """A folder as the index knows it."""

    documents: int
    """The files that can be searched."""
    read: int
    """The files that this update had to read."""
    skipped: list[Skipped]
    """Every file that was left out, whole or in part, whether or not this update read it."""


@dataclass(frozen=True, slots=True)
class Excerpt:
    """What is searched and cited: a paragraph, a part of a long one, or a few short ones together."""

    ref: str
    """Finds it again with `Index.get`, for as long as its file says this in this place."""
    path: str
    """From the indexed folder."""
    text: str
    heading: str
    """That of its section, if the text does not start with it."""
    language: Language
    unit: str
    numbers: tuple[int, ...]
    """For each line of the text, the line, page or paragraph of the file where it starts."""

    @property
    def place(self) -> str:
        """Such as "page 3" or "line 12"."""
        return f"{self.unit} {self.numbers[0]}"


@dataclass(frozen=True, slots=True)
class Hit(Excerpt):
    score: float
    """Comparable only within one search."""
    coverage: float
    """How much of the question it holds, from 0 to 1, with rare words counting for more."""
    shared: int
    """How many of the question's words it holds."""

    @property
    def is_evidence(self) -> bool:
        """Whether it holds enough of the question. One word alone has to be most of it."""
        return self.is_strong or (self.coverage >= _EVIDENCE and self.shared > 1)

    @property
    def is_strong(self) -> bool:
        return self.coverage >= _STRONG


class Quote(NamedTuple):
    """A sentence that supports an answer."""

    text: str
    ref: str
    path: str
    place: str
