"""Values as the JSON that a server's clients are sent. Workers need it too, for their runs' streams."""

from __future__ import annotations

import dataclasses
import json
import math
import sys
from typing import Any

from retoma._runs.admission import brief
from retoma._threads.values import as_plain
from retoma.retry._describe import describe

Json = dict[str, Any]
_MAX_DEPTH = 100


def plain(value: Any, depth: int = 0) -> Any:
    """As `as_plain`, but a model or a message has all its fields and no "__type__", as clients expect."""
    if value is None or type(value) is bool or (type(value) is str and value.isascii()):
        return value
    if type(value) in (int, float) and abs(value) < 2**63 and math.isfinite(value):
        return value
    if isinstance(value, BaseException):
        return error_of(value)
    if depth < _MAX_DEPTH:
        if (pydantic := sys.modules.get("pydantic")) and isinstance(value, pydantic.BaseModel):
            value = dict(value)
        elif dataclasses.is_dataclass(value) and not isinstance(value, type):
            value = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
        if isinstance(value, dict) and all(type(key) is str for key in value):
            return {plain(key): plain(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item, depth + 1) for item in value]
    return as_plain(value)


def error_of(error: BaseException) -> Json:
    return brief(describe(error))


def dumps(data: Any) -> bytes:
    return json.dumps(data, separators=(",", ":"), ensure_ascii=False).encode(errors="replace")
