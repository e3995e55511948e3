"""HTML, parsed with lxml: the text that a reader would see.

Markdown and reStructuredText are turned into the same elements, so their lists, tables and marks are
read here too. The walk keeps, for each open element, the `_Setting` that its text is in.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

from charset_normalizer.utils import any_specified_encoding
from lxml import etree

from retoma import decode_text
from retoma.apps._documents.cleaning import clean, clean_block, in_font
from retoma.apps._documents.equations import mathml
from retoma.apps._documents.inline import Mark, Run, written
from retoma.apps._documents.model import Kind, Passage, Role, Unreadable, row_text

LINE = "data-line"
"""On an element made from another format: the line of that file where it starts."""

_HEADINGS = {"title": 1} | {f"h{level}": level for level in range(1, 7)}
_BLOCKS = frozenset(_HEADINGS) | frozenset(
    re.findall(
        r"\w+",
        """address article aside blockquote body caption center dd details div dl dt fieldset figcaption
        figure footer form header hr li main nav ol p pre section summary table td th tr ul""",
    )
)
_UNSEEN = frozenset({"script", "style", "template", "noscript", "svg", "nav", "button", "select", "xml"})
_UNSEEN_CLASSES = frozenset({"headerlink", "katex-html", "linenos", "mw-editsection", "footnote-backref"})
_MARKS: dict[str, Mark] = {
    "sup": "raised",
    "sub": "lowered",
    "del": "struck",
    "s": "struck",
    "strike": "struck",
}
_STYLED_MARKS: dict[str, Mark] = {
    r"text-decoration[^;]*line-through": "struck",
    r"vertical-align\s*:\s*super": "raised",
    r"vertical-align\s*:\s*sub": "lowered",
}
_ROLES: dict[str, Role] = {  # by tag or by class
    "caption": "caption",
    "figcaption": "caption",
    "dt": "term",
    "footnote": "footnote",
    "footnotes": "footnote",
    "abstract": "abstract",
    "exercise": "exercise",
    "exercises": "exercise",
}
_LAST_COUNTED_LINE = 65535  # by libxml2
_LONGEST_CELL, _WIDEST_SPAN = 1000, 50


def read(data: bytes) -> list[Passage]:
    declared = any_specified_encoding(data)
    as_browsers_do = "cp1252" if declared in ("latin_1", "ascii") else declared
    return passages(parse(decode_text(data, as_browsers_do)), has_own_lines=True)


def parse(text: str) -> Any:
    text = re.sub(r"(?i)</(body|html)>", "", clean_block(text))  # browsers show what comes after these
    parser = etree.HTMLParser(encoding="utf-8", huge_tree=True)
    root = etree.fromstring(text.encode() or b" ", parser)
    if fatal := parser.error_log.filter_from_fatals():
        raise Unreadable(f"broken: line {fatal[0].line}: {fatal[0].message.strip()}")
    return etree.Element("html") if root is None else root


def passages(root: Any, *, has_own_lines: bool = False, blocks: Iterator[int] | None = None) -> list[Passage]:
    """`blocks` numbers the lists and tables, for a document that is read in several pieces."""
    return _Page(_Setting(), has_own_lines, blocks or count(1)).read(root)


class _Setting(NamedTuple):
    kind: Kind = "prose"
    role: Role = "body"
    level: int = 0
    block: int = 0
    marks: tuple[Mark, ...] = ()
    font: str = ""
    numbers: Iterator[int] | None = None
    """For the items of a numbered list."""


class _Page:
    def __init__(self, setting: _Setting, has_own_lines: bool, blocks: Iterator[int]) -> None:
        self._open = [setting]
        self._has_own_lines, self._blocks = has_own_lines, blocks
        self._found: list[Passage] = []
        self._runs: list[Run] = []
        self._started: Passage | None = None  # the one that the runs will fill
        self._line = 1
        self._marker = ""  # of an item that has no text yet
        self._after_break = False
        self._spanning: dict[int, tuple[str, int]] = {}  # by column: a cell, and how many more rows it covers

    def read(self, root: Any) -> list[Passage]:
        walk = etree.iterwalk(root, events=("start", "end", "comment", "pi"))
        for event, element in walk:
            if event == "start":
                if not self._enter(element):
                    walk.skip_subtree()
                continue
            if event == "end":
                self._leave(element)
            else:
                self._line += (element.text or "").count("\n")
            if element is not root:
                self._add(element.tail)
        self._end_passage()
        return self._found

    def _enter(self, element: Any) -> bool:
        """Whether what is inside it is still to be read."""
        tag = element.tag
        if not self._has_own_lines:
            self._line = int(element.get(LINE, self._line))
        elif element.sourceline and element.sourceline < _LAST_COUNTED_LINE:
            self._line = element.sourceline
        self._open.append(self._setting(element))
        formula = _formula(element)
        if formula is None and _is_unseen(element):
            return False
        if _is_block(element) or (tag == "br" and self._after_break and self._open[-1].kind != "code"):
            self._end_passage()
        elif tag == "br":
            self._runs.append(Run("\n"))
        self._after_break = tag == "br"
        if tag == "table":
            self._spanning = {}
        elif tag == "li":
            numbers = self._open[-1].numbers
            self._marker = f"{next(numbers)}." if numbers else "-"
        elif tag == "tr" and _holds_data(element):
            self._add_row(element)
            return False
        self._add(formula or element.text)
        return formula is None

    def _leave(self, element: Any) -> None:
        if _is_block(element) and not _is_unseen(element):
            self._end_passage()
        if element.tag == "li":
            self._marker = ""
        self._open.pop()

    def _setting(self, element: Any) -> _Setting:
        tag, setting = element.tag, self._open[-1]
        classes = element.get("class", "").split()
        if tag in _HEADINGS:
            setting = setting._replace(kind="heading", level=_HEADINGS[tag])
        elif _is_displayed_formula(element):
            setting = setting._replace(kind="formula")
        elif tag == "pre":
            setting = setting._replace(kind="code")
        elif tag == "table":
            setting = setting._replace(block=setting.block or next(self._blocks))
        elif tag in ("ul", "ol"):
            numbers = count(_number(element, "start")) if tag == "ol" else None
            block = setting.block or next(self._blocks)
            setting = setting._replace(level=setting.level + 1, block=block, numbers=numbers)
        if role := next((_ROLES[name] for name in (tag, *classes) if name in _ROLES), None):
            setting = setting._replace(role=role)
        if font := element.get("face") or _style(element, "font-family"):
            setting = setting._replace(font=font)
        if mark := _mark(element, setting.marks):
            outer = tuple(m for m in setting.marks if m != "raised") if mark == "note" else setting.marks
            setting = setting._replace(marks=(*outer, mark))
        return setting

    def _add(self, text: str | None) -> None:
        if not text:
            return
        setting = self._open[-1]
        if text.strip():
            self._after_break = False
            if self._started is None:
                self._start(setting.kind, self._line + text[: -len(text.lstrip())].count("\n"))
        self._runs.append(Run(in_font(text, setting.font), setting.marks))
        self._line += text.count("\n")

    def _start(self, kind: Kind, line: int) -> None:
        setting = self._open[-1]
        marker = self._marker if kind == "prose" else ""
        kind = "item" if marker else kind
        self._started = Passage("", kind, "line", line, setting.role, setting.level, marker, setting.block)
        self._marker = ""

    def _end_passage(self) -> None:
        if self._started:
            text = written(self._runs)
            text = clean_block(text).strip("\n").rstrip() if self._started.kind == "code" else clean(text)
            self._found.append(replace(self._started, text=text))
        self._runs, self._started = [], None

    def _add_row(self, row: Any) -> None:
        cells = list(row.iterchildren("td", "th"))
        above, self._spanning = self._spanning, {}
        texts: list[str] = []
        for cell in [*cells, None]:
            while (column := len(texts)) in above:
                self._place(texts, *above[column])
            if cell is not None:
                inside = _Page(self._open[-1], False, self._blocks).read(cell)
                self._place(texts, " ".join(clean(p.text) for p in inside), _number(cell, "rowspan"))
                texts += [""] * (min(_number(cell, "colspan"), _WIDEST_SPAN) - 1)
        setting = self._open[-1]
        heads = row.getparent().tag == "thead" or all(c.tag == "th" for c in cells if len(c) or c.text)
        role = "header" if heads else setting.role
        self._found.append(
            Passage(row_text(texts), "row", "line", self._line, role, setting.level, "", setting.block)
        )

    def _place(self, texts: list[str], text: str, rows: int) -> None:
        if rows > 1:
            self._spanning[len(texts)] = text, rows - 1
        texts.append(text)


def _is_block(element: Any) -> bool:
    return element.tag in _BLOCKS or _is_displayed_formula(element)


def _is_displayed_formula(element: Any) -> bool:
    if element.tag == "div":
        return "math" in element.get("class", "").split()
    return bool(element.tag == "math" and element.get("display") == "block")


def _formula(element: Any) -> str | None:
    if element.tag.rpartition(":")[2] == "math":
        return mathml(element)
    if element.tag == "script" and element.get("type", "").startswith("math/tex"):
        return str(element.text or "")
    if element.tag == "img" and re.search("math|latex", element.get("class", "")):
        return str(element.get("alt", ""))
    return None


def _is_unseen(element: Any) -> bool:
    return (
        element.tag in _UNSEEN
        or "hidden" in element.attrib
        or element.get("role") == "navigation"
        or _style(element, "display").startswith("none")
        or not _UNSEEN_CLASSES.isdisjoint(element.get("class", "").split())
    )


def _mark(element: Any, marks: tuple[Mark, ...]) -> Mark | None:
    mark = _MARKS.get(element.tag)
    if style := element.get("style"):
        mark = next((m for pattern, m in _STYLED_MARKS.items() if re.search(pattern, style, re.I)), mark)
    # What is both raised and a link is a footnote's mark, whichever of the two is outermost.
    link = element.getparent() if mark == "raised" else element if "raised" in marks else None
    is_linked = link is not None and link.tag == "a" and _text(link) == _text(element)
    if is_linked or re.search("footnote-?ref|noteref", f"{element.get('class')} {element.get('role')}"):
        mark = "note"
    return None if "note" in marks or (mark == "struck" and mark in marks) else mark


def _holds_data(row: Any) -> bool:
    """Rather than laying out a page."""
    if next(row.iterdescendants("table", *_HEADINGS), None) is not None:
        return False
    if any(child.tag not in ("td", "th") for child in row.iterchildren("*")):
        return False
    cells = [cell for cell in row.iterchildren("td", "th") if not _is_unseen(cell)]
    is_alone = len(cells) == 1 and all(
        len(other) < 2 for other in (row.getprevious(), row.getnext()) if other is not None
    )
    return not is_alone and all(len(_text(cell)) < _LONGEST_CELL or len(cell) < 2 for cell in cells)


def _text(element: Any) -> str:
    return "".join(element.itertext()).strip()


def _style(element: Any, name: str) -> str:
    found = (
        re.search(rf"(?<![\w-]){name}\s*:\s*([^;]*)", style.lower())
        if (style := element.get("style"))
        else None
    )
    return found[1] if found else ""


def _number(element: Any, attribute: str) -> int:
    value = element.get(attribute, "")
    return int(value) if value.isdecimal() else 1
