"""Whether two stored values mean the same, and how to show a person that they do not."""

from __future__ import annotations

import difflib
import json
from collections.abc import Iterator
from typing import Any

from retoma._common.secrets import redact
from retoma._journal import patch
from retoma._journal.codec import decode, decode_plain
from retoma._journal.codec.hashing import fingerprints
from retoma._journal.frame import Encoded
from retoma.errors import SerializationError

_MOST_LINES = 60
_WIDEST_LINE = 400


def is_same(old: Encoded, new: Encoded) -> bool:
    """As an effect's arguments are compared: message ids and the order of dicts do not count."""
    try:
        return old == new or meaning(decode(old)) == meaning(decode(new))
    except SerializationError:
        return False


def meaning(value: Any) -> str:
    return fingerprints(value, lenient=True)[1]


def as_recorded(value: Any, data: Encoded, recorded: Encoded) -> list[Any] | None:
    """The recorded value, in a list, if it means the same as `value`, whose encoding is `data`.

    Of a list, only the items that differ are read, so a step does not cost a chat its whole history.
    """
    if type(value) is not list or not patch.length(data) == patch.length(recorded) == len(value):
        return [decode(recorded)] if is_same(recorded, data) else None
    items = list(value)
    for place, (old, new) in enumerate(zip(patch.items_of(recorded), patch.items_of(data), strict=False)):
        if old != new:
            if not is_same(old, new):
                return None
            items[place] = decode(old)
    return [items]


def plain(data: Encoded | None) -> Any:
    return "(no value)" if data is None else decode_plain(data)


def diff(old: Any, new: Any) -> str:
    """A unified diff of two pieces of JSON data, cut to what a person can read."""
    lines = list(difflib.unified_diff(_lines(old), _lines(new), "recorded", "replayed", n=2, lineterm=""))
    shown = [redact(line) for line in lines[:_MOST_LINES]]
    if len(lines) > _MOST_LINES:
        shown.append(f"... and {len(lines) - _MOST_LINES:,} more lines")
    return "\n".join(shown)


def _lines(value: Any) -> list[str]:
    """A long line is folded and not cut, since the difference may be at its end."""
    return [
        line[start : start + _WIDEST_LINE]
        for line in _outline(value, "", "")
        for start in range(0, max(1, len(line)), _WIDEST_LINE)
    ]


def _outline(value: Any, indent: str, label: str) -> Iterator[str]:
    """Like YAML, so that each line of a prompt is a line of the diff."""
    parts: list[tuple[str, Any]]
    if isinstance(value, dict) and value:
        if "__type__" in value and "content" in value:  # a message, whose id is drawn at random
            value = {key: item for key, item in value.items() if key != "id" and item not in ({}, [], None)}
        parts = [(f"{key}: ", item) for key, item in value.items()]
    elif isinstance(value, list) and value:
        parts = [("* ", item) for item in value]
    elif isinstance(value, str) and "\n" in value:
        yield f"{indent}{label}|"
        yield from (f"{indent}  {line}" for line in value.split("\n"))
        return
    else:
        yield f"{indent}{label}{json.dumps(value, ensure_ascii=False)}"
        return
    if label:
        yield indent + label.rstrip()
        indent += "  "
    for inner_label, item in parts:
        yield from _outline(item, indent, inner_label)
