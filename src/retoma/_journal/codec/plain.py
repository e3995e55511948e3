"""Stored values as strict JSON data, for tools that do not have the user's classes. It does not go back."""

from __future__ import annotations

import json
import math
import struct
from binascii import b2a_base64
from collections.abc import Callable
from typing import Any, NamedTuple

from msgpack import unpackb

from retoma._journal.codec.classes import short_name
from retoma._journal.codec.models import MESSAGE_TYPES
from retoma._journal.codec.tags import Refusal, Tag
from retoma._journal.codec.walker import MAX_DEPTH, Walker
from retoma._journal.codec.wire import unreadable

_MAX_INT_BITS = 14_000  # Python refuses to print an int of more than 4,300 digits
_STRUCT_CODES = {"b1": "?", "f2": "e", "f4": "f", "f8": "d"} | {
    f"{kind}{size}": code
    for kind, codes in (("i", "bhiq"), ("u", "BHIQ"))
    for size, code in zip((1, 2, 4, 8), codes, strict=True)
}


class _Marker(NamedTuple):
    code: int
    data: bytes


class _Pairs(list[tuple[Any, Any]]):
    """A map whose keys are not yet text, and may not be hashable."""


def decode_plain(data: bytes | bytearray) -> Any:
    """An encoded value as JSON data. An object becomes a dict of its fields and its "__type__"."""
    try:
        tree = unpackb(
            data,
            ext_hook=_Marker,
            object_pairs_hook=_Pairs,
            strict_map_key=False,
            unicode_errors="surrogatepass",
        )
        return _plain(tree, 0)
    except (ValueError, TypeError) as error:
        raise unreadable(error) from error


def to_plain(value: Any) -> Any:
    """A live value as `decode_plain` would show it, with the `repr` of any part that cannot be stored."""
    return decode_plain(_WithReprs().run(value))


class _WithReprs(Walker):
    def substitute(self, value: Any, refusal: Refusal) -> bytes:
        try:
            return self.write(str.__str__(repr(value)))
        except Exception:  # a broken `__repr__` must not hide the rest of the value
            return self.write(f"<{type(value).__name__}>")


def _plain(node: Any, depth: int) -> Any:
    cls = type(node)
    if cls is not list and cls is not _Pairs:
        return _scalar(node)
    if depth >= MAX_DEPTH:  # `json` could not write it
        return "…"
    if cls is _Pairs:
        return _dict(node, depth + 1)
    if not node or type(node[0]) is not _Marker or node[0].data:
        return [_plain(item, depth + 1) for item in node]
    tag = node[0].code
    if tag == Tag.NUMPY and (numbers := _numbers(*node[1:])) is not None:
        return numbers
    payload = [_plain(item, depth + 1) for item in node[1:]]
    if tag in _VIEWS:
        return _VIEWS[tag](*payload)
    return payload[0] if len(payload) == 1 else payload


def _scalar(value: Any) -> Any:
    if type(value) is str:
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if type(value) is float:
        return value if math.isfinite(value) else json.dumps(value)
    if type(value) is bytes:
        return {"__type__": "bytes", "base64": b2a_base64(value, newline=False).decode()}
    return value if value is None or type(value) in (int, bool) else repr(value)


def _dict(pairs: _Pairs, depth: int) -> dict[str, Any]:
    """Keys become text. One that then reads like another, as 1 does like "1", is numbered to keep both."""
    result: dict[str, Any] = {}
    texts = {key for key, _ in pairs if type(key) is str}
    repeats: dict[str, int] = {}
    for key, item in pairs:
        shown = _plain(key, depth)
        text = name = shown if type(shown) is str else json.dumps(shown, ensure_ascii=False)
        while name in result or (name in texts and name != key):
            repeats[text] = repeats.get(text, 1) + 1
            name = f"{text} ({repeats[text]})"
        result[name] = _plain(item, depth)
    return result


def _numbers(dtype: Any, shape: list[int] | None, data: bytes) -> Any:
    """A numeric numpy array as nested lists, read without numpy. None for other dtypes."""
    if type(dtype) is not str or dtype[1:] not in _STRUCT_CODES:
        return None
    layout = (">" if dtype[0] == ">" else "<") + _STRUCT_CODES[dtype[1:]]
    items = [_scalar(number) for (number,) in struct.iter_unpack(layout, data)]
    if not shape:
        return items[0]
    for axis in range(len(shape) - 1, 0, -1):
        size = shape[axis]
        items = [items[row * size : (row + 1) * size] for row in range(math.prod(shape[:axis]))]
    return items


def _object(reference: Any, fields: dict[str, Any], details: dict[str, Any] | None = None) -> Any:
    return {"__type__": short_name(reference), **fields, **(details or {}).get("extra", {})}


def _message(name: str, given: dict[str, Any], others: dict[str, Any] | None = None) -> Any:
    return {"__type__": name, "type": MESSAGE_TYPES.get(name), **given, **(others or {})}


def _record(name: str, *fields: str) -> Callable[..., Any]:
    return lambda *values: {"__type__": name, **dict(zip(fields, values, strict=False))}


def _big_int(text: str) -> int | str:
    number = int(text, 16)
    return number if number.bit_length() <= _MAX_INT_BITS else hex(number)


_VIEWS: dict[int, Callable[..., Any]] = {
    **dict.fromkeys((Tag.TUPLE, Tag.SET, Tag.FROZENSET), lambda *items: list(items)),
    **dict.fromkeys((Tag.TIME, Tag.DATETIME, Tag.PATTERN), lambda text, *_: text),
    **dict.fromkeys((Tag.DEFAULT_DICT, Tag.URL), lambda _, contents: contents),
    **dict.fromkeys((Tag.DATACLASS, Tag.NAMED_TUPLE, Tag.MODEL, Tag.OBJECT), _object),
    Tag.BIG_INT: _big_int,
    Tag.COMPLEX: _record("complex", "real", "imag"),
    Tag.RANGE: _record("range", "start", "stop", "step"),
    Tag.DEQUE: lambda _, *items: list(items),
    Tag.FRACTION: lambda numerator, denominator: f"{numerator}/{denominator}",
    Tag.TIMEDELTA: _record("timedelta", "days", "seconds", "microseconds"),
    Tag.TIMEZONE: _record("timezone", "offset", "name"),
    Tag.CUSTOM: lambda reference, value: {"__type__": short_name(reference), "value": value},
    Tag.ENUM: lambda _, name, value: name if value is None else value,
    Tag.FLAG: lambda _, names, bits: [*names, bits] if bits else names,
    Tag.MESSAGE: _message,
    Tag.NUMPY: _record("ndarray", "dtype", "shape", "data"),
}
"""How to show each payload, once its parts are plain. A tag that is not here shows its payload as it is."""
