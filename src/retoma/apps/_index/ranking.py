"""How well an excerpt answers a question, and whether it is about the same thing at all. No I/O.

BM25 sees a bag of words. More signs count here: the question's words falling in one sentence or in the
heading, and its neighbouring words being neighbours in the text too. The evidence is judged apart from the
score, by what the excerpt lacks, since the best of a folder's excerpts may still be about something else.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import fields, replace
from itertools import pairwise

from retoma.apps._documents.language import Language, words
from retoma.apps._index import analysis
from retoma.apps._index.analysis import Piece
from retoma.apps._index.model import Evidence, Excerpt, Hit
from retoma.apps._index.question import Question, Word
from retoma.apps._index.terms import inner_terms, term, unaccented

_K1, _B = 1.2, 0.75  # BM25's usual values
_PHRASE, _WITH_STOP_WORD = 0.5, 0.25
_TITLE, _OPENING, _DEFINING = 0.3, 0.6, 1.0
_WITH_CODE, _PAST = 1.15, 0.7
_ROOT, _AKIN = 5, 0.5  # letters, and what a word that shares only those counts for
_ENDING = 3  # letters
_WITH_FIGURE = 1.25
_SENTENCE = 15  # terms


ENOUGH, _STRONG = 0.35, 0.6
_COST = {"name": 2.0, "noun": 1.0, "other": 0.7}
"""What a missing word counts against an excerpt, as a multiple of its weight."""
_UNKNOWN = {"name": 4.0, "noun": 3.0, "other": 1.0}
_REPLACED = 4.0

_COPULAS = ("_is", "_are", "mean", "refer", "_e", "_sao", "signific", "cons")
_OF = frozenset(words("of for de do da dos das"))
_RELEASE = re.compile(r"(\w+ )?\[?v?\d+\.\d+\.\d+\b|vers\w+ \d+\.\d", re.IGNORECASE)

# With the models, everything is measured in the reranker's log-odds.
_BY_WORDS, _BY_COSINE, _BY_COVERAGE = 3.0, 3.0, 6.0
_POSSIBLE, _LIKELY = 0.0, 4.0
_UNDERRATED = 2.0  # the reranker learnt from prose in one language, and thinks less of anything else
_FOREIGN = {"name": 7.0, "noun": 5.0, "other": 0.0}
"""What it takes to answer about something that no document mentions."""


def judge(question: Question, excerpt: Excerpt) -> Hit:
    language, pieces = excerpt.language, analysis.pieces(excerpt)
    asked, labels = question.words[language], analysis.labels(excerpt)
    counts = Counter(labels + [found for piece in pieces for found in piece.terms])
    best = max(pieces, key=lambda piece: support(question, piece, language))

    damping = _K1 * (1 - _B + _B * counts.total() / question.corpus.usual_length)
    roots = set(map(_root, counts))
    uses = {t: counts[t] or _AKIN * (_root(t) in roots) for t in asked}
    score = sum(word.weight * uses[t] * (_K1 + 1) / (uses[t] + damping) for t, word in asked.items())
    score += support(question, best, language) + _in_title(asked, excerpt)

    replaced = _replaced(question, excerpt, best)
    held = [word for t, word in asked.items() if counts[t] and t not in replaced]
    lacking = {t: word for t, word in asked.items() if word not in held}
    weight = sum(word.weight for word in held)
    against = sum(word.weight * (_REPLACED if t in replaced else _cost(word)) for t, word in lacking.items())
    coverage = weight / (weight + against or 1)
    is_lookalike = question.asks_meaning and len(held) == 1 and not _has_word(excerpt, held[0].typed)
    return Hit(
        **{field.name: getattr(excerpt, field.name) for field in fields(Excerpt)},
        score=score * (1 + coverage) * _prior(question, excerpt),
        coverage=coverage,
        evidence="none" if is_lookalike else _evidence(coverage, len(held)),
        lacks=tuple(word.typed for t, word in lacking.items() if word.role != "other" or t in replaced),
    )


def with_meaning(
    question: Question, hits: Sequence[Hit], odds: Sequence[float], cosines: Sequence[float]
) -> list[Hit]:
    """The hits, scored by the sum of what the words and the two models say. The scores are above zero."""
    most = max((hit.score for hit in hits), default=0) or 1
    judged = []
    for hit, relevance, cosine in zip(hits, odds, cosines, strict=True):
        total = relevance + _BY_WORDS * hit.score / most + _BY_COSINE * cosine
        lacks = hit.lacks if hit.language == question.language else ()
        evidence = _with_odds(question, hit, relevance)
        judged.append(replace(hit, score=math.exp(total / 10), evidence=evidence, lacks=lacks))
    return judged


def _with_odds(question: Question, hit: Hit, odds: float) -> Evidence:
    """The reranker likes a passage on the same theme, even if it is about another product or person."""
    is_translated = hit.language != question.language
    doubts = [
        _FOREIGN[word.role]
        for word in question.words[hit.language].values()
        if not word.is_known and (word.role == "name" or not is_translated)
    ]
    belief = odds + _BY_COVERAGE * hit.coverage - max(doubts, default=0)
    if is_translated or question.asks_how or any(passage.kind != "prose" for passage in hit.passages[1:]):
        belief += _UNDERRATED
    return "strong" if belief >= _LIKELY else "weak" if belief >= _POSSIBLE else "none"


def support(question: Question, piece: Piece, language: Language, given: Collection[str] = ()) -> float:
    """The weight of the question's words and phrases in one piece, leaving out the terms that are `given`."""
    asked, held = question.words[language], set(map(_root, piece.terms))
    weights = {found: word.weight for found, word in asked.items() if found not in given}
    parts = [weight for found, weight in weights.items() if _root(found) in held]
    for phrase in question.phrases[language] & piece.phrases:
        lighter, heavier = sorted(weights.get(word, 0) for word in phrase)
        parts.append(_PHRASE * lighter or _WITH_STOP_WORD * heavier)
    if defines(question, piece, language):
        parts.append(_DEFINING * sum(word.weight for word in asked.values()))
    total = math.fsum(parts)  # the same in any order of the set
    if piece.passage.kind == "code":  # a long listing has most words somewhere
        return total * min(1, math.sqrt(_SENTENCE / (len(piece.terms) or 1)))
    has_figure = any(found[0].isdigit() and found not in asked for found in piece.terms)
    return total * (_WITH_FIGURE if question.asks_figure and has_figure else 1)


def defines(question: Question, piece: Piece, language: Language) -> bool:
    """Whether it opens with what the question wants defined, and goes on with a word such as "is"."""
    if not question.asks_meaning or piece.asks:
        return False
    asked = question.words[language]
    is_subject = set(asked) == set(piece.terms[: len(asked)])
    return is_subject and any((found, copula) in piece.phrases for found in asked for copula in _COPULAS)


def _in_title(asked: dict[str, Word], excerpt: Excerpt) -> float:
    """A heading counts most if it says nothing but what was asked, and for the start of its section."""
    title = set(analysis.title(excerpt))
    shared = asked.keys() & title
    weight = math.fsum(asked[found].weight for found in shared) * (1 + len(shared) / (len(title) or 1))
    return weight * (_TITLE if excerpt.heading else _OPENING)


def _prior(question: Question, excerpt: Excerpt) -> float:
    """Release notes mention everything and explain little. Whoever asks how is best served by an example."""
    if any(p.kind == "heading" and _RELEASE.match(p.text) for p in (*excerpt.context, *excerpt.passages)):
        return _PAST
    return _WITH_CODE if question.asks_how and any(p.kind == "code" for p in excerpt.passages) else 1


def _has_word(excerpt: Excerpt, typed: str) -> bool:
    """The word itself, give or take an ending. A stem alone would take "organization" for "organ"."""
    wanted, language = unaccented(typed.casefold()), excerpt.language
    stem = term(wanted, language)
    return any(
        word.startswith(wanted[:-_ENDING])
        for word in words(unaccented(f"{excerpt.path} {excerpt.in_context}"))
        if len(word) <= len(wanted) + _ENDING and term(word, language) == stem
    ) or stem in inner_terms(excerpt.in_context, language)


def _cost(word: Word) -> float:
    return (_COST if word.is_known else _UNKNOWN)[word.role]


def _evidence(coverage: float, words_held: int) -> Evidence:
    """One word alone has to be most of the question."""
    if coverage >= _STRONG:
        return "strong"
    return "weak" if coverage >= ENOUGH and words_held > 1 else "none"


def is_about_another(question: Question, excerpt: Excerpt, piece: Piece) -> bool:
    """Whether it is a sentence with another name or noun in the place of one of the question's."""
    return piece.passage.kind == "prose" and bool(_replaced(question, excerpt, piece))


def _replaced(question: Question, excerpt: Excerpt, piece: Piece) -> set[str]:
    """The question's terms in whose place the piece has another: "chemistry", in "the physics exam"."""
    language = excerpt.language
    asked = question.words[language]
    around = {*analysis.labels(excerpt), *analysis.title(excerpt), *piece.terms}
    others = {(thing, way) for thing, way, which in _qualified(piece.text, language) if which not in asked}
    return {
        which
        for thing, way, which in _qualified(question.text, language)
        if (thing, way) in others and which not in around and which in asked and asked[which].role != "other"
    }


def _qualified(text: str, language: Language) -> set[tuple[str, str, str]]:
    """Each thing, a way of telling which one, and the word that does: "exam of X", "X exam", "room 5"."""
    said = words(text)
    found = [term(word, language) for word in said]
    told = {(found[i - 1], "noun", found[i + 1]) for i in range(1, len(said) - 1) if said[i] in _OF}
    told |= {(thing, "number", which) for thing, which in pairwise(found) if which.isdigit()}
    if language == "en":
        told |= {(thing, "noun", which) for which, thing in pairwise(found)}
    return {triple for triple in told if all(triple)}


def _root(found: str) -> str:
    """Joins what the stemmer leaves apart, such as "inventor" and "invented"."""
    return found[:_ROOT] if found.isalpha() else found
