"""Whether an excerpt is about what was asked. No I/O.

The best of a folder's excerpts may still be about something else, so this is judged apart from the score,
by what the excerpt lacks. A missing name costs more than a missing noun, and that more than a verb. It is
worst when the excerpt has another word in the same place: "the physics exam" for "the chemistry exam".
"""

from __future__ import annotations

import re
from collections.abc import Collection
from itertools import pairwise
from typing import NamedTuple

from retoma.apps._documents.language import Language, words
from retoma.apps._index import analysis
from retoma.apps._index.analysis import Piece
from retoma.apps._index.model import Evidence, Excerpt, Hit
from retoma.apps._index.question import Question, Word
from retoma.apps._index.terms import inner_terms, term, unaccented

ENOUGH, _STRONG = 0.35, 0.6
"""Of coverage."""

# What a missing word counts against an excerpt, as a multiple of its weight.
_COST = {"name": 2.0, "noun": 1.0, "other": 0.7, "framing": 0.4}
_COST_IF_UNKNOWN = {"name": 4.0, "noun": 3.0, "other": 1.0, "framing": 0.4}
_COST_IF_REPLACED = 4.0

_FEW_WORDS, _AS_RARE = 4, 0.9
_ENDING, _TELLING = 3, 6  # letters
_OF = frozenset(words("of for de do da dos das"))
_NAMED = re.compile(r"\b([a-zà-ÿ]+) ([A-ZÀ-Ý]\w*)")

# With the models, in the reranker's log-odds.
_POSSIBLE, _LIKELY, _BY_COVERAGE = 0.0, 4.0, 6.0
_UNDERRATED = 2.0  # it learnt from questions of fact and plain prose, and thinks less of anything else
_DOUBT_IF_UNKNOWN = {"name": 7.0, "noun": 5.0}


class Verdict(NamedTuple):
    """As in `Hit`."""

    coverage: float
    evidence: Evidence
    lacks: tuple[str, ...]
    is_off_subject: bool


class _Which(NamedTuple):
    """A word that tells which thing is meant: "exam of X", "X exam", "room 5", "professor X"."""

    thing: str
    sort: str
    word: str


def weigh(question: Question, excerpt: Excerpt, found: Collection[str], best: Piece) -> Verdict:
    """`found` is the excerpt's terms, and `best` the piece that has most of the question."""
    asked, replaced = question.words[excerpt.language], _replaced(question, excerpt, best)
    held = {t: word for t, word in asked.items() if t in found and t not in replaced}
    lacking = {t: word for t, word in asked.items() if t not in held}
    weight = sum(word.weight for word in held.values())
    against = sum(w.weight * (_COST_IF_REPLACED if t in replaced else _cost(w)) for t, w in lacking.items())
    coverage = weight / (weight + against or 1)

    # A short question has no word to spare. A common name, such as that of a manual's product, goes unsaid.
    rare = _AS_RARE * max((word.weight for word in held.values()), default=0)
    subjects = replaced | _subjects(question, excerpt.language, held)
    is_off_subject = len(asked) <= _FEW_WORDS and any(
        word.weight >= rare and t in subjects for t, word in lacking.items()
    )
    is_lookalike = question.asks_meaning and len(asked) == 1 and not _has_words(excerpt, held.values())

    evidence: Evidence = "none"
    if not (is_off_subject or is_lookalike):
        # One word alone has to be most of the question.
        evidence = (
            "strong" if coverage >= _STRONG else "weak" if coverage >= ENOUGH and len(held) > 1 else "none"
        )
    lacks = (word.typed for t, word in lacking.items() if word.role in ("name", "noun") or t in replaced)
    return Verdict(coverage, evidence, tuple(lacks), is_off_subject and bool(replaced))


def with_odds(question: Question, hit: Hit, odds: float, cosine: float) -> Evidence:
    """The reranker likes any passage on the same theme, even one about another product or person."""
    is_translated = hit.language != question.language
    if hit.is_off_subject and not is_translated:
        return "none"
    doubts = [
        _DOUBT_IF_UNKNOWN.get(word.role, 0)
        for word in question.words[hit.language].values()
        if not word.is_known and (word.role == "name" or not is_translated)
    ]
    belief = odds - max(doubts, default=0)
    if is_translated:  # there are no words in common to count
        return _believed(belief + _BY_COVERAGE * cosine)
    if question.asks_how or any(passage.kind != "prose" for passage in hit.passages[1:]):
        belief += _UNDERRATED
    return _believed(belief + _BY_COVERAGE * hit.coverage)


def _believed(belief: float) -> Evidence:
    return "strong" if belief >= _LIKELY else "weak" if belief >= _POSSIBLE else "none"


def is_about_another(question: Question, excerpt: Excerpt, piece: Piece) -> bool:
    """Whether it is a sentence with another name or noun in the place of one of the question's."""
    return piece.passage.kind == "prose" and bool(_replaced(question, excerpt, piece))


def _subjects(question: Question, language: Language, things: Collection[str]) -> set[str]:
    """The terms by which the question singles out one of these things: a name, or the X in "exam of X"."""
    names = {found for found, word in question.words[language].items() if word.role == "name"}
    named = {which for which in _whiches(question.text, language) if which.word in names}
    return {which.word for which in named | _of(question.text, language) if which.thing in things}


def _cost(word: Word) -> float:
    return (_COST if word.is_known else _COST_IF_UNKNOWN)[word.role]


def _has_words(excerpt: Excerpt, asked: Collection[Word]) -> bool:
    """The words themselves, give or take an ending. A stem alone would take "organization" for "organ"."""
    language, text = excerpt.language, f"{excerpt.path} {excerpt.in_context}"

    def has(wanted: str) -> bool:
        stem = term(wanted, language)
        alike = (word for word in words(unaccented(text)) if term(word, language) == stem)
        return stem in inner_terms(text, language) or any(_is_a_form(word, wanted) for word in alike)

    return all(has(unaccented(word.typed.casefold())) for word in asked)


def _is_a_form(word: str, other: str) -> bool:
    """They differ only in a short ending, or a long one is the start of the other."""
    shorter, longer = sorted((word, other), key=len)
    return shorter.startswith(longer[:-_ENDING]) or (len(shorter) >= _TELLING and longer.startswith(shorter))


def _replaced(question: Question, excerpt: Excerpt, piece: Piece) -> set[str]:
    """The question's terms that the piece lacks, and in whose place it has another."""
    language = excerpt.language
    asked = question.words[language]
    missing = asked.keys() - {*analysis.labels(excerpt), *analysis.title(excerpt), *piece.terms}
    if not missing:
        return set()
    wanted = {w for w in _whiches(question.text, language) if w.word in missing}
    wanted = {w for w in wanted if asked[w.word].role in ("name", "noun")}
    # People type names in lower case, so a word that no document has may be one.
    said = [term(word, language) for word in words(question.text)]
    wanted |= {
        _Which(thing, "name", word)
        for thing, word in pairwise(said)
        if word in missing and not asked[word].is_known and len(asked) <= _FEW_WORDS
    }
    others = (
        {(w.thing, w.sort) for w in _whiches(piece.text, language) if w.word not in asked} if wanted else ()
    )
    return {w.word for w in wanted if (w.thing, w.sort) in others}


def _whiches(text: str, language: Language) -> set[_Which]:
    neighbours = list(pairwise(term(word, language) for word in words(text)))
    found = _of(text, language)
    found |= {_Which(thing, "number", word) for thing, word in neighbours if word.isdigit()}
    for thing, name in _NAMED.findall(text):
        found.add(_Which(term(thing, language), "name", term(name.casefold(), language)))
    if language == "en":
        found |= {_Which(thing, "noun", word) for word, thing in neighbours}
    return {which for which in found if all(which)}


def _of(text: str, language: Language) -> set[_Which]:
    said = words(text)
    return {
        _Which(term(thing, language), "noun", term(word, language))
        for thing, link, word in zip(said, said[1:], said[2:], strict=False)
        if link in _OF
    }
