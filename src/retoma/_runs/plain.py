"""Values as the JSON that a server's clients are sent. Workers need it too, for their runs' streams."""

from __future__ import annotations

import dataclasses
import json
import sys
from functools import lru_cache
from typing import Any

from retoma._runs.admission import brief
from retoma._threads.values import as_plain
from retoma.retry._describe import describe

Json = dict[str, Any]
_MAX_DEPTH = 100
_to_json = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode


def plain(value: Any, depth: int = 0) -> Any:
    """As `as_plain`, but a model or a message has all its fields and no "__type__", as clients expect."""
    kind = type(value)
    if value is None or kind is bool or (kind is str and value.isascii()):
        return value
    if (kind is int or kind is float) and abs(value) < 2**63:  # which NaN is not
        return value
    if kind is not dict and kind is not list and kind is not tuple:
        if isinstance(value, BaseException):
            return error_of(value)
        value = _fields_or_itself(value) if depth < _MAX_DEPTH else value
    if depth < _MAX_DEPTH:
        if isinstance(value, dict):
            return _plain_dict(value, depth + 1) if value else {}
        if isinstance(value, list | tuple):
            return [plain(item, depth + 1) for item in value] if value else []
    return as_plain(value)


def _fields_or_itself(value: Any) -> Any:
    kind: type = type(value)
    if _is_model(kind):
        return dict(iter(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return value


@lru_cache
def _is_model(kind: type) -> bool:
    pydantic = sys.modules.get("pydantic")
    return pydantic is not None and issubclass(kind, pydantic.BaseModel)


def _plain_dict(value: dict[Any, Any], depth: int) -> Any:
    """Each token has some twenty fields, so the commonest are passed without a call."""
    fields = {}
    for key, item in value.items():
        if type(key) is not str:
            return as_plain(value)
        is_plain = item is None or (type(item) is str and item.isascii())
        fields[key if key.isascii() else plain(key)] = item if is_plain else plain(item, depth)
    return fields


def error_of(error: BaseException) -> Json:
    return brief(describe(error))


def dumps(data: Any) -> bytes:
    return _to_json(data).encode(errors="replace")
