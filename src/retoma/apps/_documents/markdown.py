"""Markdown, read with markdown-it-py: the text without its markup."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from markdown_it import MarkdownIt
from markdown_it.token import Token

from retoma.apps._documents import html
from retoma.apps._documents.cleaning import clean, clean_block, decode
from retoma.apps._documents.model import Passage

_FRONT_MATTER = re.compile(
    r"\A\s*(---|\+\+\+)[ \t]*\n(?=#|[\w-]+ *[:=]).*?\n(?:\1|\.\.\.)[ \t]*$", re.S | re.M
)
_OPTIONS = {"maxNesting": 200}  # the default drops whatever is ten lists deep


def read(data: bytes) -> Iterator[Passage]:
    text = _FRONT_MATTER.sub(lambda found: "\n" * found[0].count("\n"), decode(data))
    tokens = MarkdownIt("commonmark", _OPTIONS).enable(["table", "strikethrough"]).parse(text)
    line, cells = 1, []
    for before, token in pairwise([Token("", "", 0), *tokens]):
        line = token.map[0] + 1 if token.map else line
        if before.type in ("th_open", "td_open"):
            cells.append(_text(token.children or ()))
        elif token.type == "tr_close":
            yield Passage(" | ".join(filter(None, cells)), "row", "line", line)
            cells = []
        elif token.type == "inline":
            heads = before.type == "heading_open"
            yield Passage(_text(token.children or ()), "heading" if heads else "prose", "line", line)
        elif token.type in ("fence", "code_block"):
            first = line + (token.type == "fence")
            yield Passage(clean_block(token.content).rstrip(), "code", "line", first)
        elif token.type == "html_block":
            yield from (replace(p, number=line + p.number - 1) for p in html.passages(token.content))


def _text(tokens: Sequence[Token]) -> str:
    return clean("".join(map(_piece, tokens)))


def _piece(token: Token) -> str:
    if token.type in ("text", "code_inline"):
        return token.content
    is_break = token.type.endswith("break") or token.content.lower().startswith("<br")
    return " " if is_break else ""
