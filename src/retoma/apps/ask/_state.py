"""What the graphs take, keep and give. The state refers to excerpts, and holds the text of five at most."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NotRequired, TypedDict

from retoma.apps._documents.language import Language

Outcome = Literal["answered", "not_found", "draft", "approved", "edited", "rejected"]


@dataclass(frozen=True)
class Context:
    """The model, as `load_model` takes it. With none, the answer is quoted offline."""

    model: str | None = None
    base_url: str | None = field(default=None, repr=False)


class Source(TypedDict):
    path: str
    place: str
    text: str


class Citation(TypedDict):
    number: int
    """As the answer writes it in brackets: a position in `sources`, from 1."""
    path: str
    place: str


class Quoted(TypedDict):
    text: str
    ref: str
    place: str


class Draft(TypedDict):
    text: str
    citations: list[Citation]
    sources: list[Source]
    written_by: Literal["model", "quotation"]
    problems: list[str]
    """Why it cannot go out unreviewed."""
    doubts: list[str]
    """What its reader should know, if it does."""


class Turn(TypedDict):
    question: str
    topic: str
    answer: str | None


class Request(TypedDict):
    question: str
    folder: str
    review: NotRequired[bool | None]
    """True pauses on any draft, and False on none. By default, on one that the model could not finish."""
    context_tokens: NotRequired[int | None]
    semantic: NotRequired[bool | None]
    """Whether to search by meaning too. By default, if the extra is installed and its models can be had."""


class Result(TypedDict, total=False):
    answer: str | None
    outcome: Outcome | None
    citations: list[Citation]
    sources: list[Source]
    model: str | None
    model_calls: int
    queries: list[str]
    notes: list[str]
    skipped: list[dict[str, str]]
    language: Language


class State(Result, total=False):
    question: str
    folder: str
    review: bool | None
    context_tokens: int | None
    semantic: bool | None
    by_meaning: bool
    """Whether this question is searched for by meaning."""
    history: list[Turn]
    base_url: str | None
    base_url_withheld: bool
    documents: int
    topic: str
    """The earlier questions that this one leans on."""
    refs: list[str]
    evidence: Literal["none", "weak", "strong"]
    quotes: list[Quoted]
    lacks: list[str]
    """The question's names and nouns that the first quote's source does not have."""
    rewrites: int
    declined: list[str]
    """The excerpts in which the model found no answer."""
    attempts: int
    failed: Draft | None
    """The model's last draft, if it failed the check."""
    best: Draft | None
    handover: str | None
    """Why the best draft needs a review."""
