"""The careful encoder: it gives the same bytes as msgpack's packer, in Python, one part at a time.

It sees what the C packer cannot: a bytearray, a cycle, and where in the value a refused part sits.
`fingerprint` and `to_plain` are this same walk with a few methods changed.
"""

from __future__ import annotations

import reprlib
from collections.abc import Iterable
from typing import Any

from retoma._journal.codec.rules import split
from retoma._journal.codec.tags import KEEP_IT_OUT, WITH_FIELDS, Parts, Refusal, Tag, new_packer
from retoma.errors import SerializationError

MAX_DEPTH = 256
"""Arrays and maps, one inside another. It leaves room under Python's recursion limit, at two frames each."""

_SCALARS = frozenset({type(None), bool, float, str, bytes})
_FIRST_ITEM = {Tag.TUPLE: 1, Tag.DEQUE: 2}


class Walker:
    """One walk over one value."""

    def __init__(self) -> None:
        self.packer = new_packer()
        self._ancestors: set[int] = set()

    def run(self, value: Any) -> bytes:
        try:
            return self.write(value)
        except Refusal as refusal:
            raise SerializationError(str(refusal)) from refusal.__cause__
        except RecursionError:
            raise SerializationError(str(_too_deep())) from None

    def split(self, value: Any) -> Parts:
        return split(value)

    def arrange(self, entries: list[bytes]) -> list[bytes]:
        """The order in which a map's encoded entries are written."""
        return entries

    def substitute(self, value: Any, refusal: Refusal) -> bytes:
        """What to write for a part that cannot be stored."""
        raise refusal

    def write(self, value: Any, depth: int = 0, as_fields: bool = False) -> bytes:
        cls = type(value)
        if cls in _SCALARS or (cls is int and -(2**63) <= value < 2**64):
            return self.packer.pack(value)  # type: ignore[no-any-return]
        try:
            parts = self._enter(value, depth)
        except Refusal as refusal:
            return self.substitute(value, refusal)
        try:
            if cls is dict:
                return self._map(value, depth + 1, as_fields)
            return self._list(value, depth + 1) if cls is list else self._tagged(parts, depth + 1)
        finally:
            self._ancestors.discard(id(value))

    def _enter(self, value: Any, depth: int) -> Parts:
        cls = type(value)
        if id(value) in self._ancestors:
            raise Refusal(
                f"a {cls.__name__} that contains itself",
                f"Break the cycle, for instance by holding an id in place of the object, or {KEEP_IT_OUT}.",
            )
        if depth >= MAX_DEPTH:
            raise _too_deep()
        parts = [] if cls is list or cls is dict else self._parts(value)
        self._ancestors.add(id(value))
        return parts

    def _parts(self, value: Any) -> Parts:
        cls = type(value)
        if cls is set or cls is frozenset:  # sorted once written, so that a refusal is found in its place
            return [(Tag.SET if cls is set else Tag.FROZENSET).marker, *value]
        try:
            return self.split(value)
        except (Refusal, RecursionError):
            raise
        except Exception as error:
            advice = f"Taking it apart raised {type(error).__name__}: {error}"
            raise Refusal(f"a value of type {cls.__qualname__}", advice) from error

    def _list(self, items: list[Any], depth: int) -> bytes:
        written: list[bytes] = []
        try:
            for item in items:
                written.append(self.write(item, depth))
        except Refusal as refusal:
            refusal.steps.append(f"[{len(written)}]")
            raise
        return _join(self.packer.pack_array_header(len(written)), written)

    def _map(self, items: dict[Any, Any], depth: int, as_fields: bool) -> bytes:
        entries = []
        for key, item in list(items.items()):
            written_key = None
            try:
                written_key = self.write(key, depth)
                entries.append(written_key + self.write(item, depth))
            except Refusal as refusal:
                step = f".{key}" if as_fields else f"[{reprlib.repr(key)}]"
                refusal.steps.append(step if written_key else "[a key]")
                raise
        return _join(self.packer.pack_map_header(len(entries)), self.arrange(entries))

    def _tagged(self, parts: Parts, depth: int) -> bytes:
        marker, *payload = parts
        is_set = marker.code in (Tag.SET, Tag.FROZENSET)
        written: list[bytes] = []
        try:
            for part in payload:
                written.append(self.write(part, depth, marker.code in WITH_FIELDS))
        except Refusal as refusal:
            if is_set:
                refusal.steps.append("[an element]")
            elif marker.code in _FIRST_ITEM:
                refusal.steps.append(f"[{len(written) + 1 - _FIRST_ITEM[marker.code]}]")
            raise
        header = self.packer.pack_array_header(len(parts)) + self.packer.pack(marker)
        return _join(header, sorted(written) if is_set else written)


def _join(header: bytes, written: Iterable[bytes]) -> bytes:
    return b"".join([header, *written])


def _too_deep() -> Refusal:
    return Refusal(f"a value nested more than {MAX_DEPTH} levels deep", f"Flatten it, or {KEEP_IT_OUT}.")
