"""Values as one short line, for a row that opens to show them whole."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from retoma._threads import messages

_MOST_TEXT = 400


def glimpse(value: Any) -> str:
    if isinstance(value, dict) and value and not messages.read(value):
        text = ", ".join(f"{key}: {_brief(part)}" for key, part in value.items())
    else:
        text = _brief(value)
    return text if len(text) <= _MOST_TEXT else f"{text[:_MOST_TEXT]}…"


def _brief(value: Any) -> str:
    """Of a list of messages, the last says most."""
    if message := messages.read(value[-1] if isinstance(value, list) and value else value):
        return " · ".join(filter(None, [message["text"], *(f"calls {c['name']}" for c in message["calls"])]))
    return value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)


def telling(values: Sequence[Any]) -> list[Any]:
    """Each without the keys that are the same in all, since every Send may carry the whole state."""
    if not all(isinstance(value, dict) for value in values):
        return list(values)
    shared = {key for key, part in values[0].items() if all(other.get(key) == part for other in values)}
    return [{key: part for key, part in value.items() if key not in shared} or value for value in values]
