"""Reading a file by its format."""

from __future__ import annotations

import re
import stat
from collections.abc import Iterable
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from retoma.apps._documents.finding import printable
from retoma.apps._documents.model import Document, Passage, Unreadable


class _Format(NamedTuple):
    module: str
    """Imported when first needed: a question on a folder that has not changed loads no parser."""
    function: str = "read"
    max_bytes: int = 20_000_000


_PDF, _DOCX = (_Format(module, max_bytes=200_000_000) for module in ("pdf", "word"))  # mostly pictures
_FORMATS = {
    **dict.fromkeys((".txt", ".text", ""), _Format("plain")),
    **dict.fromkeys((".md", ".markdown", ".mdown"), _Format("markdown")),
    **dict.fromkeys((".html", ".htm", ".xhtml"), _Format("html")),
    **dict.fromkeys((".csv", ".tsv"), _Format("sheet")),
    ".mdx": _Format("markdown", "read_mdx"),
    ".rst": _Format("rst"),
    ".ipynb": _Format("notebook", max_bytes=200_000_000),
    ".pdf": _PDF,
    ".docx": _DOCX,
}
_CAPTION = re.compile(
    r"(?i:fig(?:ure|ura|\.)|table|tabela|quadro|gráfico|chart|listing|listagem|imagem) ?\d+(?:[.-]\d+)*"
    r"(?: ?[:–—-] |\.? [A-ZÀ-Ý])|(?:Fonte|Source): "
)


def read_document(path: str | Path, name: str | None = None) -> Document:
    """The file's passages, of which there is at least one; or `Unreadable`, with the reason.

    The format follows from the extension of `name`, which may differ from that of a link's target.
    """
    try:
        found = list(_passages(Path(path), Path(name or path)))
    except Unreadable:
        raise
    except UnicodeError as error:
        raise Unreadable(str(error)) from None
    except FileNotFoundError:
        raise Unreadable("missing: there is no such file") from None
    except OSError as error:
        raise Unreadable(f"cannot be opened: {error.strerror or error}") from error
    except Exception as error:  # parsers fail on damaged files in ways that they do not list
        raise Unreadable(f"broken: {type(error).__name__}: {printable(str(error))[:200]}") from error
    if not (passages := tuple(_captioned(passage) for passage in found if passage.text.strip())):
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
        raise Unreadable("not a supported format (text, Markdown, RST, HTML, CSV, notebook, PDF or docx)")
    if status.st_size > format.max_bytes:
        raise Unreadable(f"too large: over {format.max_bytes // 10**6} MB; split it")
    data = path.read_bytes()
    if data.startswith(b"{\\rtf"):
        raise Unreadable("in RTF format: save it as plain text or docx")
    module, function, _ = _PDF if data.startswith(b"%PDF-") else format
    return getattr(import_module(f"{__package__}.{module}"), function)(data) if data else ()


def _captioned(passage: Passage) -> Passage:
    """Most authors mark a caption only by how it starts."""
    is_caption = passage.kind in ("prose", "heading") and not passage.level and _CAPTION.match(passage.text)
    return replace(passage, kind="prose", role="caption") if is_caption else passage
