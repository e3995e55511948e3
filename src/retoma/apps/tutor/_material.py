"""Finding a student's subject in the material, however loosely it was asked for."""

from __future__ import annotations

import re
from typing import NamedTuple

from retoma.apps._documents.language import words
from retoma.apps._index import Hit, Index, Quote
from retoma.apps._index.terms import term, terms

_PASSAGES, _MOST_WORDS = 3, 5
_PAIR = re.compile(r"(?:.*\b(?:entre|between) )?([^;]+?) (?:e|and|vs\.?|versus) ([^;]+)", re.IGNORECASE)


class Found(NamedTuple):
    topic: str
    """As it was found, with any slips mended."""
    hits: list[Hit]
    best: list[Hit]
    """One for each subject."""
    quotes: list[Quote]


def look_up(index: Index, topic: str) -> Found:
    # "what is X; where does it happen" may add only words that the material lacks.
    for query in dict.fromkeys((topic, topic.partition("; ")[0])):
        if hits := [hit for hit in index.search(query, _PASSAGES) if hit.is_evidence]:
            return Found(topic, hits, hits[:1], index.quotes(topic, hits))
    if (found := _guessed(index, topic)).hits or not (pair := _PAIR.fullmatch(topic)):
        return found
    # Two subjects, as in "the difference between X and Y", may each have a passage of their own.
    first, second = (_guessed(index, part) for part in pair.groups())
    if not (first.hits and second.hits):
        return found
    hits, best = (
        [*{hit.ref: hit for hit in both}.values()]
        for both in (first.hits + second.hits, first.best + second.best)
    )
    return Found(topic, hits, best, [*dict.fromkeys(first.quotes[:1] + second.quotes[:1])])


def mentioned_words(index: Index, topic: str) -> list[str]:
    """Those of the topic's words that its nearest passage has, for the student to ask about."""
    return [
        word
        for hit in index.search(topic, 1)
        for word in dict.fromkeys(words(topic))
        if word.isalpha() and term(word, hit.language) in terms(hit.text, hit.language)
    ][:_MOST_WORDS]


def _guessed(index: Index, topic: str) -> Found:
    """A guess at what was meant counts only if the material bears it out strongly."""
    mended = index.respell(topic)
    hits = [hit for hit in index.search(mended, _PASSAGES) if hit.is_strong]
    return Found(mended, hits, hits[:1], index.quotes(mended, hits))
