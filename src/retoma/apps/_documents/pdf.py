"""PDF, read with PDFium. A page has only lines, so paragraphs are rebuilt from their spacing and size."""

from __future__ import annotations

import re
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from itertools import pairwise
from typing import Any, NamedTuple

from retoma.apps._documents import plain
from retoma.apps._documents.cleaning import clean
from retoma.apps._documents.model import Passage, Unreadable, missing_library

_PDFIUM = threading.Lock()  # PDFium must not be called from two threads at once, even on different files


class _Line(NamedTuple):
    text: str
    bottom: float
    height: float


class _Page(NamedTuple):
    lines: list[_Line]
    is_picture: bool


def read(data: bytes) -> list[Passage]:
    content = _pages(data)
    pages = _without_running_heads([page.lines for page in content])
    if not any(pages):
        raise Unreadable("scanned or blank: its pages hold no text; run OCR on it first")
    found = []
    for number, lines in enumerate(pages, 1):
        for text, kind in map(plain.paragraph, _paragraphs(lines)):
            found.append(Passage(text, kind, "page", number))
    unread = [n for n, page in enumerate(content, 1) if page.is_picture]
    return _joined_across_pages(found) + [Passage("", "picture", "page", number) for number in unread]


def _pages(data: bytes) -> list[_Page]:
    with _PDFIUM:
        try:
            import pypdfium2 as pdfium  # type: ignore[import-untyped]
        except ImportError:
            raise missing_library("PDF", "pypdfium2") from None
        try:
            with closing(pdfium.PdfDocument(data)) as document:
                return [_page(page, pdfium.raw) for page in document]
        except pdfium.PdfiumError as error:
            if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
                raise Unreadable("encrypted: save a copy without the password") from None
            raise Unreadable("broken: it is not a valid PDF file") from None


def _page(page: Any, raw: Any) -> _Page:
    with closing(page), closing(page.get_textpage()) as content:
        lines, offset = [], 0
        for line in content.get_text_range().split("\r\n"):
            if text := clean(line):
                start = offset + len(line) - len(line.lstrip())
                first = raw.FPDFText_GetCharIndexFromTextIndex(content, start)
                _, bottom, _, top = content.get_charbox(max(first, 0), loose=True)
                lines.append(_Line(text, bottom, top - bottom))
            offset += len(line.encode("utf-16-le", "surrogatepass")) // 2 + 2  # PDFium counts UTF-16 units
        return _Page(lines, not lines and any(page.get_objects([raw.FPDF_PAGEOBJ_IMAGE])))


def _without_running_heads(pages: list[list[_Line]]) -> list[list[_Line]]:
    """Drop page numbers, and the short lines that sit in one place at the edge of most pages."""

    def shape(line: _Line) -> tuple[str, int]:
        return re.sub(r"\d+", "0", line.text), round(line.bottom)

    def edges(lines: list[_Line]) -> list[_Line]:
        return [
            line for line in lines[:1] + lines[-2:] if len(lines) > 1 and not plain.is_finished(line.text)
        ]

    seen = Counter(key for lines in pages for key in set(map(shape, edges(lines))))
    often = max(3, len(pages) / 2)
    kept = []
    for lines in pages:
        dropped = [line for line in edges(lines) if line.text.isdigit() or seen[shape(line)] >= often]
        kept.append([line for line in lines if line not in dropped])
    return kept


def _paragraphs(lines: list[_Line]) -> Iterator[str]:
    if not lines:
        return
    drops = [above.bottom - below.bottom for above, below in pairwise(lines)]
    wrapped = [drop for drop, line in zip(drops, lines[1:], strict=True) if line.text[0].islower()]
    spacing = Counter(round(drop) for drop in wrapped if drop > 0).most_common(1)
    widest, texts = max(len(line.text) for line in lines), [lines[0].text]
    for above, line, drop in zip(lines, lines[1:], drops, strict=False):
        usual = spacing[0][0] if spacing else 1.2 * line.height
        set_apart = drop > 1.2 * usual or abs(above.height - line.height) > 0.15 * line.height
        ended_early = len(above.text) < 0.6 * widest
        goes_on = line.text[0].islower() and not plain.is_finished(above.text)
        if plain.BULLET.match(line.text) or ((set_apart or ended_early) and not goes_on):
            yield " ".join(texts)
            texts = []
        texts.append(line.text)
    yield " ".join(texts)


def _joined_across_pages(passages: list[Passage]) -> list[Passage]:
    """Give the end of a sentence that a page break cut back to the page where it starts."""
    joined = passages[:1]
    for passage in passages[1:]:
        last = joined[-1]
        if (
            passage.number == last.number + 1
            and passage.text[0].islower()
            and not plain.is_finished(last.text)
        ):
            end, *rest = re.split(r"(?<=[.!?])\s+(?=[A-ZÀ-Ý])", passage.text, maxsplit=1)
            joined[-1] = Passage(f"{last.text} {end}", "prose", "page", last.number)
            joined += [Passage(text, "prose", "page", passage.number) for text in rest]
        else:
            joined.append(passage)
    return joined
