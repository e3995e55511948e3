"""The files that `find_files` would find in one folder, with their stamps, at one system call for each.

Every question pays for this, so it avoids `Path` and resolves only links.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from retoma.apps._documents.files import _CLUTTER, _printable


class File(NamedTuple):
    name: str
    path: str
    stamp: str
    """Changes when the file does."""


def list_files(folder: Path) -> dict[str, File]:
    """By name. `folder` has its links resolved, and may be a single file."""
    found = _walk(str(folder), "", set()) if folder.is_dir() else [(folder.name, str(folder))]
    files: dict[str, File] = {}
    for name, path in found:
        name = name if name.isascii() and name.isprintable() else _printable(name)
        while name in files:  # names that differ only in how their accents are stored
            name = f"./{name}"
        files[name] = File(name, path, _stamp(path))
    return files


def _walk(folder: str, prefix: str, seen: set[str]) -> Iterator[tuple[str, str]]:
    seen.add(folder)
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: (entry.name.casefold(), entry.name))
    except OSError:
        yield prefix.rstrip("/") or ".", folder  # reading it gives the reason
        return
    for entry in entries:
        path = os.path.realpath(entry.path) if entry.is_symlink() else entry.path
        if path in seen or entry.name.startswith((".", "~$")) or entry.name in _CLUTTER:
            continue
        if os.path.isdir(path) if entry.is_symlink() else entry.is_dir():  # noqa: PTH112
            yield from _walk(path, f"{prefix}{entry.name}/", seen)
        else:
            seen.add(path)
            yield prefix + entry.name, path


def _stamp(path: str) -> str:
    """With the time of the last change, which unlike that of modification a copy cannot preserve."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return "missing"
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
