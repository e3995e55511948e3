"""Wording shared by errors and warnings."""

from __future__ import annotations

import sys
import warnings
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from retoma._common.current import CURRENT
from retoma.errors import RetomaWarning


def warn(message: str) -> None:
    """Warn from anywhere. Inside a task, the warning is also kept in its thread's journal."""
    if scope := CURRENT.get():
        scope.task.run.keep_warning(message, scope.task.name)
    issue_warning(message)


def issue_warning(message: str) -> None:
    """Issue a `RetomaWarning` that points at the nearest caller outside the package."""
    package = str(Path(__file__).parents[1])
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RetomaWarning, stacklevel=level)


def listed(names: Iterable[object]) -> str:
    """`'a', 'b' (3 times)`."""
    counts = Counter(map(repr, names))
    return ", ".join(name if n == 1 else f"{name} ({n} times)" for name, n in counts.items()) or "none"


def nearest(name: object, choices: Iterable[str]) -> str:
    """A sentence that suggests the closest choice, or nothing."""
    import difflib

    found = difflib.get_close_matches(str(name), list(choices), n=1, cutoff=0.5)
    return f" Did you mean {found[0]!r}?" if found else ""


def install_hint(extra: str) -> str:
    return f"Install retoma with its `{extra}` extra: in its folder, run pip install '.[{extra}]'."
