"""HTML, read with the standard library's parser, which knows lines: the text that a reader would see."""

from __future__ import annotations

import re
from collections import Counter
from html.parser import HTMLParser

from retoma.apps._documents.cleaning import clean, clean_block, decode
from retoma.apps._documents.model import Kind, Passage

_CHARSET = re.compile(rb"<(?:meta[^>]+charset|\?xml[^>]+encoding)\s*=\s*[\"']?([\w.:-]+)", re.I)
_HEADINGS = frozenset({"title", "h1", "h2", "h3", "h4", "h5", "h6"})
_BLOCKS = _HEADINGS | frozenset(
    re.findall(
        r"\w+",
        """address article aside blockquote body caption dd details div dl dt fieldset figcaption figure
        footer form header hr li main nav ol p pre section summary table tr ul""",
    )
)
_VOID = frozenset(re.findall(r"\w+", "area base br col embed hr img input link meta source track wbr"))
_UNSEEN = frozenset({"script", "style", "template", "noscript", "svg", "nav", "button", "select", "xml"})
_END_OPTIONAL = frozenset({"p", "li", "dt", "dd", "tr", "td", "th"})
_HIDING_STYLE = re.compile(r"display\s*:\s*none", re.I)


def read(data: bytes) -> list[Passage]:
    declared = _CHARSET.search(data[:4096])
    return passages(decode(data, declared[1].decode() if declared else None))


def passages(text: str) -> list[Passage]:
    page = _Page()
    page.feed(text)
    page.close()
    page.end_passage()
    return page.passages


class _Page(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.passages: list[Passage] = []
        self._open: list[tuple[str, bool]] = []  # each open element, and whether it is out of sight
        self._depths = Counter[str]()  # so that a stray end tag costs no search
        self._cells: list[list[str]] = [[]]
        self._line = 0
        self._kind: Kind = "prose"
        self._after_break = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in _END_OPTIONAL and self._open and self._open[-1][0] == tag:
            self.handle_endtag(tag)
        if tag in _BLOCKS or (tag == "br" and self._after_break):
            self.end_passage()
        elif tag == "br":
            self._cells[-1].append("\n")
        elif tag in ("td", "th"):
            self._cells.append([])
        self._after_break = tag == "br"
        if tag not in _VOID:
            self._open.append((tag, self._unseen or _hides(tag, dict(attrs))))
            self._depths[tag] += 1

    def handle_endtag(self, tag: str) -> None:
        if tag in _BLOCKS:
            self.end_passage()
        depth = self._depths[tag]
        while depth and self._depths[tag] == depth:
            self._depths[self._open.pop()[0]] -= 1

    def handle_data(self, data: str) -> None:
        if self._unseen:
            return
        if data.strip():
            self._after_break = False
            if not self._line:
                self._line = self.getpos()[0] + data[: -len(data.lstrip())].count("\n")
                self._kind = self._current_kind()
        self._cells[-1].append(data)

    def end_passage(self) -> None:
        cells = ["".join(cell) for cell in self._cells if any(map(str.strip, cell))]
        if self._kind == "code":
            text = clean_block("".join(cells)).strip("\n")
        else:
            text = " | ".join(map(clean, cells))
        if text:
            self.passages.append(Passage(text, "row" if len(cells) > 1 else self._kind, "line", self._line))
        self._cells, self._line = [[]], 0

    @property
    def _unseen(self) -> bool:
        return bool(self._open) and self._open[-1][1]

    def _current_kind(self) -> Kind:
        block = next((tag for tag, _ in reversed(self._open) if tag in _BLOCKS), None)
        return "code" if block == "pre" else "heading" if block in _HEADINGS else "prose"


def _hides(tag: str, attrs: dict[str, str | None]) -> bool:
    return (
        tag in _UNSEEN
        or "hidden" in attrs
        or attrs.get("role") == "navigation"
        or _HIDING_STYLE.search(attrs.get("style") or "") is not None
    )
