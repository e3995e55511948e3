"""Paths such as `chapters[*].title`, which pick the texts of a value that are embedded."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any


def tokenize_path(path: str) -> list[str]:
    """Split a path into field names, `*`, `[index]`, `[*]` and `{path,path}`."""
    return _split(path, r"(\.)|(?=[\[{])")


def get_text_at_path(obj: Any, path: str | list[str]) -> list[str]:
    """The texts at `path`; `"$"` is all of `obj`. Containers become JSON, and `None` gives no text."""
    tokens = tokenize_path(path) if isinstance(path, str) else path
    if tokens[:1] == ["$"]:
        tokens = tokens[1:]
    return [_text(found) for found in _follow(obj, tokens) if found is not None]


def _split(text: str, separator: str) -> list[str]:
    """Cut `text` wherever `separator` matches outside braces."""
    parts, start = [], 0
    for match in re.finditer(separator, text):
        if text.count("{", 0, match.start()) == text.count("}", 0, match.start()):
            parts.append(text[start : match.start()])
            start = match.end()
    return [part for part in (*parts, text[start:]) if part]


def _follow(value: Any, tokens: list[str]) -> list[Any]:
    found = [value]
    for token in tokens:
        found = [child for parent in found for child in _step(parent, token)]
    return found


def _step(value: Any, token: str) -> Iterator[Any]:
    if token.startswith("{") and token.endswith("}"):
        for path in _split(token[1:-1], ","):
            yield from _follow(value, tokenize_path(path.strip()))
    elif isinstance(value, Mapping):
        if token == "*":
            yield from value.values()
        elif token in value:
            yield value[token]
    elif isinstance(value, list | tuple):
        if token in ("*", "[*]"):
            yield from value
        elif re.fullmatch(r"\[-?\d+\]", token):
            index = int(token[1:-1])
            if -len(value) <= index < len(value):
                yield value[index]


def _text(value: Any) -> str:
    import json

    if isinstance(value, Mapping | list | tuple):
        return json.dumps(_with_text_keys(value), sort_keys=True, ensure_ascii=False, default=str)
    return str(value)


def _with_text_keys(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _with_text_keys(child) for key, child in value.items()}
    if isinstance(value, list | tuple):
        return [_with_text_keys(child) for child in value]
    return value
