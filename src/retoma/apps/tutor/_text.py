"""A student's text, made easy to match."""

from __future__ import annotations

import re
import unicodedata

_SIGNS = dict(zip("−–—‑×·⋅∙∗✕✖÷⁄’‘`´＋＝", "----*******÷/''''+=", strict=True))


def tidy(text: str) -> str:
    """Composed accents and single spaces. A line break ends a sentence."""
    text = unicodedata.normalize("NFC", text.encode(errors="replace").decode())
    text = "".join(c for c in text if c.isspace() or unicodedata.category(c) not in ("Cc", "Cf"))
    return "\n".join(" ".join(line.split()) for line in text.splitlines() if line.strip())


def fold(text: str) -> str:
    """Lower case, with no accents and one form of each sign. Every character keeps its position."""
    return "".join(_SIGNS.get(c) or (_bare(c) if c.isalpha() else c) for c in text)


def _bare(letter: str) -> str:
    return unicodedata.normalize("NFD", letter.lower())[0]


def pattern(source: str) -> re.Pattern[str]:
    """A regular expression over several lines: a line break and its indent are dropped, spaces are not."""
    return re.compile(re.sub(r"\n *", "", source))
