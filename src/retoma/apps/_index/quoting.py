"""Choosing what to quote from the hits. No I/O.

The piece that best matches the question is the anchor, and `extent` says what goes with it. A heading or a
question is never an anchor, but points to what is under it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from retoma.apps._index import analysis, evidence, extent, layout, ranking
from retoma.apps._index.analysis import Piece
from retoma.apps._index.model import Hit, Quote
from retoma.apps._index.question import Question
from retoma.apps._index.terms import terms

_QUOTES, _NEARLY_AS_GOOD = 2, 0.5
_ROOM, _LEAST_ROOM = 860, 200  # characters: for a whole answer, and for a second quote to be worth adding
_SETS_A_TASK = re.compile(r"(Define|Describe|Defina|Calcul\w+|Determine) ")  # or else gives an instruction
_CONTENTS = re.compile(r"(table of )?contents|see also|sumário|índice|veja também", re.IGNORECASE)
_STATES = re.compile(r"\b(is|are|was|were|é|são|foi|será)\b", re.IGNORECASE)


class _Anchor(NamedTuple):
    merit: float
    hit: Hit
    at: int
    """Its position among the hit's pieces."""


def quotes(question: Question, hits: Sequence[Hit]) -> list[Quote]:
    """What is around the best anchor, and around one more if that comes close to it."""
    anchors = [anchor for hit in hits for anchor in _weighed(question, hit, hit.score / hits[0].score)]
    anchors.sort(key=lambda anchor: -anchor.merit)
    chosen: list[Quote] = []
    quoted: set[str] = set()
    room = _ROOM
    settled = _fullness(question, anchors[0].hit, anchors[0].at) if anchors else 0

    def is_wanted(hit: Hit, piece: Piece) -> bool:
        return piece.text not in quoted and not evidence.is_about_another(question, hit, piece)

    for merit, hit, at in anchors:
        if len(chosen) == _QUOTES or merit < _NEARLY_AS_GOOD * anchors[0].merit:
            break
        pieces = analysis.pieces(hit)
        is_relevant = ranking.support(question, pieces[at], hit.language) > 0 or at == extent.first_of_body(
            pieces
        )
        is_lesser = hit is anchors[0].hit and _fullness(question, hit, at) < settled
        if chosen and (is_lesser or not is_relevant or not is_wanted(hit, pieces[at])):
            continue
        wanted = [n for n in extent.around(question, hit, at) if n == at or is_wanted(hit, pieces[n])]
        text, shown = layout.fit(hit, wanted, at, max(room, _LEAST_ROOM), question.words[hit.language])
        if chosen and len(text) > room:
            continue
        chosen.append(Quote(text, hit.ref, hit.path, shown[0].passage.place))
        quoted.update(piece.text for piece in shown)
        room -= len(text)
    return chosen


def _fullness(question: Question, hit: Hit, at: int) -> int:
    """One for having all the question's words, with its context, and one for being the definition."""
    pieces = analysis.pieces(hit)
    held = {*pieces[at].terms, *extent.introduction(hit, at), *analysis.labels(hit)}
    return ranking.defines(question, pieces[at], hit.language) + (question.words[hit.language].keys() <= held)


def has_answer(question: Question, hit: Hit) -> bool:
    """False if the question's words are only in titles and questions that lead to nothing."""
    pieces = analysis.pieces(hit)
    refused = [piece for piece in pieces if not _may_answer(question, hit, piece)]
    if any(ranking.support(question, p, hit.language) for p in refused if p.passage.kind != "heading"):
        return any(anchor.merit for anchor in _anchors(question, hit))
    return len(refused) < len(pieces)


def _weighed(question: Question, hit: Hit, standing: float) -> list[_Anchor]:
    """A hit's best anchor stands as the hit does, and the others in proportion to it."""
    anchors = list(_anchors(question, hit))
    best = max((anchor.merit for anchor in anchors), default=0)
    return [a._replace(merit=(a.merit / best if best else 1) * standing**2) for a in anchors]


def _anchors(question: Question, hit: Hit) -> Iterator[_Anchor]:
    """Words that a heading or a question above it has count for a piece as its own do."""
    pieces = analysis.pieces(hit)
    above = Piece("", pieces[0].passage, analysis.title(hit) if hit.heading else [], set())
    for at, piece in enumerate(pieces):
        if not _may_answer(question, hit, piece):
            if piece.asks or piece.passage.kind == "heading" or piece.passage.role == "header":
                above = piece
            continue
        is_next_item = piece.passage.kind == above.passage.kind == "item" and above.asks
        if piece.passage.kind == "heading" or (is_next_item and _is_sibling(piece, above)):
            above = above._replace(terms=[])
        inherited = ranking.support(question, above, hit.language)
        new = ranking.support(question, piece, hit.language, above.terms)
        own = ranking.support(question, piece, hit.language)
        yield _Anchor(max(own, inherited + new), hit, at)


def _is_sibling(piece: Piece, other: Piece) -> bool:
    return piece.passage is not other.passage and piece.passage.level <= other.passage.level


def _may_answer(question: Question, hit: Hit, piece: Piece) -> bool:
    if piece.asks or piece.passage.role == "exercise":
        return False
    if piece.passage.role == "header":
        return piece is analysis.pieces(hit)[-1]
    if piece.passage.kind == "item" and _CONTENTS.fullmatch(hit.heading or hit.passages[0].text):
        return not piece.text[-1].isalpha()
    asked = question.words[hit.language].keys()
    adds_nothing = asked >= set(piece.terms)
    if _SETS_A_TASK.match(piece.text) and asked >= set(piece.terms[1:]):
        return False
    if piece.passage.kind == "heading":
        return not adds_nothing and _states_a_fact(question, hit, piece)
    # An entry in a table of contents. A full sentence may be the "yes" that was asked for.
    is_entry = piece.passage.kind in ("prose", "item") and piece.text[-1].isalpha() and bool(piece.terms)
    return not (adds_nothing and is_entry and piece.passage.role != "term")


def _states_a_fact(question: Question, hit: Hit, heading: Piece) -> bool:
    """As "Rent: 900" does, which a plain file shows no differently from a title."""
    asked = question.words[hit.language].keys() & heading.terms
    body = [piece for piece in analysis.pieces(hit) if piece.passage.kind != "heading"]
    if not asked or any(asked <= set(piece.terms) for piece in body):
        return False
    key, colon, _ = heading.text.rpartition(":")
    if colon and not asked.isdisjoint(terms(key, hit.language)):
        return True
    after = heading.terms[min(map(heading.terms.index, asked)) :]
    is_marked = heading.passage.level > 0  # or else only its shortness made it a heading
    return bool(_STATES.search(heading.text)) or (not is_marked and not "".join(after).isalpha())
