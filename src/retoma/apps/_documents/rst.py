"""reStructuredText, parsed with docutils and read as the HTML that it stands for.

No directive or role is run, known to docutils or not: each is replaced by the text that it holds. So
reading opens no other file, and needs none of Sphinx's extensions.
"""

from __future__ import annotations

import csv
import re
import threading
from typing import Any, ClassVar

from docutils import frontend, nodes, utils
from docutils.parsers.rst import Parser, states
from docutils.statemachine import StringList
from lxml import etree

from retoma import decode_text
from retoma.apps._documents import html, sphinx
from retoma.apps._documents.cleaning import clean_block
from retoma.apps._documents.model import Passage

_DOCUTILS = threading.Lock()  # its parsers share their state machines
_SPELLINGS = ("replace", "unicode")  # these only say what a |substitution| stands for
_OPTION = re.compile(r":([\w-]+):(?:\s+(.*))?$")
_VERSIONS = {"versionadded": "Added in", "versionchanged": "Changed in", "deprecated": "Deprecated since"}
_NEVER_CODE = sphinx.BOXES | {"math", "table", "csv-table", "list-table"}
_LINE_OF_CODE = re.compile(
    r"^\s*(@|#|\$ |>>>|(import|from|return|pass)\b)|\w\(.*[),:]$| = |[({\[]$|^\s*[)}\]]"
)
_TAGS = {
    **dict.fromkeys(("paragraph", "line", "attribution", "field", "rubric"), "p"),
    **dict.fromkeys(("literal_block", "doctest_block"), "pre"),
    **dict.fromkeys(("term", "option_group"), "dt"),
    **dict.fromkeys(("container", "footnote", "citation", "definition", "description"), "div"),
    "bullet_list": "ul",
    "enumerated_list": "ol",
    "list_item": "li",
    "caption": "figcaption",
    "table": "table",
    "thead": "thead",
    "row": "tr",
    "entry": "td",
    "math_block": "div",
}
_ERROR = 3


def read(data: bytes) -> list[Passage]:
    text = clean_block(decode_text(data))
    parser = Parser(inliner=states.Inliner())
    parser.inliner.interpreted = _role
    parser.state_classes = _STATES
    settings = frontend.get_default_settings(Parser)
    settings.report_level = settings.halt_level = 5  # above every level
    settings.file_insertion_enabled = settings.raw_enabled = False
    settings.line_length_limit = len(text) + 1
    document = utils.new_document("", settings)
    with _DOCUTILS:
        parser.parse(text, document)
    body = etree.Element("body")
    _convert(document, body, document, depth=0)
    return html.passages(body)


def _role(source: str, text: str, name: str, line: int) -> tuple[list[Any], list[Any]]:
    tag, shown = sphinx.role(name, utils.unescape(text, restore_backslashes=name in sphinx.VERBATIM_ROLES))
    return [nodes.inline(source, shown, tag=tag)], []


class _Inert:
    """Mixed into each state of docutils' parser, in place of its way of running directives."""

    nested_sm_cache: ClassVar[list[Any]] = []

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.nested_sm_kwargs = {"state_classes": _STATES, "initial_state": "Body"}

    def run_directive(self: Any, directive: Any, match: Any, name: str, presets: Any) -> Any:
        if name in _SPELLINGS:
            return states.Body.run_directive(self, directive, match, name, presets)
        return self.unknown_directive(name)

    def unknown_directive(self: Any, name: str) -> Any:
        line = self.state_machine.abs_line_number()
        lines, _, offset, ends_in_blank = self.state_machine.get_first_known_indented(0)
        lines[0] = lines[0].partition("::")[2].strip()
        box = nodes.container(classes=[name := name.lower().rpartition(":")[2]])
        box.line = line
        if name not in sphinx.NOT_TEXT:
            _fill(box, name, lines, offset, self)
        return [box], ends_in_blank


_STATES: list[type] = [type(state.__name__, (_Inert, state), {}) for state in states.state_classes]


def _fill(box: Any, name: str, lines: StringList, offset: int, state: Any) -> None:
    """Put in `box` what a directive shows. Its `lines` are an argument, options, a blank and a body."""
    head = next((index for index, line in enumerate(lines) if index and not line.strip()), len(lines))
    options = {}
    for index in range(1, head):
        if option := _OPTION.match(lines[index]):
            options[option[1]] = option[2] or ""
        if options:
            lines[index] = ""
    argument = " ".join(lines[:head]).strip()

    def add(kind: Any, text: str, at: int, *, is_marked_up: bool = False) -> None:
        if text.strip():
            node = kind("", "", *state.inline_text(text, box.line)[0]) if is_marked_up else kind("", text)
            node.line = box.line + at
            box.append(node)

    if name in sphinx.CODE or (not argument and name not in _NEVER_CODE and _looks_like_code(lines)):
        add(nodes.caption, options.get("caption", ""), 0, is_marked_up=True)
        add(nodes.literal_block, "\n".join(lines[1:]), 1)
    elif name == "math":
        add(nodes.math_block, "\n".join(lines), 0)
    elif name == "csv-table":
        add(nodes.caption, argument, 0, is_marked_up=True)
        box.append(_csv_table(options, list(lines[head:]), box.line + head))
    elif name in sphinx.BOXES or name in _VERSIONS:
        if name in _VERSIONS:
            version, _, rest = lines[0].partition(" ")
            lines[0] = f"{_VERSIONS[name]} version {version}: {rest}"
        state.nested_parse(lines, offset, box)
    else:
        if name.endswith("table"):
            add(nodes.caption, argument, 0, is_marked_up=True)
        elif name not in ("figure", "only", "container", "module"):  # their arguments are not shown
            add(nodes.term, argument.replace("\\*", "*"), 0, is_marked_up="`" in argument)
        state.nested_parse(lines[head:], offset + head, box)
        if name == "figure":
            box["classes"] = ["caption"]
        elif name == "list-table":
            _as_table(box, has_header=options.get("header-rows", "0") != "0")


def _looks_like_code(lines: StringList) -> bool:
    """An extension's directive does not say whether it holds prose or a program."""
    filled = [line for line in lines if line.strip()]
    is_nesting = any(line.startswith(".. ") for line in filled)
    return not is_nesting and 2 * sum(bool(_LINE_OF_CODE.search(line)) for line in filled) >= len(filled)


def _csv_table(options: dict[str, str], lines: list[str], first_line: int) -> Any:
    table = nodes.table()
    rows = csv.reader([options.get("header", ""), *lines], skipinitialspace=True)
    for cells in filter(None, rows):
        is_header = len(table) == 0 and ("header" in options or "header-rows" in options)
        row = nodes.row("", *(nodes.entry("", nodes.Text(cell)) for cell in cells))
        row.line = first_line + rows.line_num - 2
        table.append(nodes.thead("", row) if is_header else row)
    return table


def _as_table(box: Any, *, has_header: bool) -> None:
    """A list of lists becomes rows of cells."""
    for listed in [child for child in box if isinstance(child, nodes.bullet_list)]:
        listed["tag"] = "table"
        for index, row in enumerate(listed):
            if len(row) == 1 and isinstance(row[0], nodes.bullet_list):
                row["tag"], row.children = "tr", row[0].children
                for cell in row:
                    cell["tag"] = "th" if has_header and not index else "td"


def _convert(node: Any, parent: Any, document: Any, depth: int) -> None:
    """Add the node to an HTML element. `depth` counts the sections that it is in."""
    name = node.tagname
    if isinstance(node, nodes.Text):
        etree.SubElement(parent, "span").text = node.astext().replace("\f", " ").replace("\v", " ")
    elif name == "substitution_reference":
        meaning = document.substitution_defs.get(node["refname"])
        _convert(nodes.Text(node.astext() if meaning is None else meaning.astext()), parent, document, depth)
    elif name in ("footnote_reference", "citation_reference"):
        _convert(nodes.Text(f"[{node.astext() or node.get('refname', '*')}]"), parent, document, depth)
    elif name == "system_message":
        if node["level"] >= _ERROR:  # what could not be parsed, such as a crooked table, stays as typed
            for typed in node.findall(nodes.literal_block):
                typed.line = node.get("line")
                _convert(typed, parent, document, depth)
    elif name not in ("comment", "substitution_definition", "label"):
        element = _element(node, parent, depth)
        for child in node.children:
            _convert(child, element, document, depth + (name == "section"))


def _element(node: Any, parent: Any, depth: int) -> Any:
    name = node.tagname
    tag = f"h{min(depth, 6)}" if name == "title" else node.get("tag") or _TAGS.get(name, "span")
    if name == "paragraph" and node.parent.tagname in ("field_body", "footnote", "citation"):
        is_first = node.parent.first_child_matching_class(nodes.paragraph) == node.parent.index(node)
        tag = "span" if is_first else "p"  # the first goes on the line of its label
    element = etree.SubElement(parent, tag)
    line = (
        _first_line(node)
        if tag == "tr"
        else _first_line(node.parent)
        if name == "option_group"
        else node.line
    )
    if line and tag != "span":
        element.set(html.LINE, str(line - (name == "title")))  # docutils gives that of the underline
    if name in ("footnote", "citation"):
        element.set("class", "footnote")
        element.text = f"[{next(iter(node['names']), '*')}] "
    elif name in ("container", "math_block"):
        element.set("class", " ".join(node["classes"]) or "math")
    elif name == "field_name":
        element.tail = ": "
    elif name == "classifier":
        element.text = " : "
    elif name == "option_argument":
        element.text = node.get("delimiter", " ")
    elif name == "option" and node.parent.index(node):
        element.text = ", "
    elif name == "enumerated_list":
        element.set("start", str(node.get("start", 1)))
    elif name == "entry":
        element.set("colspan", str(node.get("morecols", 0) + 1))
        element.set("rowspan", str(node.get("morerows", 0) + 1))
    return element


def _first_line(node: Any) -> Any:
    return next((inner.line for inner in node.findall(nodes.paragraph)), node.line)
