"""How two JSON values differ: the smallest parts that do, and within a long text, the words."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby
from typing import Any

from retoma._threads.views import Data

_SHORT = 60  # characters of a text that is easier to compare whole
_CONTEXT = 80  # unchanged characters that are kept on each side of a change
_MOST_COMPARED = 5000  # pieces; matching them can take the square of their number
_PIECES = (re.compile(r"[^\n]*\n|[^\n]+"), re.compile(r"[^.,;]*[.,;]|[^.,;]+"), re.compile(r"\w+|\s+|."))
"""Lines, clauses and words. What differs at one size is compared again at the next."""


def changes(before: Any, after: Any, path: str = "") -> Iterator[Data]:
    """With an `index`, the sides are slices of a list. An edited text has `parts` in place of sides."""
    if isinstance(before, dict) and isinstance(after, dict):
        for key in {**before, **after}:
            inner = f"{path}.{key}" if path else key
            if key not in before:
                yield {"path": inner, "change": "added", "after": after[key]}
            elif key not in after:
                yield {"path": inner, "change": "removed", "before": before[key]}
            else:
                yield from changes(before[key], after[key], inner)
    elif _text(before) == _text(after):
        return
    elif isinstance(before, list) and isinstance(after, list):
        yield from _changes_of_list(before, after, path)
    elif isinstance(before, str) and isinstance(after, str) and before and after.startswith(before):
        yield {"path": path, "change": "appended", "after": after[len(before) :]}
    elif isinstance(before, str) and isinstance(after, str) and _needs_words(before, after):
        yield {"path": path, "change": "edited", "parts": list(_abridged(_edits(before, after, 0)))}
    elif {type(before), type(after)} == {int, float}:  # a browser would show 1 and 1.0 alike
        yield {
            "path": path,
            "change": "edited",
            "parts": [("removed", _text(before)), ("added", _text(after))],
        }
    else:
        yield {"path": path, "change": "changed", "before": before, "after": after}


def _text(value: Any) -> str:
    """For comparing, since `==` takes 1 for True."""
    return json.dumps(value, sort_keys=True)


def _needs_words(before: str, after: str) -> bool:
    return max(len(before), len(after)) > _SHORT or before.split() == after.split()


def _changes_of_list(before: list[Any], after: list[Any], path: str) -> Iterator[Data]:
    if _text(before) == _text(after[: len(before)]):
        yield {"path": path, "change": "appended", "index": len(before), "after": after[len(before) :]}
        return
    for was, now in _differing([*map(_text, before)], [*map(_text, after)]):
        old, new = before[was], after[now]
        if len(old) == len(new):
            for index, pair in enumerate(zip(old, new, strict=True), now.start):
                yield from changes(*pair, f"{path}[{index}]")
            continue
        if old:
            yield {"path": path, "change": "removed", "index": was.start, "before": old}
        if new:
            change = "appended" if was.start == len(before) else "inserted"
            yield {"path": path, "change": change, "index": now.start, "after": new}


def _differing(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[slice, slice]]:
    """Each stretch of `old` that another of `new` has replaced."""
    head = _shared(old, new)
    tail = _shared(old[head:][::-1], new[head:][::-1])
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    if max(len(old), len(new)) <= _MOST_COMPARED:
        found = [ends for tag, *ends in SequenceMatcher(None, old, new).get_opcodes() if tag != "equal"]
    elif len(old) == len(new):
        found = [[n, n + 1, n, n + 1] for n in range(len(old)) if old[n] != new[n]]
    else:
        found = [[0, len(old), 0, len(new)]]
    for old_start, old_end, new_start, new_end in found:
        yield slice(head + old_start, head + old_end), slice(head + new_start, head + new_end)


def _shared(first: Sequence[str], second: Sequence[str]) -> int:
    differing = (index for index, pair in enumerate(zip(first, second, strict=False)) if pair[0] != pair[1])
    return next(differing, min(len(first), len(second)))


def _edits(before: str, after: str, size: int) -> Iterator[tuple[str, str]]:
    """Both texts, as parts that are the same, removed or added."""
    if size == len(_PIECES) or not (before and after):
        yield from (("removed", before), ("added", after))
        return
    old, new, position = _PIECES[size].findall(before), _PIECES[size].findall(after), 0
    for was, now in _differing(old, new):
        yield "same", "".join(old[position : was.start])
        yield from _edits("".join(old[was]), "".join(new[now]), size + 1)
        position = was.stop
    yield "same", "".join(old[position:])


def _abridged(edits: Iterator[tuple[str, str]]) -> Iterator[tuple[str, str | int]]:
    """The middle of a long unchanged part is `skipped`, and only counted."""
    for kind, group in groupby((edit for edit in edits if edit[1]), key=lambda edit: edit[0]):
        text = "".join(part for _, part in group)
        if kind == "same" and len(text) > 3 * _CONTEXT:
            yield from (
                (kind, text[:_CONTEXT]),
                ("skipped", len(text) - 2 * _CONTEXT),
                (kind, text[-_CONTEXT:]),
            )
        else:
            yield kind, text
