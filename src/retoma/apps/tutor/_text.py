"""A student's text, made easy to match."""

from __future__ import annotations

import re
import unicodedata

_SIGNS = dict(zip("−–—‑×·⋅∙∗✕✖÷⁄’‘`´＋＝", "----*******÷/''''+=", strict=True))

_SHORTHAND = {
    short: full
    for shorts, full in {
        "oq oque": "o que",
        "qnt qnto qto qt": "quanto",
        "qnts qntos qtos": "quantos",
        "qnd qndo qdo": "quando",
        "pq": "por que",
        "vc": "você",
        "eh": "é",
        "nd": "nada",
        "tb tbm": "também",
        "mt mto": "muito",
        "msm": "mesmo",
        "agr": "agora",
        "dps": "depois",
        "hj": "hoje",
        "td": "tudo",
        "cmg": "comigo",
        "wat wut": "what",
        "ur": "your",
        "abt": "about",
    }.items()
    for short in shorts.split()
}
# Capitals may be an acronym.
_SHORT_WORD = re.compile(r"(?<![\w-])[A-Za-z][a-z]{1,4}(?![\w-])")
_LETTERS = {"q": "que", "n": "não", "ñ": "não", "d": "de", "u": "you", "r": "are"}
_SHORT_LETTER = re.compile(r"(?<!\S)(?<![-+*/^=] )[qnñdur](?= [^\W_xyz]|$)")
_BLANK = re.compile(r"(?<=[-+*/x×÷] )[?_]+(?= ?=)|(?<!\S)[?_]+(?= ?[-+*/x×÷] ?[0-9]+ ?=)")


def tidy(text: str) -> str:
    """Composed accents and single spaces. A line break ends a sentence."""
    # An undecodable "×" must not become "?", which would end a calculation early.
    text = unicodedata.normalize("NFC", re.sub("[\ud800-\udfff]", "\ufffd", text))
    text = "".join(c for c in text if c.isspace() or unicodedata.category(c) not in ("Cc", "Cf"))
    return "\n".join(" ".join(line.split()) for line in text.splitlines() if line.strip())


def in_full(text: str) -> str:
    """With the shorthand of text messages, such as "oq eh", written out, and a letter for "2 + ? = 5"."""
    text = _BLANK.sub("y", text)
    text = _SHORT_WORD.sub(lambda found: _SHORTHAND.get(found[0].lower(), found[0]), text)
    # In "solve 2n = 8 for n" the letter is a variable.
    variables = set(re.findall(r"[-+*/^=0-9] ?([a-z]) ?(?=[-+*/^=]|$)|\b([a-z]) ?[-+*/^=]", text))
    kept = {letter for pair in variables for letter in pair}
    return _SHORT_LETTER.sub(lambda found: found[0] if found[0] in kept else _LETTERS[found[0]], text)


def fold(text: str) -> str:
    """Lower case, with no accents and one form of each sign. Every character keeps its position."""
    return "".join(_SIGNS.get(c) or (_bare(c) if c.isalpha() else c) for c in text)


def _bare(letter: str) -> str:
    return unicodedata.normalize("NFD", letter.lower())[0]


def pattern(source: str) -> re.Pattern[str]:
    """A regular expression over several lines: a line break and its indent are dropped, spaces are not."""
    return re.compile(re.sub(r"\n *", "", source))
