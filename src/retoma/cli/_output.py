"""All that commands print: results on stdout, and everything else on stderr.

Text is never read as markup, and its control characters are shown as escapes, so state is safe to print.
"""

from __future__ import annotations

import io
import json
import os
import re
import shlex
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, TextIO, TypeAlias

from retoma.errors import RetomaWarning

if TYPE_CHECKING:
    from rich.console import Console

Part: TypeAlias = str | tuple[str, str]
"""Text, or text and its rich style."""

# Controls, and what reorders or breaks a line.
_UNSAFE = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

_document: TextIO | None = None
"""Under --json, the real stdout. It is closed once it has its document."""


def prepare() -> None:
    """Make any text printable in any locale, and a `RetomaWarning` one line."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:  # closed, as by `>&-`; its number must not go to the next file opened
            os.dup2(os.open(os.devnull, os.O_RDWR), number)
            setattr(sys, name, os.fdopen(number, "w" if number else "r", errors="backslashreplace"))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    show_others = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *where: Any, **more: Any) -> None:
        if issubclass(category, RetomaWarning):
            warn(str(message))
        else:
            show_others(message, category, *where, **more)

    warnings.showwarning = show


def use_json() -> None:
    """Keep stdout for one document. What nodes and their child processes print goes to stderr."""
    global _document
    if _document is None:
        sys.stdout.flush()
        _document = os.fdopen(os.dup(1), "w", encoding="ascii")
        os.dup2(2, 1)
        sys.stdout = sys.stderr


def is_json() -> bool:
    return _document is not None


def result(data: Any, render: Callable[[], object] | None = None) -> None:
    """A command's result: under --json it is `data`, and otherwise whatever `render` prints."""
    if _document is None:
        if render:
            render()
    elif not _document.closed:
        text = json.dumps(data, indent=2)
        with _document:
            print(text, file=_document)


def finish() -> None:
    """Under --json, a command that was cut short still prints a document."""
    result({"status": "error", "error": {"message": "The command ended without a result."}})


def clean(text: object, *, multiline: bool = False) -> str:
    """Text that a terminal will only display. The escapes are JSON's, so JSON stays valid."""
    text, kept = (str(text).replace("\r\n", "\n"), "\n\t") if multiline else (str(text), "")
    return _UNSAFE.sub(lambda found: found[0] if found[0] in kept else json.dumps(found[0])[1:-1], text)


@cache
def console(*, stderr: bool) -> Console:
    """For rich's own displays, such as a progress bar. Pass users' text through `clean` first."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def out(*parts: Part, multiline: bool = False) -> None:
    """A line of the result."""
    _print(parts, multiline, stderr=False)


def note(*parts: Part, multiline: bool = False) -> None:
    """A line of progress or advice."""
    _print(parts, multiline, stderr=True)


def warn(message: str) -> None:
    note(("warning: ", "bold yellow"), " ".join(message.splitlines()))


def hint(label: str, line: str) -> None:
    """What to type next. `line` comes from `command`."""
    note(f"{label}: ", (line, "bold cyan"))


def _print(parts: Iterable[Part], multiline: bool, *, stderr: bool) -> None:
    pieces = [(clean(text, multiline=multiline), style) for text, style in map(_styled, parts)]
    stream = sys.stderr if stderr else sys.stdout
    if getattr(stream, "rich_proxied_file", stream).isatty():
        from rich.text import Text

        console(stderr=stderr).print(Text.assemble(*pieces))
    else:
        stream.write("".join(text for text, _ in pieces) + "\n")
        stream.flush()


def _styled(part: Part) -> tuple[str, str]:
    return part if isinstance(part, tuple) else (part, "")


def out_json(value: Any) -> None:
    out(json.dumps(value, indent=2, ensure_ascii=False), multiline=True)


def table(header: Sequence[str], rows: Iterable[Sequence[Part]], *, indent: str = "") -> None:
    """Aligned columns that are never cut or wrapped, so that ids can be copied and lines searched."""
    from rich.cells import cell_len

    cells = [[(title, "dim") for title in header]] if header else []
    cells += [[(clean(text), style) for text, style in map(_styled, row)] for row in rows]
    widths = [max(cell_len(text) for text, _ in column) for column in zip(*cells, strict=True)]
    for row in cells:
        while row and not row[-1][0]:
            row.pop()
        gaps = [
            " " * (width - cell_len(text) + 2) for (text, _), width in zip(row[:-1], widths, strict=False)
        ]
        out(indent, *((text + gap, style) for (text, style), gap in zip(row, [*gaps, ""], strict=False)))


def command(*words: str) -> str:
    """A `retoma` command line that a shell reads back as these words."""
    return " ".join(["retoma", *map(_quoted, words)])


def _quoted(word: str) -> str:
    if not _UNSAFE.search(word):
        return shlex.quote(word)
    plain = [byte for byte in range(32, 127) if chr(byte) not in "'\\"]
    return "$'" + "".join(chr(b) if b in plain else f"\\x{b:02x}" for b in os.fsencode(word)) + "'"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
