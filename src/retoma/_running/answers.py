"""Checking an answer against its question's `response_schema`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Checked:
    """A schema of the runtime's own, which needs no pydantic."""

    json: dict[str, Any]
    check: Callable[[Any], Any]


def json_schema(schema: Any) -> dict[str, Any] | None:
    if schema is None or isinstance(schema, dict):
        return schema
    return schema.json if isinstance(schema, Checked) else _adapter(schema).json_schema()


def validate(answer: Any, schema: Any) -> Any:
    """A JSON schema only informs whoever answers. A type validates and converts."""
    if schema is None or isinstance(schema, dict):
        return answer
    return schema.check(answer) if isinstance(schema, Checked) else _adapter(schema).validate_python(answer)


def _adapter(schema: Any) -> Any:
    try:
        from pydantic import TypeAdapter
    except ImportError as error:
        raise ImportError(
            "A type as response_schema needs pydantic. Install it, or pass a JSON schema."
        ) from error
    return TypeAdapter(schema)
