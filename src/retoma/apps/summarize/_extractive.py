"""A summariser with no model: it quotes the sentences that cover most of what a document keeps saying.

Each stem weighs more the more sentences use it, and more again if a heading does. Sentences are
picked one at a time by the weight that they carry, and each pick discounts its own stems, so that
the next one says something else. The summary comes from the author's abstract, conclusion and opening,
and the key points from anywhere.
"""

from __future__ import annotations

import heapq
import math
import re
import textwrap
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from retoma.apps._documents import Document, Unreadable
from retoma.apps._documents.language import Language, detect_language, sentences, stems, words
from retoma.apps._documents.plain import is_finished
from retoma.apps.summarize._selection import Part, Selected, select
from retoma.apps.summarize._summary import KEY_POINTS, KeyPoint, Summary

_SUMMARY_SENTENCES = 3
_OPENING = 12  # statements
_LONGEST_QUOTE = 600  # characters
_SHORTEST_STATEMENT, _LONGEST_STATEMENT = 5, 35  # words
_HEADING_BONUS = 1.5
_SAID_ALREADY = 0.5
_AUTHORS_OWN: dict[Part, float] = {"abstract": 3, "conclusion": 2.5}
_OWN_WORDS = 0.5  # what a sentence of theirs is worth even if the rest never uses its words
# It points at something that the summary will not show.
_POINTING = re.compile(
    r"\b(examples?|for instance|following|above|below|here|see|let's|figure|table \d|th(is|at) case"
    r"|exemplos?|seguintes?|a seguir|acima|abaixo|aqui|veja|vamos|figura|tabela \d|[nd]es[st]e caso)\b"
    r"|https?:",
    re.IGNORECASE,
)
# A sentence that opens with one of these leans on the one before it, and reads badly alone.
_LEANING = frozenset(
    words(
        """it its this that these those they their he she his her but however so then also otherwise thus and
        isso isto esse essa esses essas ele ela eles elas mas porém contudo então também assim e
        likewise similarly instead next now finally note agora depois neste nesse nesta nessa"""
    )
)


_DEFINING = re.compile(r"^(\S+ ){1,5}(is an?|are|é uma?|são) ")


class _Sentence(NamedTuple):
    position: int
    text: str
    place: str
    stems: frozenset[str]
    merit: float
    """How well it would stand alone, whatever it is about."""
    sums_up: bool
    """Whether it is from the abstract or the conclusion."""
    frames: bool
    """Whether it is from those or from the opening, and so may speak for the whole document."""


class Extractive:
    method = "extractive"
    notice = "These summaries are extractive: their sentences are quoted from the documents, with no model."

    def summarise(self, document: Document) -> Summary:
        selected = select(document)
        passages = _quotable(selected)
        language = detect_language(" ".join(one.passage.text for one in passages))
        candidates = _distinct(_sentences(passages, language))
        if not candidates:
            raise Unreadable("empty: it holds no words to summarise")
        weights = _weights(candidates, selected, language)
        framing = [sentence for sentence in candidates if sentence.frames]
        summary = list(
            islice(_ranked(framing, weights), min(_SUMMARY_SENTENCES, math.ceil(len(candidates) / 3)))
        )
        rest = [sentence for sentence in candidates if sentence not in summary]
        # Key points add to the summary; only a short document has to repeat some of it.
        points = [*islice(_ranked(rest, weights), KEY_POINTS), *summary][:KEY_POINTS]
        return Summary(
            language=language,
            summary=" ".join(_quote(sentence) for sentence in sorted(summary)),
            key_points=[KeyPoint(text=_quote(point), place=point.place) for point in sorted(points)],
        )


def _quotable(selected: list[Selected]) -> list[Selected]:
    """The prose; or where there is none, as in a list of short lines or a table, whatever there is."""
    prose = [one for one in selected if one.passage.kind in ("prose", "item") and one.passage.role != "term"]
    return prose or selected


def _sentences(passages: list[Selected], language: Language) -> Iterator[_Sentence]:
    position = statements = 0
    for passage, part, opens_section in passages:
        weight = _AUTHORS_OWN.get(part, 0.7 if passage.level else 1)  # an item leans on its lead-in
        weight *= 1.3 if opens_section else 1
        pieces = passage.text.splitlines()  # code keeps its lines
        for index, text in enumerate(sentence for piece in pieces for sentence in sentences(piece)):
            if found := words(text):
                merit = weight * _merit(text, found, statements, opens_paragraph=index == 0)
                carried = frozenset(stems(text, language) or found)
                sums_up = part in _AUTHORS_OWN
                frames = sums_up or statements < _OPENING
                yield _Sentence(position, text, passage.place, carried, merit, sums_up, frames)
                position += 1
                statements += is_finished(text) and len(found) >= _SHORTEST_STATEMENT


def _distinct(found: Iterator[_Sentence]) -> list[_Sentence]:
    first: dict[frozenset[str], _Sentence] = {}
    for sentence in found:
        first.setdefault(sentence.stems, sentence)
    return list(first.values())


def _merit(text: str, found: list[str], earlier: int, *, opens_paragraph: bool) -> float:
    merit = 1 + 1.5 / (1 + earlier)  # documents say in their first statements what they are about
    if opens_paragraph:
        merit *= 1.2
    if found[0] in _LEANING:
        merit *= 0.6
    if _DEFINING.match(text):
        merit *= 1.3
    if text.endswith(":"):
        merit *= 0.3
    if _POINTING.search(text):
        merit *= 0.6
    if text[0].islower():  # most often the rest of a sentence that a formula or a list cut
        merit *= 0.6
    if not is_finished(text) or text.endswith("?") or len(found) < _SHORTEST_STATEMENT:
        merit *= 0.3
    if len(found) > _LONGEST_STATEMENT:
        merit *= _LONGEST_STATEMENT / len(found)
    letters = sum(map(str.isalpha, text)) + text.count(" ")
    return merit * (letters / len(text)) ** 4  # formulas, code and references read badly


def _weights(candidates: list[_Sentence], selected: list[Selected], language: Language) -> dict[str, float]:
    uses = Counter(stem for sentence in candidates for stem in sentence.stems)
    headed = {stem for p, *_ in selected if p.kind == "heading" for stem in stems(p.text, language)}
    return {stem: math.log(0.1 + n) * (_HEADING_BONUS if stem in headed else 1) for stem, n in uses.items()}


def _ranked(candidates: list[_Sentence], weights: dict[str, float]) -> Iterator[_Sentence]:
    def rank(sentence: _Sentence) -> tuple[float, _Sentence]:
        carried = math.fsum(weights[stem] for stem in sentence.stems)  # the same in any order of the set
        density = carried / (len(sentence.stems) + 4) ** 0.7
        return -sentence.merit * (density + sentence.sums_up * _OWN_WORDS), sentence

    # Scores only fall, so a sentence that still leads after being scored again is the best one.
    queue = sorted(map(rank, candidates))
    while queue:
        fresh = rank(heapq.heappop(queue)[1])
        if queue and queue[0] < fresh:
            heapq.heappush(queue, fresh)
            continue
        for stem in fresh[1].stems:
            weights[stem] *= _SAID_ALREADY
        yield fresh[1]


def _quote(sentence: _Sentence) -> str:
    if len(sentence.text) <= _LONGEST_QUOTE:
        return sentence.text
    return textwrap.wrap(sentence.text[: 2 * _LONGEST_QUOTE], _LONGEST_QUOTE)[0] + "…"
