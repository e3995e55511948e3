"""Word's docx, opened with python-docx: the text as it stands with tracked changes accepted."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Iterator
from typing import Any

from retoma.apps._documents.cleaning import clean
from retoma.apps._documents.model import Kind, Passage, Unreadable, missing_library

_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_FALLBACK = "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback"  # repeats a text box
_GONE = frozenset({f"{_W}del", f"{_W}moveFrom", f"{_W}pPr", _FALLBACK})
_SIGNS = {f"{_W}tab": " ", f"{_W}br": " ", f"{_W}cr": " ", f"{_W}noBreakHyphen": "-"}
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"  # holds both encrypted docx files and the older .doc
_MAX_UNPACKED_BYTES = 200_000_000


def read(data: bytes) -> list[Passage]:
    _check_container(data)
    try:
        import docx
    except ImportError:
        raise missing_library("docx", "python-docx") from None
    document = docx.Document(io.BytesIO(data))
    headings = {
        s.style_id for s in document.styles if (s.name or "").lower().startswith(("heading", "title"))
    }
    blocks = [block for root in (document.element, *_notes(document)) for block in _blocks(root, headings)]
    written = [(text, kind) for text, kind in blocks if text]
    if not written and document.inline_shapes:
        raise Unreadable("scanned: it holds pictures and no text; run OCR on it first")
    return [Passage(text, kind, "paragraph", number) for number, (text, kind) in enumerate(written, 1)]


def _check_container(data: bytes) -> None:
    if data.startswith(_COMPOUND_FILE):
        if "EncryptedPackage".encode("utf-16-le") in data:
            raise Unreadable("encrypted: save a copy without the password")
        raise Unreadable("in Word's old .doc format: save it as .docx")
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
    except zipfile.BadZipFile:
        raise Unreadable("broken: it is not a valid docx file") from None
    if unpacked > _MAX_UNPACKED_BYTES:
        raise Unreadable(f"too large: it unpacks to over {_MAX_UNPACKED_BYTES // 10**6} MB; split it")


def _notes(document: Any) -> Iterator[Any]:
    from docx.oxml.parser import parse_xml

    for link in document.part.rels.values():
        if link.reltype.endswith(("/footnotes", "/endnotes")):
            yield parse_xml(link.target_part.blob)


def _blocks(parent: Any, headings: set[str]) -> Iterator[tuple[str, Kind]]:
    # python-docx's own `paragraphs` leaves out content controls, text boxes and tracked insertions.
    for element in parent:
        if element.tag == f"{_W}tr" and len(cells := element.findall(f"{_W}tc")) > 1:
            texts = (" ".join(text for text, _ in _blocks(cell, headings)).strip() for cell in cells)
            yield " | ".join(filter(None, texts)), "row"
        elif element.tag not in _GONE:
            if element.tag == f"{_W}p":
                style = element.find(f"{_W}pPr/{_W}pStyle")
                heads = style is not None and style.get(f"{_W}val") in headings
                yield clean("".join(_pieces(element))), "heading" if heads else "prose"
            yield from _blocks(element, headings)


def _pieces(parent: Any) -> Iterator[str]:
    for element in parent:
        if element.tag == f"{_W}t":
            yield element.text or ""
        elif element.tag in _SIGNS:
            yield _SIGNS[element.tag]
        elif element.tag not in _GONE and element.tag != f"{_W}p":
            yield from _pieces(element)
