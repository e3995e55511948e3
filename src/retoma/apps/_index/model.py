"""What the index gives back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

from retoma.apps._documents import Passage
from retoma.apps._documents.language import Language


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
    """What is searched and cited: a paragraph with the blocks that it introduces, or a few short ones."""

    ref: str
    """Finds it again with `Index.get`, for as long as its file says this in this place."""
    path: str
    """From the indexed folder."""
    language: Language
    passages: tuple[Passage, ...]
    context: tuple[Passage, ...]
    """What it takes for granted: its headings, and the lead-in and header of a block begun earlier."""
    is_cut: bool
    """Whether its last list, table or code goes on in the next excerpt."""

    @property
    def text(self) -> str:
        """Rows mean little without the names of their columns, so those are repeated."""
        header = [passage for passage in self.context if passage.role == "header"]
        return "\n".join(passage.text for passage in (*header, *self.passages))

    @property
    def heading(self) -> str:
        """That of its section, if the text does not start with it."""
        headings = [passage.text for passage in self.context if passage.kind == "heading"]
        return headings[-1] if headings and self.passages[0].kind != "heading" else ""

    @property
    def place(self) -> str:
        """Such as "page 3" or "line 12"."""
        return self.passages[0].place

    @property
    def in_context(self) -> str:
        """As a model of meaning reads it."""
        above = [passage.text for passage in self.context if passage.role != "header"]
        return "\n".join([*above, self.text])


Evidence = Literal["none", "weak", "strong"]


@dataclass(frozen=True, slots=True)
class Hit(Excerpt):
    score: float
    """Comparable only within one search."""
    coverage: float
    """How much of the question it holds, from 0 to 1, with rare words counting for more."""
    evidence: Evidence
    """How far it can be trusted to answer."""
    lacks: tuple[str, ...]
    """The question's names and nouns that it does not mention, as they were typed."""
    is_off_subject: bool
    """Whether it has another subject in the place of the question's."""

    @property
    def is_evidence(self) -> bool:
        return self.evidence != "none"

    @property
    def is_strong(self) -> bool:
        return self.evidence == "strong"


class Quote(NamedTuple):
    """A sentence or more, with any list, rows, formula or code on lines of their own."""

    text: str
    ref: str
    path: str
    place: str
