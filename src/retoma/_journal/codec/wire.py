"""`encode` and `decode`: msgpack's C code does the work, and Python steps in only for tagged values."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from msgpack import ExtType, unpackb

from retoma._journal.codec.classes import short_name
from retoma._journal.codec.rules import BUILDERS, splitters
from retoma._journal.codec.tags import KEEP_IT_OUT, TAGS, WITH_CLASS, Parts, Tag, new_packer
from retoma._journal.codec.walker import Walker
from retoma.errors import SerializationError

MAX_VALUE_BYTES = 256 * 1024 * 1024
_KEPT_BUFFER_BYTES = 4 * 1024 * 1024  # a packer never shrinks its buffer, so one that outgrew this is dropped
_LARGE_BYTES = 64 * 1024

_MISPACKED = frozenset({bytearray, memoryview, ExtType})
_SCALARS = frozenset({type(None), bool, int, float})
_TEXTS = frozenset({str, bytes})
_CONTAINERS = frozenset({list, dict})

_Encoder = tuple[Callable[[Any], bytes], list[Parts]]
_idle: list[_Encoder] = []
"""An encoder is taken from here while it works, so neither another thread nor a nested call can share it."""


def _new_encoder() -> _Encoder:
    """A pack function, and the list in which it leaves the parts of each tagged value that it met."""
    tagged: list[Parts] = []

    def split(value: Any) -> Parts:
        parts = (splitters.get(id(type(value))) or splitters.of(type(value)))(value)
        tagged.append(parts)
        return parts

    return new_packer(split).pack, tagged


def encode(value: Any, expected: bytes | bytearray | None = None) -> bytes:
    """The stored form of `value`. Raises `SerializationError` unless it would come back exactly.

    To see whether a value has changed, pass its earlier form as `expected`. That has been checked already.
    """
    try:
        encoder = _idle.pop()
    except IndexError:
        encoder = _new_encoder()
    pack, tagged = encoder
    if type(value) in _SCALARS and (type(value) is not int or -1 << 63 <= value < 1 << 63):
        small = pack(value)
        _idle.append(encoder)
        return small
    if type(value) in _TEXTS and len(value) > MAX_VALUE_BYTES:
        raise _too_large(f"a value of {len(value):,} bytes or more")
    try:
        # The packer can go one level deeper than the unpacker. The list around the value uses that level up.
        data = pack([value])
        if len(data) > _KEPT_BUFFER_BYTES:
            del pack, encoder  # before the next copy is made
        data = data[1:]
    except MemoryError:
        raise _too_large("a value that is too large to encode") from None
    except Exception:  # whatever went wrong, the walker meets it again and can say where
        data = b""
    # The packer writes a bytearray or memoryview as bytes (c4 to c6), and lets a foreign ext (c7) pass for a
    # marker. Most values hold none of those bytes, and memchr says so far sooner than a search of the value.
    suspect = (
        0xC4 in data or 0xC5 in data or 0xC6 in data or (0xC7 in data and data.count(0xC7) > len(tagged))
    )
    if not data or (suspect and data != expected and _is_mispacked(value, tagged)):
        return _within_limit(Walker().run(value))
    if len(data) >= _KEPT_BUFFER_BYTES:
        return _within_limit(data)
    if tagged:
        tagged.clear()
    _idle.append(encoder)
    return data


def _is_mispacked(value: Any, tagged: list[Parts]) -> bool:
    """Searches one level at a time, so that the work for each element is done in C."""
    level = [value]
    for parts in tagged:
        level += parts[1:]
    while True:
        types = set(map(type, level))
        if not types.isdisjoint(_MISPACKED):
            return True
        if types.isdisjoint(_CONTAINERS):
            return False
        parents, level = level, []
        for parent in parents:
            if type(parent) is list:
                level += parent
            elif type(parent) is dict:
                level += parent
                level += parent.values()


def _within_limit(data: bytes) -> bytes:
    if len(data) > MAX_VALUE_BYTES:
        raise _too_large(f"a value of {len(data):,} bytes")
    return data


def _too_large(what: str) -> SerializationError:
    return SerializationError(
        f"Cannot store {what}: the limit is {MAX_VALUE_BYTES >> 20} MiB. "
        f"Write it to a file and store the path, or {KEEP_IT_OUT}."
    )


def decode(data: bytes | bytearray) -> Any:
    """The value that `encode` was given. Raises `SerializationError` if it cannot be rebuilt exactly."""
    if len(data) > _LARGE_BYTES and gc.isenabled():
        with collector_paused():
            return decode(data)
    try:
        if 0xC7 in data and b"\xc7\x00" in data:
            return unpackb(
                data, ext_hook=_tag, list_hook=_rebuild, strict_map_key=False, unicode_errors="surrogatepass"
            )
        return unpackb(data, strict_map_key=False, unicode_errors="surrogatepass")
    except SerializationError:
        raise
    except (ValueError, TypeError) as error:
        raise unreadable(error) from error


@contextmanager
def collector_paused() -> Iterator[None]:
    """A long chat is many new objects and no garbage. Collecting meanwhile would double the time."""
    was_enabled = gc.isenabled()
    try:
        if was_enabled:
            gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()


def unreadable(error: Exception) -> SerializationError:
    return SerializationError(f"Cannot read a stored value: {str(error) or 'it is not valid msgpack'}.")


def _tag(code: int, data: bytes) -> Any:
    if data:
        return ExtType(code, data)
    if code not in TAGS:
        raise ValueError(f"it has the tag {code}, which needs a newer version of retoma")
    return TAGS[code]


def _rebuild(items: list[Any]) -> Any:
    if not items or type(items[0]) is not Tag:
        return items
    tag, *payload = items
    try:
        return BUILDERS[tag](*payload)
    except SerializationError:
        raise
    except Exception as error:  # from a registered `decode`, a default factory, or a package that is missing
        what = short_name(payload[0]) if tag in WITH_CLASS and payload else tag.name.lower().replace("_", " ")
        raise SerializationError(
            f"Cannot rebuild a stored {what}: {type(error).__name__}: {error}"
        ) from error


def encode_for(value: Any, who: str, where: str) -> bytes:
    """`encode`, with an error that says whose value it is."""
    try:
        return encode(value)
    except SerializationError as error:
        raise SerializationError(f"{who} gave {where} a value that cannot be stored. {error}") from None
