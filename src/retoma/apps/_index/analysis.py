"""An excerpt as the search sees it: pieces that can be quoted, each with its terms. No I/O."""

from __future__ import annotations

import re
from functools import lru_cache
from itertools import pairwise
from pathlib import PurePosixPath
from typing import NamedTuple

from retoma.apps._documents import Passage
from retoma.apps._documents.language import Language, sentences, words
from retoma.apps._index.model import Excerpt
from retoma.apps._index.terms import inner_terms, term, terms, unaccented

_DEMANDS = re.compile(r"(Explain|Justify|Discuss|Explique|Justifique|Descreva|Cite)\b")

Phrase = tuple[str, str]
"""Two neighbouring terms. A stop word stands as itself, after an underscore."""


class Piece(NamedTuple):
    """A sentence of a paragraph, or a whole heading, item, row, formula or block of code."""

    text: str
    passage: Passage
    terms: list[str]
    phrases: set[Phrase]

    @property
    def asks(self) -> bool:
        is_worded_so = self.text.endswith("?") or _DEMANDS.match(self.text) is not None
        return is_worded_so and self.passage.kind in ("heading", "prose", "item")


@lru_cache(maxsize=256)  # a search, its repeats and its quotes look at the same excerpts
def pieces(excerpt: Excerpt) -> list[Piece]:
    language = excerpt.language
    return [
        Piece(text, passage, _all_terms(text, language), phrases(words(text), language))
        for passage in excerpt.passages
        for text in (sentences(passage.text) if passage.kind in ("prose", "item") else [passage.text])
    ]


def labels(excerpt: Excerpt) -> list[str]:
    """The terms of its context and its file's name, which its text often takes for granted."""
    above = " ".join(passage.text for passage in excerpt.context)
    return _all_terms(f"{PurePosixPath(excerpt.path).stem} {above}", excerpt.language)


def title(excerpt: Excerpt) -> list[str]:
    """The terms of the heading of its own section. A file's name heads whatever nothing else does."""
    headings = [p.text for p in (*excerpt.context, *excerpt.passages) if p.kind == "heading"]
    return _all_terms(headings[-1] if headings else PurePosixPath(excerpt.path).stem, excerpt.language)


def indexed_terms(excerpt: Excerpt) -> list[str]:
    return labels(excerpt) + _all_terms("\n".join(p.text for p in excerpt.passages), excerpt.language)


def phrases(said: list[str], language: Language) -> set[Phrase]:
    """Neighbours, both with the stop words ("born in") and across them ("Bank of England")."""
    found = [term(word, language) for word in said]
    with_stop_words = [stem or f"_{unaccented(word)}" for stem, word in zip(found, said, strict=True)]
    return {*pairwise(with_stop_words), *pairwise(filter(None, found))}


def _all_terms(text: str, language: Language) -> list[str]:
    return terms(text, language) + inner_terms(text, language)
