"""The index of threads' metadata. A tag is the digest of one plain value and of the path that leads to it.

Metadata that contains a part has every tag of that part, so tags narrow a search without opening what is
sealed. A list's items share its path, since their order does not matter.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from retoma._journal import ids

_UNSPLIT = "unsplit"  # stands for all nested values, where those are too many or an older release wrote them
_MOST_NESTED = 100
_MOST_ASKED = 8


def of(metadata: Mapping[str, Any]) -> set[str]:
    plain = {_tag(name, value) for name, value in metadata.items() if not _is_nested(value)}
    leaves = (tag for name, value in metadata.items() if _is_nested(value) for tag in _leaves([name], value))
    nested = list(islice(leaves, _MOST_NESTED + 1))
    return plain | ({_UNSPLIT} if len(nested) > _MOST_NESTED else {*nested})


def needed_for(part: Mapping[str, Any]) -> list[tuple[str, ...]]:
    """A thread that matches has a tag of each group."""
    groups: list[tuple[str, ...]] = []
    for name, value in islice(part.items(), _MOST_ASKED):
        whole = _tag(name, value)  # an older release's only tag, for a server that may not upgrade it
        if _is_nested(value):
            groups += [(tag, _UNSPLIT, whole) for tag in islice(_leaves([name], value), _MOST_ASKED)]
        else:
            groups.append((whole,))
    return groups[:_MOST_ASKED]


def _is_nested(value: Any) -> bool:
    return isinstance(value, dict | list)


def _leaves(path: list[str], value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _leaves([*path, name], item)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(path, item)
    else:
        yield _tag(path, value)


def _tag(place: str | list[str], value: Any) -> str:
    return ids.digest(json.dumps([place, value], sort_keys=True))
