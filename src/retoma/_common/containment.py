"""Whether JSON data holds a part, by the rule of Postgres's `@>`. Searches go by it on every database."""

from __future__ import annotations

from typing import Any


def contains(whole: Any, part: Any) -> bool:
    """An object holds each entry of the part, and a list each of its items, in any order."""
    if isinstance(part, dict):
        return isinstance(whole, dict) and all(
            name in whole and contains(whole[name], value) for name, value in part.items()
        )
    if isinstance(part, list):
        return isinstance(whole, list) and all(any(contains(held, item) for held in whole) for item in part)
    return bool(whole == part) and isinstance(whole, bool) == isinstance(part, bool)
