"""Markdown and MDX, parsed with markdown-it-py and read as the HTML that they stand for.

Where rendering would swallow what the author typed, as in 2*3*4, __init__ or List<String>, it is kept.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from html import escape

from markdown_it import MarkdownIt
from markdown_it.token import Token
from mdit_py_plugins.admon import admon_plugin
from mdit_py_plugins.dollarmath import dollarmath_plugin
from mdit_py_plugins.footnote import footnote_plugin
from mdit_py_plugins.myst_role import myst_role_plugin

from retoma import decode_text
from retoma.apps._documents import html, sphinx
from retoma.apps._documents.cleaning import clean_block
from retoma.apps._documents.model import Passage

_FRONT_MATTER = re.compile(
    r"\A\s*(---|\+\+\+)[ \t]*\n(?=#|[\w-]+ *[:=]).*?\n(?:\1|\.\.\.)[ \t]*$", re.S | re.M
)
_TITLE = re.compile(r"""^title *[:=] *(["']?)([^>|\s].*?)\1 *$""", re.M)
_OPTIONS = {"maxNesting": 200}  # the default drops whatever is ten lists deep
_MARKUP_TAG = re.compile(
    r"<!--|</?(a|abbr|b|big|br|center|cite|code|del|div|em|font|i|img|ins|kbd|li|mark|ol|p|q|s|samp|small"
    r"|span|strike|strong|su[bp]|tt|u|ul|var|wbr|math|m(?:[inos]|row|frac|su[bp]|subsup|sqrt|root|text))[\s/>]",
    re.I,
)
_MODULE_CODE = re.compile(r"import\s.*['\"]|export\s+(const|let|var|default|function|async|\{)", re.S)
_JSX = re.compile(
    r"""(?P<code>(?P<ticks>`+|~~~+).*?(?P=ticks))
    | \{/\*.*?\*/\}
    | </?[A-Z](?:[^<>"{}]|"[^"]*"|\{(?:[^{}]|\{[^{}]*\})*\})*>""",
    re.S | re.X,
)
_LAYOUT = re.compile(r"^:{3,} ?\{?[\w-]*\}?|\s*\{ ?#[\w-]+ ?\}$|^\([\w-]+\)=$", re.M)  # boxes and anchors
_OPERAND = re.compile(r"[0-9A-Za-zÀ-ω)\]²³]$")


def read(data: bytes) -> list[Passage]:
    return _document(decode_text(data), is_mdx=False)


def read_mdx(data: bytes) -> list[Passage]:
    """Components' tags and comments go, and what is between the tags stays."""
    text = _JSX.sub(lambda found: found["code"] or "\n" * found[0].count("\n"), decode_text(data))
    return _document(text, is_mdx=True)


def passages(text: str, blocks: Iterator[int] | None = None, *, is_mdx: bool = False) -> list[Passage]:
    return html.passages(html.parse(_rendered(clean_block(text), 0, is_mdx)), blocks=blocks)


def _document(text: str, *, is_mdx: bool) -> list[Passage]:
    front = match[0] if (match := _FRONT_MATTER.match(text := clean_block(text))) else ""
    found = passages("\n" * front.count("\n") + text[len(front) :], is_mdx=is_mdx)
    has_title = bool(found) and found[0].kind == "heading" and found[0].level == 1
    if (title := _TITLE.search(front)) and not has_title:
        found.insert(
            0, Passage(title[2], "heading", "line", front.count("\n", 0, title.start()) + 1, level=1)
        )
    return found


@cache
def _parser(is_mdx: bool) -> MarkdownIt:
    parser = MarkdownIt("commonmark", _OPTIONS).enable(["table", "strikethrough"])
    parser.use(admon_plugin).use(myst_role_plugin)
    parser.use(footnote_plugin, inline=False, move_to_end=False)
    parser.use(dollarmath_plugin, allow_space=False, allow_digits=False, allow_blank_lines=False)
    if is_mdx:
        parser.disable("code")  # there, indentation only shows what is inside a component
    parser.parse("a")  # it builds its chains of rules on first use, which two threads must not do at once
    return parser


def _rendered(text: str, offset: int, is_mdx: bool) -> str:
    """HTML, in which each block has its line. `offset` lines of the file come before `text`."""
    parser, pieces, label = _parser(is_mdx), [], ""
    for token in parser.parse(text):
        line = offset + token.map[0] + 1 if token.map else None
        place = f' {html.LINE}="{line}"' if line else ""
        match token.type:
            case "inline" if is_mdx and token.level == 1 and _MODULE_CODE.match(token.content):
                pass
            case "inline":
                pieces.append(label + _inline(token.children or []))
                label = ""
            case "fence" | "code_block":
                pieces.append(_fenced(token, (line or 0) + (token.type == "fence"), is_mdx))
            case "math_block" | "math_block_label":
                pieces.append(f'<div class="math"{place}>{escape(token.content.strip())}</div>')
            case "html_block" if _is_placeholder(token.content, text):
                pieces.append(f"<p{place}>{escape(token.content)}</p>")
            case "html_block":
                pieces.append(f"<img{place}>{token.content}")
            case "footnote_reference_open":
                pieces.append('<div class="footnote">')
                label = f"[{escape(token.meta['label'])}] "
            case _ if token.nesting == -1:
                pieces.append(f"</{token.tag or 'div'}>")
            case _:
                attributes = "".join(f' {name}="{escape(str(value))}"' for name, value in token.attrs.items())
                pieces.append(f"<{token.tag}{attributes}{place}>")
    return "".join(pieces)


def _is_placeholder(block: str, text: str) -> bool:
    """Such as <your-token>, alone on its line and never closed."""
    name = re.fullmatch(r"<([\w-]+)>", block.strip())
    return (
        name is not None
        and name[1] != "hr"
        and not _MARKUP_TAG.match(name[0])
        and f"</{name[1]}>" not in text
    )


def _fenced(token: Token, line: int, is_mdx: bool) -> str:
    """Code, or one of MyST's directives, such as ```{note}."""
    directive = re.match(r"\{([\w:-]+)\}(.*)", token.info.strip())
    if directive and directive[1] in sphinx.NOT_TEXT:
        return ""
    if directive and directive[1] in sphinx.BOXES:
        inside = _rendered(re.sub(r"(?m)^:[\w-]+:.*", "", token.content), line - 1, is_mdx)
        return f'<div class="{directive[1]}" {html.LINE}="{line - 1}">{escape(directive[2])}{inside}</div>'
    if token.info.strip("{} ") == "math":
        return f'<div class="math" {html.LINE}="{line}">{escape(token.content)}</div>'
    return f'<pre {html.LINE}="{line}">{escape(token.content)}</pre>'


def _inline(tokens: list[Token]) -> str:
    tokens = [token for token in tokens if token.type != "text" or token.content]
    pieces: list[str] = []
    closers: list[str] = []
    for index, token in enumerate(tokens):
        match token.type:
            case "em_open" | "strong_open":
                closers.append(token.markup if _is_typed(tokens, index) else "")
                pieces.append(closers[-1])
            case "em_close" | "strong_close":
                pieces.append(closers.pop())
            case "s_open" | "s_close":
                pieces.append("<s>" if token.nesting == 1 else "</s>")
            case "html_inline" if _MARKUP_TAG.match(token.content):
                pieces.append(token.content)
            case "text":
                pieces.append(escape(_LAYOUT.sub("", token.content)))
            case "code_inline" | "html_inline":
                pieces.append(escape(token.content))
            case "math_inline":
                pieces.append(escape(f"${token.content}$"))
            case "myst_role":
                tag, shown = sphinx.role(token.meta["name"], token.content)
                pieces.append(f"<{tag}>{escape(shown)}</{tag}>")
            case "footnote_ref":
                pieces.append(f"[{escape(token.meta['label'])}]")
            case "softbreak" | "hardbreak":
                pieces.append(" ")
    return "".join(pieces)


def _is_typed(tokens: list[Token], index: int) -> bool:
    """Whether the emphasis that opens here is really an operator, or a part of a name."""
    before, after = tokens[max(index - 1, 0)], tokens[index + 1]
    if tokens[index].markup == "__":
        return after.content.isidentifier() and after.content.isascii() and after.content.islower()
    return before.type == "text" and _OPERAND.search(before.content[-1:]) is not None
