"""Finding the files under some paths.

Every question to `ask` pays for this, so it works on strings and resolves only links.
"""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

_CLUTTER = frozenset({"__pycache__", "node_modules", "__MACOSX", "Thumbs.db", "desktop.ini"})


class Found(NamedTuple):
    path: str
    """Absolute, with links resolved."""
    name: str
    """As the user would write it, and safe to print."""


def find_files(paths: Iterable[str | Path], base: Path) -> list[Found]:
    """Each file once, in the order given and then by name. Relative paths start from `base`.

    Inside folders, hidden files and tools' clutter are not documents. Whatever else cannot be read,
    such as a missing file or a locked folder, is listed, so that reading it gives the reason.
    """
    found: dict[str, Found] = {}
    entered: set[str] = set()
    for given in map(Path, paths):
        path = os.path.realpath(base / given)  # unlike Path.resolve, it accepts a loop of links
        for file in _walk(path, printable(given.as_posix()), entered):
            found.setdefault(file.path, file)
    return list(found.values())


def printable(text: str) -> str:
    if text.isascii() and text.isprintable():
        return text
    return "".join(
        c if c.isprintable() else " " if c.isspace() else "\ufffd" for c in unicodedata.normalize("NFC", text)
    )


def _walk(path: str, name: str, entered: set[str]) -> Iterator[Found]:
    if path in entered:
        return
    try:
        entries = sorted(os.scandir(path), key=lambda entry: (printable(entry.name).casefold(), entry.name))
    except OSError:
        yield Found(path, name)
        return
    entered.add(path)
    prefix = "" if name == "." else f"{name.removesuffix('/')}/"
    for entry in entries:
        if entry.name.startswith((".", "~$")) or entry.name in _CLUTTER:
            continue
        child = prefix + printable(entry.name)
        if entry.is_symlink():
            yield from _walk(os.path.realpath(entry.path), child, entered)
        elif entry.is_dir():
            yield from _walk(entry.path, child, entered)
        else:
            yield Found(entry.path, child)
