"""How well an excerpt, or one of its pieces, answers a question. No I/O.

BM25 sees a bag of words. More signs count here: the question's words falling in one sentence or in the
heading, and its neighbouring words being neighbours in the text too.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import fields, replace
from functools import lru_cache

from retoma.apps._documents.language import Language
from retoma.apps._index import analysis, evidence
from retoma.apps._index.analysis import Piece
from retoma.apps._index.model import Excerpt, Hit
from retoma.apps._index.question import Question, Word

_K1, _B = 1.2, 0.75  # BM25's usual values
_ROOT, _AKIN = 5, 0.5  # letters, and what a word that shares only those counts for
_SENTENCE = 15  # terms

# Shares of a word's weight that are added.
_PHRASE, _WITH_STOP_WORD = 0.5, 0.25
_TITLE, _OPENING, _DEFINING, _COVERED = 0.3, 0.6, 1.0, 0.5
# Factors.
_WITH_CODE, _WITH_FIGURE, _PAST = 1.15, 1.25, 0.7
# What the words' best score, and a cosine of one, add to the reranker's log-odds.
_BY_WORDS, _BY_COSINE = 3.0, 3.0
_SPREAD = 10  # scores are compared by their ratio, which is e when the sums are this far apart

_COPULAS = ("_is", "_are", "mean", "refer", "_e", "_sao", "signific", "cons")
_RELEASE = re.compile(r"(\w+ )?\[?v?\d+\.\d+\.\d+\]?($|:| [-–—(])|vers\w+ \d+\.\d", re.IGNORECASE)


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

    verdict = evidence.weigh(question, excerpt, counts, best)
    return Hit(
        **{field.name: getattr(excerpt, field.name) for field in fields(Excerpt)},
        **verdict._asdict(),
        score=score * (1 + _COVERED * verdict.coverage) * _prior(question, excerpt),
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
        trust = evidence.with_odds(question, hit, relevance, cosine)
        judged.append(replace(hit, score=math.exp(total / _SPREAD), evidence=trust, lacks=lacks))
    return judged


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


@lru_cache(maxsize=50_000)
def _root(found: str) -> str:
    """Joins what the stemmer leaves apart, such as "inventor" and "invented"."""
    return found[:_ROOT] if found.isalpha() else found
