"""PDF, read with PDFium. A page has only lines, so paragraphs are rebuilt from their spacing and size."""

from __future__ import annotations

import re
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from retoma.apps._documents import plain
from retoma.apps._documents.model import Passage, Unreadable, missing_library
from retoma.apps._documents.pdf_lines import Line, lines_of

_PDFIUM = threading.Lock()  # PDFium must not be called from two threads at once, even on different files


class _Page(NamedTuple):
    lines: list[Line]
    is_picture: bool


def read(data: bytes) -> list[Passage]:
    content = _pages(data)
    pages = _without_running_heads([page.lines for page in content])
    if not any(pages):
        raise Unreadable("scanned or blank: its pages hold no text; run OCR on it first")
    found = []
    widths = Counter(line.is_monospaced for lines in pages for line in lines if plain.is_finished(line.text))
    is_typewritten = widths[True] > widths[False]  # then the font does not tell code from prose
    for number, lines in enumerate(pages, 1):
        for is_code, same in groupby(lines, lambda line: line.is_monospaced and not is_typewritten):
            if is_code:
                found.append(Passage("\n".join(line.text for line in same), "code", "page", number))
            else:
                found += [plain.paragraph(text, "page", number) for text in _paragraphs(list(same))]
    unread = [n for n, page in enumerate(content, 1) if page.is_picture]
    pictures = [Passage("", "picture", "page", number) for number in unread]
    return [*plain.with_lists(_joined_across_pages(found)), *pictures]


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
        lines = lines_of(page, content, raw)
        return _Page(lines, not lines and any(page.get_objects([raw.FPDF_PAGEOBJ_IMAGE])))


def _without_running_heads(pages: list[list[Line]]) -> list[list[Line]]:
    """Drop page numbers, and the short lines that sit in one place at the edge of most pages."""

    def shape(line: Line) -> tuple[str, int]:
        return re.sub(r"\d+", "0", line.text), round(line.bottom)

    def edges(lines: list[Line]) -> list[Line]:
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


def _paragraphs(lines: list[Line]) -> Iterator[str]:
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
            and "code" not in (last.kind, passage.kind)
            and passage.kind != "item"
            and passage.text[0].islower()
            and not plain.is_finished(last.text)
        ):
            end, *rest = re.split(r"(?<=[.!?])\s+(?=[A-ZÀ-Ý])", passage.text, maxsplit=1)
            joined[-1] = replace(last, text=f"{last.text} {end}", kind="item" if last.marker else "prose")
            joined += [Passage(text, "prose", "page", passage.number) for text in rest]
        else:
            joined.append(passage)
    return joined
