"""A copy of a growing dict of texts, to compare with instead of encoding the dict at every step.

An agent's files are such a dict. Encoding costs as much as all their contents. A twin shares its strings
with the dict, and `==` passes over an object that is on both sides, so comparing costs next to nothing.

Numbers have no twins, since `==` cannot tell 1 from 1.0 or True.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice
from typing import Any

_TEXTS = (str, bytes, type(None))


class NotText(Exception):
    pass


class Twin:
    def __init__(self) -> None:
        self._keys: list[Any] = []
        self._values: list[Any] = []

    def __len__(self) -> int:
        return len(self._keys)

    def catch_up(self, original: dict[Any, Any]) -> None:
        """Copy the entries that `original` has gained. After `NotText`, the twin is of no use."""
        added = self.lacking(original)
        self._keys += _copies(added)
        self._values += _copies(added.values())

    def lacking(self, original: dict[Any, Any]) -> dict[Any, Any]:
        from_the_end = list(islice(reversed(original.items()), len(original) - len(self)))
        return dict(reversed(from_the_end))

    def begins(self, original: dict[Any, Any]) -> bool:
        """Whether `original` still has all these entries, in the same places."""
        keys, values = list(original), list(original.values())
        del keys[len(self) :], values[len(self) :]
        try:
            return keys == self._keys and values == self._values
        except Exception:  # from the `==` of something new, such as an array
            return False

    def equals(self, original: dict[Any, Any]) -> bool:
        return len(original) == len(self) and self.begins(original)


def _copies(values: Iterable[Any]) -> list[Any]:
    return [value if type(value) in _TEXTS else _copy(value) for value in values]


def _copy(container: Any) -> Any:
    if type(container) is list:
        return _copies(container)
    if type(container) is dict:
        return dict(zip(_copies(container), _copies(container.values()), strict=True))
    raise NotText
