"""A record's form on disk.

    row = CRC-32 of the rest, then msgpack [kind, time in µs, {field: value}]

The checksum starts from the row's sequence number, so a row in the wrong place is damaged too. `kind` is
the name of the record's class, and `fields` says how the map may grow. A later release may add kinds. If
older readers can safely skip one, its name ends with "?". Any other unknown kind is refused.

A row of format 1 is [number of the kind, time in µs, *values].
"""

from __future__ import annotations

import threading
from typing import Any, get_args
from zlib import crc32

import msgpack

from retoma._journal import records as r
from retoma._journal.fields import NewerData, defaults_of, from_fields, to_fields

LARGE_BYTES = 4 << 20
"""From this size on, it pays to avoid a copy."""

_CLASSES = {cls.__name__: cls for cls in get_args(r.Record)}
_DEFAULTS = {cls: tuple(defaults_of(cls).values()) for cls in _CLASSES.values()}
_FORMAT_1 = (
    *(r.Begin, r.End, r.Step, r.Done, r.Failed, r.Paused, r.Answered),
    *(r.EffectStarted, r.EffectFinished, r.Usage, r.Opened, r.Amended, r.Restored),
)

# The fields that hold an object with fields of its own.
_NESTED: dict[type, tuple[str, type]] = {r.Begin: ("turn", r.Claim), r.End: ("submission", r.Submission)}


class DamagedRow(Exception):
    """The bytes are not those that were written."""


class _Packer(threading.local):
    def __init__(self) -> None:
        self.renew()

    def renew(self) -> None:
        self.pack = msgpack.Packer().pack


_packer = _Packer()


def pack(data: Any) -> bytes:
    packed: bytes
    try:
        packed = _packer.pack(data)
    except UnicodeEncodeError:  # a packer that lets lone surrogates through copies every string first
        packed = msgpack.packb(data, unicode_errors="surrogatepass")
    if len(packed) > LARGE_BYTES:  # a packer never shrinks its buffer
        _packer.renew()
    return packed


def unpack(data: bytes | memoryview) -> Any:
    return msgpack.unpackb(data, use_list=False, strict_map_key=False, unicode_errors="surrogatepass")


def seal(seq: int, body: bytes) -> bytes:
    return crc32(body, seq).to_bytes(4) + body


def unseal(seq: int, row: bytes) -> memoryview:
    if type(row) is not bytes or len(row) < 5:
        raise DamagedRow
    body = memoryview(row)[4:]
    if crc32(body, seq).to_bytes(4) != row[:4]:
        raise DamagedRow
    return body


def to_row(seq: int, at: int, record: r.Record) -> bytes:
    if type(record) is r.Skipped:  # being copied, for the release that can read it
        body = pack((record.kind, at, record.fields))
    else:
        body = pack((type(record).__name__, at, record_to_fields(record)))
    return crc32(body, seq).to_bytes(4) + body


def from_row(seq: int, row: bytes) -> tuple[int, r.Record]:
    kind, at, *rest = unpack(unseal(seq, row))
    if type(kind) is int:
        return at, record_from_fields(_FORMAT_1[kind], rest)
    if kind in _CLASSES:
        return at, record_from_fields(_CLASSES[kind], rest[0])
    if kind.endswith("?"):
        return at, r.Skipped(kind, rest[0])
    raise NewerData(f"a record of the kind {kind!r}")


def record_to_fields(record: r.Record) -> dict[str, Any]:
    # As `to_fields` does, but a record is a tuple, and walking it is much faster than asking by name.
    names, defaults = record._fields, _DEFAULTS[type(record)]
    fields = {}
    for place, value in enumerate(record):
        if value is not defaults[place] and value != defaults[place]:
            fields[names[place]] = value
    if nested := _NESTED.get(type(record)):
        name = nested[0]
        if name in fields:
            fields[name] = to_fields(fields[name])
    return fields


def record_from_fields(cls: Any, data: Any) -> Any:
    record = from_fields(cls, data)
    if nested := _NESTED.get(cls):
        name, inner = nested
        if (stored := getattr(record, name)) is not None:
            return record._replace(**{name: from_fields(inner, stored)})
    return record
