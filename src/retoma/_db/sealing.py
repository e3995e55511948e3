"""Encryption at rest: a value's sealed form, and the keys with which one database seals and opens it.

    sealed bytes = marker, the key's id, what the key made of the value
    sealed text  = the text marker, and the same in base64

A value is bound to its table, its column and the row's `bound_to`, so it does not open anywhere else. One
with no marker is clear, and is read as it is. Nothing that we store clear can begin with a marker: the text
is JSON, and of the marker's bytes the first starts no msgpack, the fifth starts no row of a journal after
its checksum, and the eighth makes a double that is too large for a unit vector.
"""

from __future__ import annotations

import binascii
from collections.abc import Sequence
from typing import Any, TypeVar, cast

import msgpack

from retoma._db.keys import ID_BYTES, VARIABLE, CipherKey, Key, from_environment
from retoma._db.tables import Table
from retoma.errors import CorruptJournalError, EncryptionKeyError

Value = TypeVar("Value", bound=bytes | str | None)

_MARKER = b"\xc1rtm\xc1v1\x7f"
_TEXT_MARKER = "sealed:"
_HEADER_BYTES = len(_MARKER) + ID_BYTES
HEAD = len(_TEXT_MARKER) + _HEADER_BYTES * 4 // 3
"""How much of a value, in bytes or characters, `key_id_of` needs."""


class Keys:
    """The first seals, and any opens."""

    def __init__(self) -> None:
        self._given: tuple[Key, ...] = ()
        self._found = from_environment()
        self.all = self._found

    def put_first(self, key: Key | None) -> None:
        if key:
            self._given = (key, *self._given)
            self.all = self._given + self._found

    def look_again(self) -> None:
        """A program may load its .env file after it has opened its database."""
        if not self._found and (found := from_environment()):
            self.all = self._given + found
            self._found = found

    @property
    def are_set(self) -> bool:
        self.look_again()
        return bool(self.all)

    def seal(self, table: Table, column: str, value: Value, *bound_to: Any) -> Value:
        """What to store. With no key, that is the value itself."""
        if not (value and (keys := self.all)):
            return value
        data = value.encode(errors="surrogatepass") if isinstance(value, str) else cast(bytes, value)
        sealed = _MARKER + keys[0].id + keys[0].encrypt(data, _place(table, column, bound_to))
        if isinstance(value, str):
            return cast(Value, _TEXT_MARKER + binascii.b2a_base64(sealed, newline=False).decode())
        return cast(Value, sealed)

    def unseal(self, table: Table, column: str, stored: Value, *bound_to: Any) -> Value:
        """Raises `EncryptionKeyError` for want of its key, and `CorruptJournalError` if it was changed."""
        if not is_sealed(stored):
            return stored
        sealed = _as_bytes(stored)
        data = None
        if key_id := _key_id_in(sealed):
            key = self.find(key_id, table, bound_to)
            data = key.decrypt(sealed[_HEADER_BYTES:], _place(table, column, bound_to))
        if data is None:
            raise CorruptJournalError(
                f"The encrypted {column} {_where(table, bound_to)} is damaged, or was moved there from "
                "another row. The key is the right one. Restore it from a backup, or delete it."
            )
        return cast(Value, data.decode(errors="surrogatepass") if isinstance(stored, str) else data)

    def find(self, key_id: bytes, table: Table, bound_to: Sequence[Any] = ()) -> Key:
        self.look_again()
        keys = self.all
        for key in keys:
            if key.id == key_id:
                return key
        if key_id == CipherKey.id:
            problem = "by a program's own cipher. Give the saver the same EncryptedSerializer as serde="
        elif keys:
            problem = (
                f"with another key (id {key_id.hex()}) than this process has "
                f"({', '.join(key.id.hex() for key in keys)}). Add that key to {VARIABLE}, after a comma"
            )
        else:
            problem = (
                f"(key id {key_id.hex()}), and this process has no key. Set {VARIABLE}, or give the key "
                "in the way that the writer did"
            )
        raise EncryptionKeyError(f"The data {_where(table, bound_to)} is encrypted {problem}.")


def is_sealed(stored: object) -> bool:
    if isinstance(stored, bytes):
        return stored.startswith(_MARKER)
    return isinstance(stored, str) and stored.startswith(_TEXT_MARKER)


def key_id_of(stored: Any) -> bytes | None:
    """None if it is clear, or too damaged to tell."""
    return _key_id_in(_as_bytes(stored[:HEAD])) if is_sealed(stored) else None


def _key_id_in(sealed: bytes) -> bytes | None:
    is_whole = sealed.startswith(_MARKER) and len(sealed) >= _HEADER_BYTES
    return sealed[len(_MARKER) : _HEADER_BYTES] if is_whole else None


def _as_bytes(sealed: Any) -> bytes:
    if isinstance(sealed, bytes):
        return sealed
    try:
        return binascii.a2b_base64(sealed.removeprefix(_TEXT_MARKER), strict_mode=True)
    except ValueError:
        return b""


def _place(table: Table, column: str, bound_to: Sequence[Any]) -> bytes:
    # `rekey` finds these by the table's declaration, so what that omits could never be sealed again.
    assert column in table.sealed and len(bound_to) == len(table.bound_to), (table, column)
    return cast(bytes, msgpack.packb((table.name, column, *bound_to), unicode_errors="surrogatepass"))


def _where(table: Table, bound_to: Sequence[Any]) -> str:
    return f"of {bound_to[0]!r} in {table.name}" if bound_to else f"in {table.name}"
