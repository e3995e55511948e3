"""LangChain's config dicts: merging them, and reading the settings that the engine obeys."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from retoma._common.current import SCOPE_KEY

_TOP_LEVEL = frozenset(
    {"tags", "metadata", "callbacks", "recursion_limit", "max_concurrency", "run_name", "run_id"}
)
PLACE = frozenset({"checkpoint_ns", "checkpoint_id", "checkpoint_map", SCOPE_KEY})


def merge_configs(*configs: Mapping[str, Any] | None) -> dict[str, Any]:
    """Later configs win; tags, callbacks, metadata and `configurable` add up."""
    merged: dict[str, Any] = {"configurable": {}}
    for config in configs:
        if not config:
            continue
        if type(config) is not dict and not isinstance(config, Mapping):
            raise TypeError(
                f'A config is a dict such as {{"configurable": {{"thread_id": "1"}}}}, not {config!r}.'
            )
        for name, value in config.items():
            if value is None:
                continue
            if name in ("configurable", "metadata"):
                if type(value) is not dict and not isinstance(value, Mapping):
                    raise TypeError(f"A config's {name!r} is a dict, not {value!r}.")
                merged[name] = {**merged.get(name, {}), **value}
            elif name == "tags":
                merged[name] = list(dict.fromkeys([*merged.get(name, ()), *value]))
            elif name == "callbacks":
                merged[name] = _merge_callbacks(merged.get(name), value)
            elif name in _TOP_LEVEL:
                merged[name] = value
            else:
                merged["configurable"][name] = value
    return merged


def _merge_callbacks(old: Any, new: Any) -> Any:
    """Each is a list of handlers, or a LangChain manager, which also knows the parent run."""
    if not old or old is new:
        return new
    if isinstance(old, list) and isinstance(new, list):
        return old + [handler for handler in new if handler not in old]
    manager, other = (old, new) if isinstance(new, list) else (new, old)
    manager = manager.copy()
    for handler in other if isinstance(other, list) else other.inheritable_handlers:
        manager.add_handler(handler, inherit=True)
    return manager


def recursion_limit(config: Mapping[str, Any]) -> int:
    limit = config.get("recursion_limit")
    if limit is None:
        limit = int(os.environ.get("LANGGRAPH_DEFAULT_RECURSION_LIMIT", "10007"))
    return _positive("recursion_limit", limit)


def max_concurrency(config: Mapping[str, Any]) -> int | None:
    limit = config.get("max_concurrency")
    return None if limit is None else _positive("max_concurrency", limit)


def _positive(name: str, value: Any) -> int:
    if not isinstance(value, (int, float)) or not value >= 1:
        raise ValueError(f"{name} must be at least 1, as a number, not {value!r}.")
    return int(min(value, 1 << 62))
