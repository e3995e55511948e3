"""Reading a file by its format."""

from __future__ import annotations

import stat
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from retoma.apps._documents import html, markdown, pdf, plain, word
from retoma.apps._documents.finding import printable
from retoma.apps._documents.model import Document, Passage, Unreadable


class _Format(NamedTuple):
    read: Callable[[bytes], Iterable[Passage]]
    max_bytes: int


_TEXT, _MARKDOWN, _HTML = (_Format(module.read, 20_000_000) for module in (plain, markdown, html))
_PDF, _DOCX = (_Format(module.read, 200_000_000) for module in (pdf, word))  # mostly pictures
_FORMATS = {
    **dict.fromkeys((".txt", ".text", ".rst", ""), _TEXT),
    **dict.fromkeys((".md", ".markdown", ".mdown"), _MARKDOWN),
    **dict.fromkeys((".html", ".htm", ".xhtml"), _HTML),
    ".pdf": _PDF,
    ".docx": _DOCX,
}


def read_document(path: str | Path, name: str | None = None) -> Document:
    """The file's passages, of which there is at least one; or `Unreadable`, with the reason.

    The format follows from the extension of `name`, which may differ from that of a link's target.
    """
    try:
        found = list(_passages(Path(path), Path(name or path)))
    except Unreadable:
        raise
    except FileNotFoundError:
        raise Unreadable("missing: there is no such file") from None
    except OSError as error:
        raise Unreadable(f"cannot be opened: {error.strerror or error}") from error
    except Exception as error:  # parsers fail on damaged files in ways that they do not list
        raise Unreadable(f"broken: {type(error).__name__}: {printable(str(error))[:200]}") from error
    if not (passages := tuple(passage for passage in found if passage.text.strip())):
        raise Unreadable("empty: it holds no text")
    return Document(passages, tuple(page.number for page in found if page.kind == "picture"))


def stamp(path: Path) -> str:
    """Changes when the file does."""
    try:
        status = path.stat()
    except OSError:
        return "missing"
    return f"{status.st_size}:{status.st_mtime_ns}"


def _passages(path: Path, name: Path) -> Iterable[Passage]:
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        raise Unreadable("cannot be opened: the folder cannot be listed")
    if not stat.S_ISREG(status.st_mode):
        raise Unreadable("not a regular file: save its content to one")
    if (format := _FORMATS.get(name.suffix.lower())) is None:
        raise Unreadable("not a supported format (text, Markdown, HTML, PDF or docx)")
    if status.st_size > format.max_bytes:
        raise Unreadable(f"too large: over {format.max_bytes // 10**6} MB; split it")
    data = path.read_bytes()
    if data.startswith(b"{\\rtf"):
        raise Unreadable("in RTF format: save it as plain text or docx")
    return (_PDF if data.startswith(b"%PDF-") else format).read(data) if data else ()
