"""A summariser with no model: it quotes the sentences that cover most of what a document keeps saying.

Each stem weighs more the more sentences use it, and more again if a heading does. Sentences are
picked one at a time by the weight that they carry, and each pick discounts its own stems, so that
the next one says something else.
"""

from __future__ import annotations

import heapq
import math
import textwrap
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from retoma.apps._documents import Document, Passage, Unreadable
from retoma.apps._documents.language import Language, detect_language, sentences, stems, words
from retoma.apps._documents.plain import is_finished
from retoma.apps.summarize._summary import KEY_POINTS, KeyPoint, Summary

_SUMMARY_SENTENCES = 3
_LONGEST_QUOTE = 600  # characters
_SHORTEST_STATEMENT, _LONGEST_STATEMENT = 5, 35  # words
_HEADING_BONUS = 1.5
_SAID_ALREADY = 0.5
# A sentence that opens with one of these leans on the one before it, and reads badly alone.
_LEANING = frozenset(
    words(
        """it its this that these those they their he she his her but however so then also otherwise thus and
        isso isto esse essa esses essas ele ela eles elas mas porém contudo então também assim e"""
    )
)


class _Sentence(NamedTuple):
    position: int
    text: str
    place: str
    stems: frozenset[str]
    merit: float
    """How well it would stand alone, whatever it is about."""


class Extractive:
    method = "extractive"
    notice = "These summaries are extractive: their sentences are quoted from the documents, with no model."

    def summarise(self, document: Document) -> Summary:
        passages = _quotable(document)
        language = detect_language(" ".join(passage.text for passage in passages))
        candidates = _distinct(_sentences(passages, language))
        if not candidates:
            raise Unreadable("empty: it holds no words to summarise")
        ranking = _ranked(candidates, _weights(candidates, document, language))
        best = list(islice(ranking, _SUMMARY_SENTENCES + KEY_POINTS))
        summary = best[: min(_SUMMARY_SENTENCES, math.ceil(len(candidates) / 3))]
        # Key points add to the summary; only a short document has to repeat some of it.
        points = (best[len(summary) :] + summary)[:KEY_POINTS]
        return Summary(
            language=language,
            summary=" ".join(_quote(sentence) for sentence in sorted(summary)),
            key_points=[KeyPoint(text=_quote(point), place=point.place) for point in sorted(points)],
        )


def _quotable(document: Document) -> list[Passage]:
    """The prose; or where there is none, as in a list of short lines or a table, whatever there is."""
    return [passage for passage in document.passages if passage.kind == "prose"] or list(document.passages)


def _sentences(passages: list[Passage], language: Language) -> Iterator[_Sentence]:
    position = 0
    for passage in passages:
        pieces = passage.text.splitlines()  # code keeps its lines
        for index, text in enumerate(sentence for piece in pieces for sentence in sentences(piece)):
            if found := words(text):
                merit = _merit(text, found, position, opens_paragraph=index == 0)
                yield _Sentence(
                    position, text, passage.place, frozenset(stems(text, language) or found), merit
                )
                position += 1


def _distinct(found: Iterator[_Sentence]) -> list[_Sentence]:
    first: dict[frozenset[str], _Sentence] = {}
    for sentence in found:
        first.setdefault(sentence.stems, sentence)
    return list(first.values())


def _merit(text: str, found: list[str], position: int, *, opens_paragraph: bool) -> float:
    merit = 1 + 1 / (1 + position)  # documents say early what they are about
    if opens_paragraph:
        merit *= 1.2
    if found[0] in _LEANING:
        merit *= 0.6
    if not is_finished(text) or text.endswith("?") or len(found) < _SHORTEST_STATEMENT:
        merit *= 0.3
    if len(found) > _LONGEST_STATEMENT:
        merit *= _LONGEST_STATEMENT / len(found)
    letters = sum(map(str.isalpha, text)) + text.count(" ")
    return merit * (letters / len(text)) ** 2  # formulas, code and references read badly


def _weights(candidates: list[_Sentence], document: Document, language: Language) -> dict[str, float]:
    uses = Counter(stem for sentence in candidates for stem in sentence.stems)
    headed = {stem for p in document.passages if p.kind == "heading" for stem in stems(p.text, language)}
    return {stem: math.log(0.1 + n) * (_HEADING_BONUS if stem in headed else 1) for stem, n in uses.items()}


def _ranked(candidates: list[_Sentence], weights: dict[str, float]) -> Iterator[_Sentence]:
    def rank(sentence: _Sentence) -> tuple[float, _Sentence]:
        carried = math.fsum(weights[stem] for stem in sentence.stems)  # the same in any order of the set
        return -sentence.merit * carried / (len(sentence.stems) + 4) ** 0.7, sentence

    # Scores only fall, so a sentence that still leads after being scored again is the best one.
    queue = sorted(map(rank, candidates))
    while queue:
        fresh = rank(heapq.heappop(queue)[1])
        if queue and queue[0] < fresh:
            heapq.heappush(queue, fresh)
            continue
        yield fresh[1]
        for stem in fresh[1].stems:
            weights[stem] *= _SAID_ALREADY


def _quote(sentence: _Sentence) -> str:
    if len(sentence.text) <= _LONGEST_QUOTE:
        return sentence.text
    return textwrap.wrap(sentence.text[: 2 * _LONGEST_QUOTE], _LONGEST_QUOTE)[0] + "…"
