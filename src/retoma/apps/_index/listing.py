"""A folder's files as the index knows them: each by a name of its own, and with a stamp."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from retoma.apps._documents import find_files


class File(NamedTuple):
    name: str
    path: str
    stamp: str
    """Changes when the file does."""


def list_files(folder: Path) -> dict[str, File]:
    """By name. `folder` has its links resolved, and may be a single file."""
    files: dict[str, File] = {}
    for path, name in (
        find_files(["."], folder) if folder.is_dir() else find_files([folder.name], folder.parent)
    ):
        while name in files:  # names that differ only in how their accents are stored
            name = f"./{name}"
        files[name] = File(name, path, _stamp(path))
    return files


def _stamp(path: str) -> str:
    """With the time of the last change, which unlike that of modification a copy cannot preserve."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return "missing"
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
