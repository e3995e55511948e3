"""Finding a student's subject in the material, however loosely it was asked for, and examples of it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import NamedTuple

from retoma.apps._documents.language import Language, words
from retoma.apps._index import Hit, Index, Quote
from retoma.apps._index.terms import term, terms
from retoma.apps.tutor._phrases import say
from retoma.apps.tutor._state import Source, State
from retoma.apps.tutor._text import fold

_PASSAGES, _MOST_WORDS, _CANDIDATES = 3, 5, 20
_PAIR = re.compile(r"(?:.*\b(?:entre|between) )?([^;]+?) (?:e|and|vs\.?|versus) ([^;]+)", re.IGNORECASE)
_EXAMPLE = re.compile(r"\b(?:ex[ea]mpl[oe]|for instance|such as|e\.g\.|ex[.:]|imagine|suponha|suppose)")


class Found(NamedTuple):
    topic: str
    """As it was found, with any slips mended."""
    hits: list[Hit]
    best: list[Hit]
    """One for each subject."""
    quotes: list[Quote]


@contextmanager
def opened(folder: str) -> Iterator[Index]:
    with Index(folder) as index:
        index.update()
        yield index


def look_up(index: Index, question: str, topic: str) -> Found:
    # "what is X; where does it happen" may add only words that the material lacks.
    for query in dict.fromkeys((question, topic, topic.partition("; ")[0])):
        if hits := [hit for hit in index.search(query, _PASSAGES) if hit.is_evidence]:
            return Found(topic, hits, hits[:1], index.quotes(query, hits))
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


def follow_up(index: Index, question: str, topic: str) -> Found:
    """What answers the question among the passages that are on the topic."""
    question = index.respell(question)
    hits = index.search(question, _CANDIDATES, about=topic)
    hits = [hit for hit in hits if hit.is_evidence and _mentions(hit, topic, wholly=False)][:_PASSAGES]
    return Found(topic, hits, hits[:1], index.quotes(question, hits[:1]))


def examples(index: Index, topic: str) -> list[Source]:
    """The parts of the topic's passages that call themselves examples, and then those that show code."""
    topic = index.respell(topic)
    queries = (topic, f"{topic} exemplo example")
    hits = {hit.ref: hit for query in queries for hit in index.search(query, _CANDIDATES)}
    on_topic = [hit for hit in hits.values() if _mentions(hit, topic, wholly=True)]
    on_topic = on_topic or look_up(index, topic, topic).hits
    # A passage under the topic's own heading is about it. Another may only use the word.
    on_topic.sort(key=lambda hit: not _holds(_title(hit), topic, hit.language))
    found = []
    for hit in on_topic:
        is_titled = re.search("ex[ea]mpl", fold(_title(hit)))
        body = [
            passage for passage in hit.passages if passage.kind != "heading" and passage.role != "exercise"
        ]
        for position, passage in enumerate(body):
            following = body[position + 1 :]
            leads_to_code = following and passage.kind == "prose" and following[0].kind == "code"
            if is_titled or leads_to_code or passage.kind == "code" or _EXAMPLE.search(fold(passage.text)):
                blocks = takewhile(lambda block: block.kind != "prose", following)
                text = "\n".join(part.text for part in (passage, *blocks))
                found.append(Source(path=hit.path, place=passage.place, text=text))
                break
    return found


def _title(hit: Hit) -> str:
    return hit.heading or (hit.passages[0].text if hit.passages[0].kind == "heading" else "")


def _mentions(hit: Hit, topic: str, *, wholly: bool) -> bool:
    wanted, held = (set(terms(text, hit.language)) for text in (topic, f"{hit.path} {hit.in_context}"))
    return bool(wanted & held) and (wanted <= held or not wholly)


def _holds(text: str, topic: str, language: Language) -> bool:
    return set(terms(topic, language)) <= set(terms(text, language))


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


def source(text: Hit | Quote) -> Source:
    return Source(path=text.path, place=text.place, text=text.text)


def citation(source: Source, language: Language) -> str:
    unit, _, number = source["place"].partition(" ")
    return f"{source['path']}, {say(unit, language)} {number}"


def quoted(sources: list[Source], language: Language) -> str:
    return "\n".join(f"“{source['text']}” ({citation(source, language)})" for source in sources)


def numbered(sources: list[Source], state: State) -> str:
    """For a model to cite. The numbers go on from those of the turn's earlier calls."""
    first = 1 + sum(len(earlier["sources"]) for earlier in state["outcomes"])
    return "\n".join(
        f"[{n}] {source['text']} ({citation(source, state['language'])})"
        for n, source in enumerate(sources, first)
    )
