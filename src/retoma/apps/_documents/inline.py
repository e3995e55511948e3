"""How a line of plain text says what the page says by position or by a stroke.

Every format hands its text over as runs with marks, so that 2^10, H₂O, 1554[2] and ~~10 May~~ are
written one way.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from itertools import groupby
from typing import Literal, NamedTuple

Mark = Literal["raised", "lowered", "note", "struck"]

_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_ORDINALS = {"o": "º", "a": "ª", "os": "ºs", "as": "ªs"} | {end: end for end in ("st", "nd", "rd", "th")}
_ALREADY_RAISED = re.compile(r"[®™©°ºª*†‡′'’]+|\[.*\]")
_ONE_TERM = re.compile(r"\d+(?:[.,]\d+)?|[^\W\d]|[∞+−-]|\([^()]*\)")
_FRACTION = re.compile(r"\^(\d+)[/⁄]([₀-₉]+)")


class Run(NamedTuple):
    text: str
    marks: tuple[Mark, ...] = ()
    """From the outermost."""


def written(runs: Iterable[Run]) -> str:
    spans = [
        (marks, written(Run(run.text, run.marks[1:]) for run in same) if marks else _joined(same))
        for marks, same in groupby((run for run in runs if run.text), lambda run: run.marks[:1])
    ]
    pieces = []
    for index, (marks, text) in enumerate(spans):
        if marks and (core := text.strip()):
            before = spans[index - 1][1][-2:] if index else ""
            after = spans[index + 1][1][0] if index + 1 < len(spans) and not text[-1].isspace() else ""
            text = text.replace(core, _marked(core, marks[0], before, after), 1)
        pieces.append(text)
    return _FRACTION.sub(_as_fraction, "".join(pieces)) if len(pieces) > 2 else "".join(pieces)


def grouped(text: str) -> str:
    """In brackets, unless it is one number or letter: for a part of a power or of a fraction."""
    return text if _ONE_TERM.fullmatch(text) else f"({text})"


def subscript(text: str) -> str:
    return text.translate(_SUBSCRIPTS) if text.isdecimal() else f"_{grouped(text)}"


def _as_fraction(found: re.Match[str]) -> str:
    """A raised number over a lowered one is no power."""
    return f" {found[1]}/{unicodedata.normalize('NFKC', found[2])}"


def _joined(runs: Iterable[Run]) -> str:
    return "".join(run.text for run in runs)


def _marked(text: str, mark: Mark, before: str, after: str) -> str:
    if mark == "struck":
        return f"~~{text}~~"
    if mark == "note":
        return f"[{text.strip('[]()')}]"
    if mark == "lowered":
        return f"_({text})" if after.isalnum() and not text.isdecimal() else subscript(text)
    if _ALREADY_RAISED.fullmatch(text):
        return text
    if text in _ORDINALS and (
        re.search(r"\d\.?$", before) or (before.strip(), text) in (("n", "o"), ("N", "o"))
    ):
        return _ORDINALS[text]
    if before.endswith(tuple('.,;:!?"”')):  # nothing there to raise to a power
        return f"[{text}]"
    if after.isalnum():
        return f"^({text})"
    return f"^{text}" if re.fullmatch(r"[-−]\d+", text) else f"^{grouped(text)}"
