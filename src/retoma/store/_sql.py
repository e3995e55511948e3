"""The store's table in SQL that SQLite and Postgres both speak, given `?` placeholders and a type for bytes.

Namespaces and keys are UTF-8 bytes, so that no collation or pattern character can change a match. Each label
ends in a dot, which no label contains: a prefix is then one range of the primary key.
"""

from __future__ import annotations

from collections.abc import Collection, Generator, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from retoma.store._table import Address, Namespace, Row

FORMAT = 1
_NO_LIMIT = 2**63 - 1


def schema(blob: str) -> tuple[str, ...]:
    # The large columns come last, so that reading the small ones does not page through them.
    return (
        f"""CREATE TABLE retoma_store (
            namespace {blob} NOT NULL,
            key {blob} NOT NULL,
            created_at DOUBLE PRECISION NOT NULL,
            updated_at DOUBLE PRECISION NOT NULL,
            expires_at DOUBLE PRECISION NOT NULL,
            ttl DOUBLE PRECISION NOT NULL,
            dims INTEGER NOT NULL,
            value {blob} NOT NULL,
            vectors {blob} NOT NULL,
            PRIMARY KEY (namespace, key)
        )""",
        "CREATE INDEX retoma_store_expiry ON retoma_store (expires_at)",
    )


_COLUMNS = "namespace, key, created_at, updated_at, expires_at, ttl, value, dims"
_AT = "namespace = ? AND key = ?"
_BELOW = "namespace >= ? AND namespace < ? AND expires_at > ?"
_SWEEP = "DELETE FROM retoma_store WHERE expires_at <= ?"
_REFRESH = f"UPDATE retoma_store SET expires_at = ? + ttl WHERE {_AT}"
_DELETE = f"DELETE FROM retoma_store WHERE {_AT}"
_UPSERT = f"""
    INSERT INTO retoma_store ({_COLUMNS}, vectors) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (namespace, key) DO UPDATE SET
        updated_at = excluded.updated_at, expires_at = excluded.expires_at, ttl = excluded.ttl,
        value = excluded.value, dims = excluded.dims, vectors = excluded.vectors
"""


Statement = tuple[str, Sequence[Any]]


class Database(Protocol):
    def open(self) -> None: ...

    def close(self) -> None: ...

    def read(self, query: str, parameters: Sequence[Any]) -> AbstractContextManager[Iterable[Any]]: ...

    def write(self, statements: Sequence[Statement]) -> int:
        """Run them in one transaction, and count the rows that the last one changed."""


class SqlTable:
    """A `Table` that lists the most recently written rows first, and sweeps with every write."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def open(self) -> None:
        self._database.open()

    def close(self) -> None:
        self._database.close()

    def get(self, address: Address, now: float) -> Row | None:
        query = f"SELECT {_COLUMNS} FROM retoma_store WHERE {_AT} AND expires_at > ?"
        with self._database.read(query, (*_columns(address), now)) as found:
            return next(map(_row, found), None)

    def scan(
        self, prefix: Namespace, now: float, *, limit: int | None, vectors: bool
    ) -> Generator[Row, None, None]:
        query = (
            f"SELECT {_COLUMNS}{', vectors' if vectors else ''} FROM retoma_store WHERE {_BELOW} "
            "ORDER BY updated_at DESC, namespace, key LIMIT ?"
        )
        parameters = (*_range(prefix), now, _NO_LIMIT if limit is None else limit)
        with self._database.read(query, parameters) as found:
            yield from map(_row, found)

    def namespaces(self, prefix: Namespace, now: float) -> list[Namespace]:
        query = f"SELECT DISTINCT namespace FROM retoma_store WHERE {_BELOW}"
        with self._database.read(query, (*_range(prefix), now)) as found:
            return [_namespace(path) for (path,) in found]

    def write(self, changes: Mapping[Address, Row | None], refresh: Collection[Address], now: float) -> None:
        statements: list[Statement] = [(_REFRESH, (now, *_columns(address))) for address in sorted(refresh)]
        statements.append((_SWEEP, (now,)))
        for address in sorted(changes):  # in one order everywhere, so that writers do not deadlock
            row, at = changes[address], _columns(address)
            statements.append((_DELETE, at) if row is None else (_UPSERT, (*at, *row[2:])))
        self._database.write(statements)

    def sweep(self, now: float) -> int:
        return self._database.write([(_SWEEP, (now,))])


def refuse_deserializer(deserializer: object) -> None:
    if deserializer is not None:
        raise TypeError(
            "A store takes no deserializer=: values are stored by retoma's own codec. "
            "Teach it a type with retoma.register_type."
        )


def _columns(address: Address) -> tuple[bytes, bytes]:
    return _path(address[0]), address[1].encode(errors="surrogatepass")


def _path(namespace: Namespace) -> bytes:
    return "".join(label + "." for label in namespace).encode(errors="surrogatepass")


def _namespace(path: bytes) -> Namespace:
    return tuple(path.decode(errors="surrogatepass").split(".")[:-1])


def _range(prefix: Namespace) -> tuple[bytes, bytes]:
    return _path(prefix), _path(prefix) + b"\xff"  # a byte that UTF-8 never uses


def _row(columns: Sequence[Any]) -> Row:
    path, key, *rest = columns
    return Row(_namespace(path), key.decode(errors="surrogatepass"), *rest)
