"""The lines of a PDF page, with what only the geometry says: exponents, indices and struck-out words."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from ctypes import c_double, c_float, create_string_buffer
from typing import Any, NamedTuple

from retoma.apps._documents.cleaning import clean
from retoma.apps._documents.inline import Mark, Run, written

_MONOSPACED = re.compile(rb"mono(?!type)|courier|consol|menlo|typewriter|(cm|sf|ec|tx)tt|NimbusMon", re.I)
_THICKEST_STROKE = 2.5  # points


class Line(NamedTuple):
    text: str
    bottom: float
    height: float
    is_monospaced: bool


class _Letter(NamedTuple):
    text: str
    position: int
    x: float
    y: float
    """Of its baseline."""
    size: float
    space: str
    """Before it: nothing, " " or a line break."""


class _Stroke(NamedTuple):
    left: float
    right: float
    y: float


def lines_of(page: Any, content: Any, raw: Any) -> list[Line]:
    strokes, lines = list(_strokes(page, raw)), []
    for letters in _rows(_letters(content, raw)):
        largest = max(letters[:4], key=lambda letter: letter.size)  # a footnote starts with its mark
        base = next(letter for letter in letters if not _position(letter, largest))
        near = [stroke for stroke in strokes if _crosses(stroke, base)]
        halves = written(_runs(letters, base, near)).encode("utf-16", "surrogatepass")  # as PDFium counts
        if text := clean(halves.decode("utf-16", "replace")):
            _, bottom, _, top = content.get_charbox(base.position, loose=True)
            sample = (base, letters[len(letters) // 2], letters[-1])
            is_monospaced = all(_MONOSPACED.search(_font(content, letter, raw)) for letter in sample)
            lines.append(Line(text, bottom, top - bottom, is_monospaced))
    return lines


def _letters(content: Any, raw: Any) -> Iterator[_Letter]:
    x, y, matrix, handle = c_double(), c_double(), raw.FS_MATRIX(), content.raw
    space, size, last_y = "", 0.0, None
    for position in range(content.count_chars()):
        text = chr(raw.FPDFText_GetUnicode(handle, position))
        if text.isspace():
            space = "\n" if text in "\r\n" else space or " "
            continue
        raw.FPDFText_GetCharOrigin(handle, position, x, y)
        if y.value != last_y:  # the size matters only where the baseline moves
            raw.FPDFText_GetMatrix(handle, position, matrix)
            size = raw.FPDFText_GetFontSize(handle, position) * math.hypot(matrix.c, matrix.d)
        yield _Letter(text, position, x.value, last_y := y.value, size, space)
        space = ""


def _rows(letters: Iterator[_Letter]) -> Iterator[list[_Letter]]:
    """PDFium's lines, without the breaks that it puts around an exponent."""
    row: list[_Letter] = []
    for letter in letters:
        if row and letter.space == "\n":
            last = row[-1]
            gap = letter.x - last.x
            if -last.size < gap < 2 * max(last.size, letter.size) and (
                _position(letter, last) or _position(last, letter)
            ):
                letter = letter._replace(
                    space=" " if letter.size > last.size and gap > 0.8 * last.size else ""
                )
            else:
                yield row
                row = []
        row.append(letter)
    if row:
        yield row


def _runs(letters: list[_Letter], base: _Letter, strokes: list[_Stroke]) -> Iterator[Run]:
    before: tuple[Mark, ...] = ()
    for letter in letters:
        middle = letter.x + 0.15 * letter.size
        is_struck = any(stroke.left <= middle <= stroke.right for stroke in strokes)
        marks: tuple[Mark, ...] = ("struck",) if is_struck and _crosses(strokes[0], base) else ()
        if position := _position(letter, base):
            marks += ("note" if letter.position < base.position else position,)
        else:
            base = letter
        if letter.space:
            yield Run(" ", marks if marks == before else ())
        yield Run(letter.text, before := marks)


def _position(letter: _Letter, base: _Letter) -> Mark | None:
    if not 0 < letter.size < 0.9 * base.size:
        return None
    rise = (letter.y - base.y) / base.size
    return "raised" if 0.15 < rise < 0.7 else "lowered" if -0.45 < rise < -0.05 else None


def _crosses(stroke: _Stroke, letter: _Letter) -> bool:
    return 0.15 * letter.size < stroke.y - letter.y < 0.45 * letter.size


def _strokes(page: Any, raw: Any) -> Iterator[_Stroke]:
    """Thin level lines."""
    left, bottom, right, top = c_float(), c_float(), c_float(), c_float()
    for index in range(raw.FPDFPage_CountObjects(page)):
        drawn = raw.FPDFPage_GetObject(page, index)
        is_path = raw.FPDFPageObj_GetType(drawn) == raw.FPDF_PAGEOBJ_PATH
        is_measured = is_path and raw.FPDFPageObj_GetBounds(drawn, left, bottom, right, top)
        if is_measured and top.value - bottom.value < _THICKEST_STROKE < right.value - left.value:
            yield _Stroke(left.value, right.value, (top.value + bottom.value) / 2)


def _font(content: Any, letter: _Letter, raw: Any) -> bytes:
    name = create_string_buffer(128)
    raw.FPDFText_GetFontInfo(content, letter.position, name, len(name), None)
    return name.value
