"""Choosing the sources, and making drafts whose citations are checked against them. No I/O."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from retoma.apps._documents.language import detect_language, words
from retoma.apps._index import Excerpt
from retoma.apps._index.terms import terms
from retoma.apps.ask._notes import say
from retoma.apps.ask._state import Citation, Draft, Quoted, Source, State

MOST_SOURCES = 5

_CHARACTERS_A_TOKEN = 3  # English has about four, and Portuguese fewer
_TELLING = 5  # distinct words
_MARK = re.compile(r"`[^`]*`| ?\[(\d{1,9}(?: *[,;–-] *\d{1,9})*)\]")  # brackets in code are not citations
_OTHER_MARK = re.compile(r"`[^`]*`|[\[【](?:source |fonte |\^)?(\d{1,9})(?:†[^\]】]{0,40})?[\]】]", re.I)
_FOOTNOTE = re.compile(r"(?s:```.*?```)|(?<!\w)(\d*)\[(\d+)\]")
_FIGURE = re.compile(r"\d+(?:[.,]\d+)*")


def distinct(excerpts: Sequence[Excerpt]) -> list[Excerpt]:
    """The first five, leaving out any whose words a better one already has, in the same order."""
    kept: dict[str, Excerpt] = {}
    for excerpt in excerpts:
        wording = f" {' '.join(words(excerpt.text))} "
        if not any(wording in other for other in kept):
            kept[wording] = excerpt
    return list(kept.values())[:MOST_SOURCES]


def assemble(sources: Sequence[Source], tokens: int) -> list[str]:
    """The best sources that fit, numbered for the model. The first is cut short rather than left out."""
    room, blocks = tokens * _CHARACTERS_A_TOKEN, list[str]()
    for number, source in enumerate(sources, 1):
        block = f"[{number}] {source['path']}, {source['place']}\n{_without_footnotes(source['text'])}"
        if blocks and len(block) > room:
            break
        blocks.append(block[:room])
        room -= len(block) + 2
    return blocks


def quotation(quotes: Sequence[Quoted], refs: Sequence[str], sources: list[Source]) -> Draft | None:
    """The offline answer. `refs` are those of `sources`."""
    cited = [(quote, refs.index(quote["ref"]) + 1) for quote in quotes if quote["ref"] in refs]
    if not cited:
        return None
    places = dict.fromkeys((number, quote["place"]) for quote, number in cited)
    marked = [_marked(quote["text"], number) for quote, number in cited]
    return Draft(
        text=("\n\n" if any("\n" in text for text in marked) else " ").join(marked),
        citations=[Citation(number=n, path=sources[n - 1]["path"], place=place) for n, place in places],
        sources=sources,
        written_by="quotation",
        problems=[],
        doubts=[],
    )


def check(text: str, state: State, sources: list[Source], shown: int) -> Draft:
    """A draft of `text`, whose writer saw the first `shown` sources. Citations of others are removed."""
    numbers, language = cited_numbers(text), state["language"]
    real = [number for number in numbers if 1 <= number <= shown]
    problems = [say("unknown_source", language, number=n) for n in numbers if n not in real]
    if real and all(_is_unrelated(without_marks(text), sources[n - 1]["text"]) for n in real):
        problems.append(say("unrelated", language))

    def kept(mark: re.Match[str]) -> str:
        return "".join(f" [{n}]" for n in _numbers(mark) if n in real) if mark[1] else mark[0]

    return Draft(
        text=_MARK.sub(kept, text).strip(),
        citations=[
            Citation(number=n, path=sources[n - 1]["path"], place=sources[n - 1]["place"]) for n in real
        ],
        sources=sources,
        written_by="model",
        problems=problems if numbers else [say("uncited", language)],
        doubts=list(_doubts(without_marks(text), state, {n: sources[n - 1] for n in real})),
    )


def cited_numbers(text: str) -> list[int]:
    return sorted({number for mark in _MARK.finditer(text) for number in _numbers(mark)})


def with_usual_marks(text: str) -> str:
    """Models have habits of their own, such as "[Source 1]" and "【1†L4】", which all mean "[1]"."""
    return _OTHER_MARK.sub(lambda mark: f"[{mark[1]}]" if mark[1] else mark[0], text)


def without_marks(text: str) -> str:
    return _MARK.sub(lambda mark: "" if mark[1] else mark[0], text)


def _numbers(mark: re.Match[str]) -> Iterator[int]:
    for first, last in re.findall(r"(\d+)(?: *[–-] *(\d+))?", mark[1] or ""):
        is_range = last and 0 < int(last) - int(first) < MOST_SOURCES
        yield from range(int(first), int(last) + 1) if is_range else map(int, filter(None, (first, last)))


def _is_unrelated(claim: str, source: str) -> bool:
    """A translation, or an answer as short as "Yes", may share no word with its source and still be true."""
    language = detect_language(source)
    said = set(terms(claim, language))
    return (
        detect_language(claim) == language
        and len(said) >= _TELLING
        and said.isdisjoint(terms(source, language))
    )


def _doubts(claim: str, state: State, cited: dict[int, Source]) -> Iterator[str]:
    """Only doubts, since a true answer may add figures up or translate its source."""
    given = " ".join([state["question"], *(f"{s['path']} {s['place']} {s['text']}" for s in cited.values())])
    known = {re.sub(r"\D", "", figure) for figure in _FIGURE.findall(given)}
    figures = dict.fromkeys(_FIGURE.findall(re.sub(r"(?m)^\d+[.)] ", "", claim)))
    if cited and (unknown := [figure for figure in figures if re.sub(r"\D", "", figure) not in known]):
        yield say("figures", state["language"], figures=", ".join(unknown))
    for number, source in cited.items():
        language = detect_language(source["text"])
        if set(terms(claim, language)).isdisjoint(terms(source["text"], language)):
            yield say("no_word", state["language"], number=number)


def _marked(quote: str, number: int) -> str:
    """After a block the mark has a line of its own, so that it is not copied with a command."""
    gap = "\n" if "\n" in quote else " "
    return f"{_without_footnotes(quote)}{gap}[{number}]"


def _without_footnotes(text: str) -> str:
    """A document's own `[3]` would be taken for a citation; its code and its `items[3]` stay as they are."""
    return _FOOTNOTE.sub(lambda found: f"{found[1]}({found[2]})" if found[2] else found[0], text)
