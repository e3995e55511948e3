"""Word's docx, opened with python-docx: the text as it stands with tracked changes accepted."""

from __future__ import annotations

import io
import re
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from retoma.apps._documents.cleaning import clean, clean_block, in_font
from retoma.apps._documents.equations import OFFICE_MATH, office_math
from retoma.apps._documents.inline import Mark, Run, written
from retoma.apps._documents.model import Passage, Role, Unreadable, missing_library, row_text
from retoma.apps._documents.plain import with_lists

_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_FALLBACK = "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback"  # repeats a text box
_GONE = frozenset({f"{_W}del", f"{_W}moveFrom", f"{_W}pPr", _FALLBACK})
_SIGNS = {f"{_W}tab": "\t", f"{_W}br": "\n", f"{_W}cr": "\n", f"{_W}noBreakHyphen": "-"}
_POSITIONS: dict[str | None, Mark] = {"superscript": "raised", "subscript": "lowered"}
_ROLES: dict[str, Role] = {"caption": "caption", "abstract": "abstract", "resumo": "abstract"}
_CODE_STYLE = re.compile(r"\b(code|código|preformatted)\b")
_OFF = (None, "0", "false", "off")
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"  # holds both encrypted docx files and the older .doc
_MAX_UNPACKED_BYTES = 200_000_000


def read(data: bytes) -> list[Passage]:
    _check_container(data)
    try:
        import docx
    except ImportError:
        raise missing_library("docx", "python-docx") from None
    document = docx.Document(io.BytesIO(data))
    found = [passage for passage in _Reader(document).passages() if passage.text]
    if not found and document.inline_shapes:
        raise Unreadable("scanned: it holds pictures and no text; run OCR on it first")
    return [replace(passage, number=number) for number, passage in enumerate(with_lists(found), 1)]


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


class _Reader:
    def __init__(self, document: Any) -> None:
        self._document = document
        self._styles = {style.style_id: style.element for style in document.styles}
        self._lists = _list_levels(document)
        self._counts: dict[str | None, dict[int, int]] = {}  # by list and level: the last item's number
        self._notes: dict[tuple[str, str], int] = {}  # the number of each note, in the order of their marks

    def passages(self) -> Iterator[Passage]:
        yield from self._blocks(self._document.element)
        for kind in ("footnote", "endnote"):
            for note in _parts(self._document, f"{kind}s", kind):
                if text := " ".join(passage.text for passage in self._blocks(note)).strip():
                    yield Passage(f"[{self._note(kind, note)}] {text}", "prose", "paragraph", 0, "footnote")

    def _blocks(self, parent: Any) -> Iterator[Passage]:
        # python-docx's own `paragraphs` leaves out content controls, text boxes and tracked insertions.
        for element in parent:
            if element.tag == f"{_W}tr" and len(element.findall(f"{_W}tc")) > 1:
                yield self._row(element)
            elif element.tag not in _GONE:
                if element.tag == f"{_W}p":
                    yield self._paragraph(element)
                yield from self._blocks(element)

    def _row(self, row: Any) -> Passage:
        cells: list[str] = []
        for cell in row.xpath("*[local-name() = 'tc'] | *[local-name() = 'sdt']/*/*[local-name() = 'tc']"):
            cells.append(clean(" ".join(passage.text for passage in self._blocks(cell))))
            cells += [""] * (min(int(_value(cell, "tcPr/gridSpan") or 1), 63) - 1)  # Word's most columns
        is_first = next(row.itersiblings(f"{_W}tr", preceding=True), None) is None
        heads = is_first and row.getnext() is not None
        return Passage(row_text(cells), "row", "paragraph", 0, "header" if heads else "body")

    def _paragraph(self, element: Any) -> Passage:
        text = written(self._runs(element))
        style = (_value(self._styles.get(_value(element, "pPr/pStyle")), "name") or "").lower()
        passage = Passage(clean(text), "prose", "paragraph", 0, _ROLES.get(style, "body"))
        if heading := re.match(r"heading ?(\d?)|title", style):
            return replace(passage, kind="heading", level=int(heading[1] or 1))
        if _CODE_STYLE.search(style):
            return replace(passage, kind="code", text=clean_block(text).rstrip())
        if (listed := self._setting(element, "p", "numPr/numId")) not in _OFF:
            level = int(self._setting(element, "p", "numPr/ilvl") or 0)
            return replace(passage, kind="item", level=level + 1, marker=self._marker(listed, level))
        has_words = any(piece.text.strip() for piece in element.iter(f"{_W}t") if piece.text)
        if not has_words and element.find(f".//{OFFICE_MATH}oMath") is not None:
            return replace(passage, kind="formula")
        return passage

    def _marker(self, listed: str | None, level: int) -> str:
        definition = self._lists.get((listed, level))
        counts = {depth: n for depth, n in self._counts.get(listed, {}).items() if depth <= level}
        counts[level] = counts.get(level, int(_value(definition, "start") or 1) - 1) + 1
        self._counts[listed] = counts
        shape = _value(definition, "numFmt") or "bullet"
        if shape.endswith("Letter") and 1 <= counts[level] <= 26:
            return f"{chr(ord('a') + counts[level] - 1)})"
        return "-" if shape in ("bullet", "none") else f"{counts[level]}."

    def _runs(self, parent: Any) -> Iterator[Run]:
        for element in parent:
            if element.tag in (f"{OFFICE_MATH}oMath", f"{OFFICE_MATH}oMathPara"):
                yield Run(office_math(element))
            elif element.tag == f"{_W}r":
                if self._setting(element, "r", "vanish") in _OFF:
                    yield from self._run(element)
            elif element.tag not in _GONE and element.tag != f"{_W}p":
                yield from self._runs(element)

    def _run(self, run: Any) -> Iterator[Run]:
        is_struck = any(self._setting(run, "r", stroke) not in _OFF for stroke in ("strike", "dstrike"))
        position = _POSITIONS.get(self._setting(run, "r", "vertAlign"))
        marks: tuple[Mark, ...] = ("struck",) if is_struck else ()
        marks += (position,) if position else ()
        font = _value(run, "rPr/rFonts", "ascii") or ""
        for element in run:
            name = str(element.tag).removeprefix(_W)
            if name == "t":
                yield Run(in_font(element.text or "", font), marks)
            elif name == "sym":
                sign = chr(int(element.get(f"{_W}char", "FFFD"), 16))
                yield Run(in_font(sign, element.get(f"{_W}font", "")), marks)
            elif name in ("footnoteReference", "endnoteReference"):
                yield Run(f"[{self._note(name.removesuffix('Reference'), element)}]")
            elif element.tag in _SIGNS:
                yield Run(_SIGNS[element.tag], marks)
            elif element.tag not in _GONE and name != "rPr":
                yield from self._runs(element)

    def _note(self, kind: str, element: Any) -> int:
        return self._notes.setdefault((kind, element.get(f"{_W}id")), len(self._notes) + 1)

    def _setting(self, element: Any, kind: str, name: str) -> str | None:
        """A property of a paragraph ("p") or a run ("r"): its own, or else its style's."""
        if element.find(f"{_W}{kind}Pr") is None:
            return None
        own = _value(element, f"{kind}Pr/{name}")
        return own or _value(self._styles.get(_value(element, f"{kind}Pr/{kind}Style")), f"{kind}Pr/{name}")


def _value(element: Any, path: str, attribute: str = "val") -> str | None:
    """A property that is there with no value, such as <w:strike/>, is on."""
    found = None if element is None else element.find("/".join(_W + step for step in path.split("/")))
    return None if found is None else str(found.get(_W + attribute, "on"))


def _list_levels(document: Any) -> dict[tuple[str | None, int], Any]:
    """How each level of each list is numbered."""
    designs = {d.get(f"{_W}abstractNumId"): d for d in _parts(document, "numbering", "abstractNum")}
    return {
        (listed.get(f"{_W}numId"), int(level.get(f"{_W}ilvl", 0))): level
        for listed in _parts(document, "numbering", "num")
        for level in designs.get(_value(listed, "abstractNumId"), listed).iter(f"{_W}lvl")
    }


def _parts(document: Any, part: str, tag: str) -> Iterator[Any]:
    from docx.oxml.parser import parse_xml

    for link in document.part.rels.values():
        if link.reltype.endswith(f"/{part}"):
            yield from parse_xml(link.target_part.blob).findall(_W + tag)
