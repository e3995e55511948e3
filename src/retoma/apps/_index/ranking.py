"""How well an excerpt, or one of its sentences, answers a question. No I/O.

BM25 sees a bag of words. Two more signs count here: the question's words falling in one sentence, and
its neighbouring words being neighbours in the text too.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields
from itertools import pairwise
from pathlib import PurePosixPath
from typing import NamedTuple

from retoma.apps._documents.cleaning import clean
from retoma.apps._documents.language import LANGUAGES, Language, detect_language, sentences, words
from retoma.apps._index.model import Excerpt, Hit, Quote
from retoma.apps._index.terms import term, terms, unaccented

_K1, _B = 1.2, 0.75  # BM25's usual values
_PHRASE, _WITH_STOP_WORD = 0.5, 0.25
_ROOT = 5  # letters
_MOST_WORDS = 64
_QUOTES, _NEARLY_AS_GOOD = 2, 0.6
_ONLY_A_NAME = re.compile(r"[^\d:|]*[^\W\d]")  # unlike "Rent: 900", which a plain file may show as a title


class Corpus(NamedTuple):
    excerpts: float
    usual_length: float
    holding: Callable[[str], int]
    """How many excerpts hold a term."""


class _Sentence(NamedTuple):
    text: str
    number: int
    terms: list[str]
    phrases: set[tuple[str, str]]


def labels(excerpt: Excerpt) -> list[str]:
    """The terms of its heading and its file's name, which its text often takes for granted."""
    return terms(f"{PurePosixPath(excerpt.path).stem} {excerpt.heading}", excerpt.language)


class Question:
    """A question's words, stemmed for each language and weighed by how rare they are in the index."""

    def __init__(self, text: str, corpus: Corpus) -> None:
        excerpts, self._usual_length, holding = corpus
        text = clean(text)
        own = detect_language(text)
        asked = [word for word in words(text) if term(word, own)]
        self._phrases = {lang: _phrases(words(text), lang) for lang in LANGUAGES}
        self._weights: dict[Language, dict[str, float]] = {lang: {} for lang in LANGUAGES}
        for word in list(dict.fromkeys(asked))[:_MOST_WORDS]:
            for language in LANGUAGES:
                if found := term(word, language):
                    uses = max(1, holding(found))
                    self._weights[language][found] = math.log(1 + (excerpts - uses + 0.5) / (uses + 0.5))

    @property
    def terms(self) -> list[str]:
        return sorted({found for weights in self._weights.values() for found in weights})

    def judge(self, excerpt: Excerpt) -> Hit:
        weights, parts = self._weights[excerpt.language], list(_sentences(excerpt))
        counts = Counter(labels(excerpt) + [found for part in parts for found in part.terms])
        damping = _K1 * (1 - _B + _B * counts.total() / self._usual_length)
        bm25 = sum(w * counts[t] * (_K1 + 1) / (counts[t] + damping) for t, w in weights.items())
        score = bm25 + max((self._support(part, excerpt.language) for part in parts), default=0)
        shared = [w for t, w in weights.items() if counts[t]]
        coverage = sum(shared) / (sum(weights.values()) or 1)
        copied = {field.name: getattr(excerpt, field.name) for field in fields(Excerpt)}
        return Hit(**copied, score=score, coverage=coverage, shared=len(shared))

    def quotes(self, hits: Sequence[Hit]) -> list[Quote]:
        """The best sentence of the best hit, and any that comes close to it."""
        scored: dict[str, tuple[float, Quote]] = {}
        for hit in hits:
            for part in self._quotable(hit):
                merit = self._support(part, hit.language) * (hit.score / hits[0].score) ** 2
                quote = Quote(part.text, hit.ref, hit.path, f"{hit.unit} {part.number}")
                scored.setdefault(part.text, (merit, quote))
        best = sorted(scored.values(), key=lambda pair: -pair[0])[:_QUOTES]
        return [quote for merit, quote in best if merit >= _NEARLY_AS_GOOD * best[0][0]]

    def _quotable(self, hit: Hit) -> list[_Sentence]:
        """Its sentences. A title that answers nothing is left out, and its words count for those under it."""
        first, *rest = parts = list(_sentences(hit))
        if not (rest and hit.text.startswith(f"{first.text}\n")):
            return parts
        asked = self._weights[hit.language].keys() & first.terms
        is_repeated = any(asked <= set(part.terms) for part in rest)
        is_redundant = _ONLY_A_NAME.fullmatch(first.text) and (is_repeated or asked == set(first.terms))
        if not (is_redundant or first.text.endswith("?")):
            return parts
        return rest if is_repeated else [part._replace(terms=first.terms + part.terms) for part in rest]

    def _support(self, sentence: _Sentence, language: Language) -> float:
        weights, held = self._weights[language], set(map(_root, sentence.terms))
        support = [weight for found, weight in weights.items() if _root(found) in held]
        for phrase in self._phrases[language] & sentence.phrases:
            lighter, heavier = sorted(weights.get(word, 0) for word in phrase)
            support.append(_PHRASE * lighter or _WITH_STOP_WORD * heavier)
        return math.fsum(support)  # the same in any order of the set


def _sentences(excerpt: Excerpt) -> Iterator[_Sentence]:
    for line, number in zip(excerpt.text.split("\n"), excerpt.numbers, strict=True):
        for text in sentences(line):
            yield _Sentence(
                text, number, terms(text, excerpt.language), _phrases(words(text), excerpt.language)
            )


def _phrases(said: list[str], language: Language) -> set[tuple[str, str]]:
    """Neighbours, both with the stop words ("born in") and across them ("Bank of England")."""
    found = [term(word, language) for word in said]
    with_stop_words = [stem or f"_{unaccented(word)}" for stem, word in zip(found, said, strict=True)]
    return {*pairwise(with_stop_words), *pairwise(filter(None, found))}


def _root(found: str) -> str:
    """Joins what the stemmer leaves apart, such as "inventor" and "invented"."""
    return found[:_ROOT] if found.isalpha() else found
