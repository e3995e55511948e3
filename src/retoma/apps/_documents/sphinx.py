"""What the roles and directives of docutils and Sphinx show, in reStructuredText or in MyST Markdown."""

from __future__ import annotations

import re

CODE = frozenset(
    {"code", "code-block", "sourcecode", "parsed-literal", "doctest", "testcode", "testoutput", "ipython"}
    | {"code-cell", "jupyter-execute", "productionlist", "prompt", "graphviz", "mermaid", "plot"}
)
NOT_TEXT = frozenset(
    {"include", "literalinclude", "raw", "image", "toctree", "contents", "index", "meta", "highlight", "role"}
    | {"default-role", "default-domain", "currentmodule", "sectnum", "tabularcolumns", "testsetup"}
    | {"testcleanup", "autosummary", "target-notes", "rst-class", "title"}
)
"""They give orders to the builder, or name other files."""
BOXES = frozenset(
    {"admonition", "attention", "caution", "danger", "error", "hint", "important", "note", "seealso", "tip"}
    | {"warning", "todo", "epigraph", "highlights", "pull-quote", "exercise", "solution", "abstract"}
)
"""Their text may start on the directive's own line."""

_TAGS = {"sup": "sup", "superscript": "sup", "sub": "sub", "subscript": "sub"}
_TAGS |= dict.fromkeys(("strike", "del", "strikethrough"), "del")
VERBATIM_ROLES = frozenset({"math", "code", "literal", "samp", "file", "kbd", "command", "regexp", ""})


def role(name: str, text: str) -> tuple[str, str]:
    """The HTML tag that it stands for, and its text: of a cross-reference, the title or the name."""
    name = name.lower().rpartition(":")[2]
    if name in _TAGS or name in VERBATIM_ROLES:
        return _TAGS.get(name, "span"), text
    if titled := re.fullmatch(r"(.*\S)\s*<[^<>]+>", text, re.S):
        return "span", titled[1]
    if name in ("pep", "rfc"):
        return "span", f"{name.upper()} {text}"
    if text.startswith("~"):
        return "span", text[1:].rpartition(".")[2]
    return "span", text.lstrip("!.")
