"""Mending a question's typing slips, with the documents as the dictionary."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from string import ascii_lowercase

from retoma.apps._documents.cleaning import clean
from retoma.apps._documents.language import LANGUAGES, detect_language
from retoma.apps._index.terms import term

_WORD = re.compile(r"\b[^\W\d_]{5,24}\b")  # a shorter one is a slip away from too many others
_MOST_WORDS = 30


def respell(question: str, holding: Callable[[str], int]) -> str:
    own = detect_language(question)  # which a word or two may not tell
    languages = sorted(LANGUAGES, key=lambda language: language != own)

    def mended(found: re.Match[str]) -> str:
        word = found[0].casefold()
        if not term(word, own) or any(holding(term(word, language)) for language in languages):
            return found[0]
        for language in languages:
            near = {term(other, language): other for other in reversed(list(_slips(word)))}
            uses, best = max((holding(stem), stem) for stem in near)
            if uses:
                return near[best]
        return found[0]

    return _WORD.sub(mended, clean(question), count=_MOST_WORDS)


def _slips(word: str) -> Iterator[str]:
    """Two letters swapped, or one added, left out or mistaken. People seldom get the first one wrong."""
    cuts = [(word[:i], word[i:]) for i in range(1, len(word) + 1)]
    yield from (left + right[1::-1] + right[2:] for left, right in cuts)
    yield from (left + right[1:] for left, right in cuts)
    yield from (left + letter + right for left, right in cuts for letter in ascii_lowercase)
    yield from (left + letter + right[1:] for left, right in cuts for letter in ascii_lowercase)
