"""Looking into objects from outside, where any attribute may be missing, raise or hold nonsense."""

from __future__ import annotations

from typing import Any


def attribute(owner: object, *path: str) -> Any:
    """The attribute at `path`, or None. Some are properties that raise, as httpx's `request` does."""
    try:
        for name in path:
            owner = getattr(owner, name)
    except Exception:
        return None
    return owner


def class_names(error: BaseException) -> list[str]:
    """The error's classes as "package.Class", most specific first. httpx2 counts as httpx."""
    return [
        f"{str(cls.__module__).partition('.')[0].removesuffix('2')}.{cls.__name__}"
        for cls in type(error).__mro__
    ]


def entry(data: object, *path: str) -> Any:
    """The value at `path` in nested dicts, or None."""
    for key in path:
        data = data.get(key) if isinstance(data, dict) else None
    return data
