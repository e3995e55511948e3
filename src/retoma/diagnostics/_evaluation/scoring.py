"""How right one output is: its answer against those expected, and its sources."""

from __future__ import annotations

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from retoma.diagnostics._evaluation.cases import Case

_ARTICLES = {"en": {"a", "an", "the"}, "pt": {"o", "a", "os", "as", "um", "uma", "uns", "umas"}}
_CITATION = re.compile(r"(?<=\S)\s*\[\d+(, ?\d+)*\]")
# SQuAD drops these with all other punctuation, and so takes 3.5 for 35, -4 for 4 and 1/2 for 12.
_DECIMAL_MARK = re.compile(r"(?<=\d)[.,](?=\d)(?!\d{3}\b)|(?<=\b0)[.,](?=\d)")
_MINUS = re.compile(r"(?<!\S)[-−](?=\d)|(?<=\d)[-−–](?=\d)")
_BETWEEN_DIGITS = re.compile(r"(?<=\d)[/:](?=\d)")
_LAST_ZEROS = re.compile(r"⋅0+(?![\d⋅])|(⋅\d*[1-9])0+(?![\d⋅])")  # pandas saves 1822 as 1822.0


class Source(NamedTuple):
    path: str
    text: str


def words(text: str, language: str) -> list[str]:
    """SQuAD's normalisation, for any script's punctuation and for the language's own articles."""
    text = _CITATION.sub("", unicodedata.normalize("NFC", text).casefold())
    bare = _LAST_ZEROS.sub(r"\1", _DECIMAL_MARK.sub("⋅", text))  # to signs that are not punctuation
    bare = _BETWEEN_DIGITS.sub("⊘", _MINUS.sub("⊖", bare))
    found = "".join(c for c in bare if not _is_punctuation(c)).split() or text.split()
    return [word for word in found if word not in _ARTICLES[language]] or found  # "A" may be the answer


def _is_punctuation(character: str) -> bool:
    return character in string.punctuation or unicodedata.category(character).startswith("P")


def score_answer(answer: str | None, expected: Sequence[str], language: str) -> dict[str, float]:
    """Each measure takes its best over the expected answers."""
    given = words(answer or "", language)
    if not expected:
        return dict.fromkeys(("exact_match", "f1", "contains"), float(not given))
    wanted = [words(text, language) for text in expected]
    return {
        "exact_match": float(given in wanted),
        "f1": max(_f1(given, one) for one in wanted),
        "contains": float(any(_within(one, given) for one in wanted)),
    }


def score_sources(sources: Sequence[Source], case: Case, language: str) -> dict[str, float]:
    """Nothing, for a case in which there is nothing to find."""
    if not (case["sources"] or case["answers"] or "paragraph" in case):
        return {}
    hits = [_is_expected(source, case, language) for source in sources[:5]]
    return {"recall_at_1": float(any(hits[:1])), "recall_at_5": float(any(hits))}


def _is_expected(source: Source, case: Case, language: str) -> bool:
    if case["sources"]:
        return any(_same_file(source.path, path) for path in case["sources"])
    text = words(source.text, language)
    if "paragraph" in case:
        paragraph = words(case["paragraph"], language)
        return _within(text, paragraph) or _within(paragraph, text)
    return any(_within(words(answer, language), text) for answer in case["answers"])


def _same_file(one: str, other: str) -> bool:
    """Either may leave out the folders that lead to it."""
    ends = zip(reversed(_parts(one)), reversed(_parts(other)), strict=False)
    return bool(same := [a == b for a, b in ends]) and all(same)


def _parts(path: str) -> list[str]:
    parts = re.split(r"[/\\]", unicodedata.normalize("NFC", path).casefold())
    return [part for part in parts if part not in ("", ".")]


def _within(part: list[str], whole: list[str]) -> bool:
    return bool(part) and f" {' '.join(part)} " in f" {' '.join(whole)} "


def _f1(given: list[str], wanted: list[str]) -> float:
    shared = (Counter(given) & Counter(wanted)).total()
    return 2 * shared / (len(given) + len(wanted))
