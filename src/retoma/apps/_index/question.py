"""A question as the search sees it: its words, what each weighs, and what sort of answer it wants. No I/O.

A word weighs more the fewer excerpts hold it. Its place in the sentence says how much an answer may do
without it: a document often has another verb for the same thing, seldom another noun, and hardly ever
another name. Only the small words of grammar are listed here, never those of a subject.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from retoma.apps._documents.cleaning import clean
from retoma.apps._documents.language import LANGUAGES, Language, detect_language, words
from retoma.apps._index.analysis import phrases
from retoma.apps._index.terms import term, unaccented

_MOST_WORDS = 64
_TYPED = re.compile(r"(^|[.!?:]\s)?\W*?([^\W_]+)")  # a word, and whether it starts a sentence
_BEFORE_A_NOUN = frozenset(
    words(
        """a an the my our your their its of on in at with from for into about
        o os as um uma meu minha de do da dos das em no na nos nas num numa com pelo pela sobre"""
    )
)
_DESCRIBES = re.compile("...(est|al|ed|ive|ous|ble|ful)$")
_ALSO_BEFORE_A_VERB = frozenset(words("to para pra pro"))
# These frame a question on any subject. Manuals seldom use some of them, which would make those look telling.
_FRAMING = frozenset(
    words(
        """get make want need know see use kind kinds way ways possible work works mean means happen
        happens faco faz fazer quero preciso sei saber vejo ver pego pegar uso usar consigo existe existem
        jeito funciona funcionam significa acontece explica explique explain tell sabe"""
    )
)
_FRAMING_WEIGHT = 0.5
_FIGURE = re.compile(r"\b(when|how (many|much|long|old|often)|(what|which) (year|day|date|time))\b")
_FIGURE_PT = re.compile(r"\b(quando|quant[oa]s?|que (ano|dia|data|horas?))\b")
_HOW_TO = re.compile(r"\bhow (to|\w+ (i|we|you|one))\b|\bcan (i|we|you)\b|\bcomo\b|\bposso\b|\bhow\W*$")
_DEFINITION = re.compile(r"(what ?(is|are|s)|(o que|o q|oq) (e|eh|sao|significa)|defin[ae]) ")

Role = Literal["name", "noun", "other", "framing"]


class Corpus(NamedTuple):
    excerpts: float
    usual_length: float
    holding: Callable[[str], int]
    """How many excerpts hold a term."""


class Word(NamedTuple):
    typed: str
    role: Role
    weight: float
    is_known: bool
    """Whether any document has it."""


class Question:
    def __init__(self, text: str, corpus: Corpus) -> None:
        self.text, self.corpus = clean(text), corpus
        self.language = detect_language(self.text)
        self.phrases = {language: phrases(words(self.text), language) for language in LANGUAGES}
        self.words: dict[Language, dict[str, Word]] = {language: {} for language in LANGUAGES}
        """By their terms, which depend on the language of the excerpt."""
        roles = dict(_roles(self.text, self.language))
        for typed, role in list(roles.items())[:_MOST_WORDS]:
            for language in LANGUAGES:
                if found := term(typed.casefold(), language):
                    uses = corpus.holding(found)
                    weight = _rarity(uses, corpus) * (_FRAMING_WEIGHT if role == "framing" else 1)
                    self.words[language][found] = Word(typed, role, weight, uses > 0)
        plain = " ".join(map(unaccented, words(self.text)))
        self.asks_how = _HOW_TO.search(plain) is not None
        self.asks_figure = bool(_FIGURE.search(plain) or _FIGURE_PT.search(plain))
        is_bare = len(roles) == len(plain.split())
        self.asks_meaning = len(roles) <= 2 and (is_bare or _DEFINITION.match(plain) is not None)

    @property
    def terms(self) -> list[str]:
        return sorted({found for by_term in self.words.values() for found in by_term})


def _rarity(uses: int, corpus: Corpus) -> float:
    uses = max(1, uses)
    return math.log(1 + (corpus.excerpts - uses + 0.5) / (uses + 0.5))


def _roles(text: str, language: Language) -> Iterator[tuple[str, Role]]:
    """The words that are not stop words."""
    found = _TYPED.findall(text)
    capitals_tell = any(typed.islower() for _, typed in found)
    before = ""
    for number, (stop, typed) in enumerate(found):
        word, is_last = typed.casefold(), number == len(found) - 1
        if term(word, language):
            if capitals_tell and number and not stop and not typed.islower() and not typed.isdigit():
                yield typed, "name"
            elif unaccented(word) in _FRAMING:
                yield typed, "framing"
            elif typed.isdigit() and term(before, language):  # as in "room 5"
                yield typed, "noun"
            elif language == "en" and _DESCRIBES.search(word) and not is_last:
                yield typed, "other"
            elif before in _BEFORE_A_NOUN or (is_last and before in _ALSO_BEFORE_A_VERB):
                yield typed, "noun"
            else:
                yield typed, "other"
        before = word
