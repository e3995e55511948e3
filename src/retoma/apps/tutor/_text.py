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
        "wat wut": "what",
    }.items()
    for short in shorts.split()
}
# Capitals may be an acronym, and a lone letter a variable.
_SHORT_WORD = re.compile(r"(?<![\w-])[A-Za-z][a-z]{1,4}(?![\w-])")
_SHORT_THAT = re.compile(r"\b(o|quanto|qual|por|pra) q\b", re.IGNORECASE)
_SHORT_NOT = re.compile(r"\b[nñ](?= (?:entend|sei\b|consig|t[oô]\b|estou|tenho))", re.IGNORECASE)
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
    return _SHORT_NOT.sub("não", _SHORT_THAT.sub(r"\1 que", text))


def fold(text: str) -> str:
    """Lower case, with no accents and one form of each sign. Every character keeps its position."""
    return "".join(_SIGNS.get(c) or (_bare(c) if c.isalpha() else c) for c in text)


def _bare(letter: str) -> str:
    return unicodedata.normalize("NFD", letter.lower())[0]


def pattern(source: str) -> re.Pattern[str]:
    """A regular expression over several lines: a line break and its indent are dropped, spaces are not."""
    return re.compile(re.sub(r"\n *", "", source))
