"""Updates that give a key under one of its pydantic aliases.

The state is stored, shown and returned by field name. An alias is only another way to write to it.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

Path = tuple[str | int, ...]
"""An alias: a key of the update, then the keys and indexes that lead into its value."""
Aliases = Mapping[str, Sequence[Path]]
"""For a key of the state, its aliases, with the preferred one first."""

_ABSENT = object()


def by_name(
    pairs: Iterable[tuple[str, Any]], aliases: Aliases, keys: Container[str]
) -> list[tuple[str, Any]]:
    """The pairs, with each alias replaced by the one of `keys` that it stands for.

    A key always means itself. An alias that leads nowhere, or to a key that is already given, stays as it
    is, and so is reported like any unknown key.
    """
    pairs = list(pairs)
    given = {name: value for name, value in pairs if name not in keys}
    named = {name for name, _ in pairs}
    chosen: dict[str, Path] = {}
    for key, paths in aliases.items():
        usable = [path for path in paths if _follow(given, path) is not _ABSENT]
        if usable and key in keys and key not in named:
            chosen[key] = usable[0]
    renamed = []
    for name, value in pairs:
        reached = [(key, _follow({name: value}, path)) for key, path in chosen.items()]
        renamed += [pair for pair in reached if pair[1] is not _ABSENT] or [(name, value)]
    return renamed


def _follow(value: Any, path: Path) -> Any:
    for step in path:
        if isinstance(value, str):  # pydantic does not index into text either
            return _ABSENT
        try:
            value = value[step]
        except (LookupError, TypeError):
            return _ABSENT
    return value
