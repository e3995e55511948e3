"""English and Portuguese text: its language, its sentences and the stems of the words that carry meaning."""

from __future__ import annotations

import re
import threading
import unicodedata
from functools import lru_cache
from typing import Literal

import Stemmer  # type: ignore[import-not-found]

Language = Literal["en", "pt"]
LANGUAGES: tuple[Language, ...] = ("en", "pt")

_WORD = re.compile(r"[^\W_]+")


def words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


_STOP_WORDS: dict[Language, frozenset[str]] = {
    "en": frozenset(
        words(
            """a about above after again against all also although am among an and another any are as at be
            because been before being below between both but by can cannot could d did do does doing don
            down during each either even ever every few for from further had has have having he her here
            hers herself him himself his how however i if in into is it its itself just ll m many may me
            might more most much must my neither no nor not now of off on once one only onto or other our
            ours out over own re s same shall she should since so some still such t than that the their
            theirs them themselves then there therefore these they this those though through thus to too
            under until up upon us ve very was we were what when where whether which while who whom whose
            why will with within without would yet you your yours
            cant didn didnt doesn doesnt dont hows im isn isnt please pls u whats wheres"""
        )
    ),
    "pt": frozenset(
        words(
            """a à agora ainda além algum alguma algumas alguns antes ao aos apenas após aquela aquelas
            aquele aqueles aqui aquilo as às assim até cada com como contra cuja cujo da das de dela delas
            dele deles depois desde dessa desse desta deste deve devem do dos durante e é ela elas ele eles
            em embora enquanto então entre era eram essa essas esse esses esta está estão estar estas estava
            este estes eu foi for foram fosse há havia isso isto já la lhe lhes lo mais mas me menos mesma
            mesmo meu minha muita muitas muito muitos na não nas nem nessa nesse nesta neste no nos nós
            nossa nosso num numa o onde os ou outra outras outro outros para pela pelas pelo pelos pode
            podem pois por porém porque quais qual qualquer quando quanto que quem são se seja sem sendo ser
            será seria seu seus sido só sob sobre sua suas tal também tão te tem têm ter teve tinha toda
            todas todo todos tudo um uma umas uns você vocês
            cade eh oq pfv pq pra pras pro q qdo qto ta tb tbm vc vcs posso podemos"""
        )
    ),
}

# These never end a sentence; those after them do not when a number follows.
_TITLES = frozenset(
    words("mr mrs ms dr dra drs sr sra srs srta prof profa st sto sta exmo exma av eng vs cf mt")
)
_BEFORE_NUMBER = frozenset(
    words(
        """art arts cap ch fig no nº n p pp pág págs vol sec séc tab tel eq inc approx aprox ca ed al ex jan
        feb fev mar apr abr jun jul aug ago sep sept set oct out nov dec dez"""
    )
)
_STOP = re.compile(r"(?<![.!?…])[.!?…]+[\"'”’»)\]]*(?:\[\d+\])* +(?=[\"'“‘«(\[¿—–-]* ?(\w))|[。！？]")
_LAST_WORD = re.compile(r"[\w.]*$")
_INITIALS = re.compile(r"(?:[^\W\d]\.)+[^\W\d]|[A-ZÀ-Ý]")
_STEMMERS: dict[Language, Stemmer.Stemmer] = {
    "en": Stemmer.Stemmer("english"),
    "pt": Stemmer.Stemmer("portuguese"),
}
_STEMMING = threading.Lock()  # a stemmer keeps state between calls


def detect_language(text: str) -> Language:
    """The likelier of the two languages; English when nothing tells."""
    english, portuguese = _STOP_WORDS["en"], _STOP_WORDS["pt"]
    lead = sum((word in portuguese) - (word in english) for word in words(text[:50_000]))
    return "pt" if lead > 0 or (lead == 0 and re.search("[ãõç]", text)) else "en"


def sentences(text: str) -> list[str]:
    """Split one clean paragraph, but not at abbreviations, initials or decimal points."""
    found, start = [], 0
    for stop in _STOP.finditer(text):
        if _ends_sentence(text, stop):
            found.append(text[start : stop.end()].strip())
            start = stop.end()
    return [sentence for sentence in (*found, text[start:].strip()) if sentence]


def stems(text: str, language: Language) -> list[str]:
    """The stems of the words that are not stop words, in order and without accents."""
    return [_stem(word, language) for word in words(text) if word not in _STOP_WORDS[language]]


def _ends_sentence(text: str, stop: re.Match[str]) -> bool:
    following = stop[1] or ""
    if not stop[0].startswith(". "):
        return not following.islower()
    last = _LAST_WORD.findall(text[max(0, stop.start() - 30) : stop.start()])[0]
    if last.lower() in _TITLES or _INITIALS.fullmatch(last):
        return False
    if following.islower():  # names such as "iPhone" start sentences too, but abbreviations are short
        return len(last) > 4 and last.lower() not in _BEFORE_NUMBER
    return not (following.isdigit() and last.lower() in _BEFORE_NUMBER)


@lru_cache(maxsize=100_000)
def _stem(word: str, language: Language) -> str:
    with _STEMMING:
        stem = _STEMMERS[language].stemWord(word)
    return "".join(c for c in unicodedata.normalize("NFD", stem) if not unicodedata.combining(c))
