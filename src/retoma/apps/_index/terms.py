"""From words to the terms that are indexed, which are the same whether or not the accents were typed."""

from __future__ import annotations

import re
import unicodedata
from functools import lru_cache

from retoma.apps._documents.language import Language, stems, words

# The Portuguese stemmer and stop words need these accents, so they are put back once all are taken off.
_ENDINGS = {
    "ao": "ão",
    "cao": "ção",
    "oes": "ões",
    "coes": "ções",
    "encia": "ência",
    "encias": "ências",
    "ancia": "ância",
    "avel": "ável",
    "ivel": "ível",
}
_ENDING = re.compile(rf"(?<=.)(?:{'|'.join(_ENDINGS)})$")
_ACCENTED = words("além após até há já porém será só também você vocês")
_BORROWED_PLURAL = re.compile(r"(?<=..[bcdfgkmprt])s$")  # as in "links", which the stemmer leaves
_LONGEST_WORD = 60
_HUMPED = re.compile(r"\b[A-Za-z]*(?:[a-z][A-Z]|[A-Z]{2}[a-z]{2})[A-Za-z]*\b")
_HUMP = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def terms(text: str, language: Language) -> list[str]:
    """In order, without stop words."""
    return [found for word in words(text) if (found := term(word, language))]


def inner_terms(text: str, language: Language) -> list[str]:
    """Those of the words inside names such as `StaticFiles`, which people ask about in plain words."""
    return terms(" ".join(_HUMP.findall(" ".join(_HUMPED.findall(text)))), language)


@lru_cache(maxsize=200_000)
def term(word: str, language: Language) -> str:
    """Empty for a stop word."""
    word = unaccented(word[:_LONGEST_WORD])
    if language == "pt":
        word = _RESPELT.get(word) or _ENDING.sub(lambda found: _ENDINGS[found[0]], word)
        word = _BORROWED_PLURAL.sub("", word)
    return "".join(stems(word, language))


def unaccented(word: str) -> str:
    if word.isascii():
        return word
    return "".join(c for c in unicodedata.normalize("NFKD", word) if not unicodedata.combining(c))


_RESPELT = {unaccented(word): word for word in _ACCENTED}
