"""The errors of tools that went back to the model as messages. To the engine, those calls have finished."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from retoma._journal.codec import decode_plain
from retoma._threads.messages import text_of

_DEEPEST = 4  # a list of commands, a command, its update, a list of messages


class ToolError(NamedTuple):
    call: str
    tool: str
    text: str


class ToolErrors:
    """Finds each error in the first stored value that has it. Later ones only pass it on."""

    def __init__(self) -> None:
        self._seen: set[ToolError] = set()

    def news(self, stored: object, *, is_result: bool = False) -> list[ToolError]:
        """`is_result` says that an effect returned it."""
        if not (isinstance(stored, bytes) and b"ToolMessage" in stored and b"error" in stored):
            return []
        value = decode_plain(stored)
        found = list(_errors(value, 0))
        # A call's own result is always news, even from a model that gives every call the same id.
        news = [error for error in found if (is_result and _is_error(value)) or error not in self._seen]
        self._seen.update(found)
        return news


def _is_error(value: Any) -> bool:
    return isinstance(value, dict) and (value.get("__type__"), value.get("status")) == (
        "ToolMessage",
        "error",
    )


def _errors(value: Any, depth: int) -> Iterator[ToolError]:
    if _is_error(value):
        yield ToolError(
            str(value.get("tool_call_id")), value.get("name") or "tool", text_of(value.get("content"))
        )
    elif depth < _DEEPEST and isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _errors(part, depth + 1)
