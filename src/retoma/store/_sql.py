"""The store's table in SQL that SQLite and Postgres both speak.

Namespaces and keys are UTF-8 bytes, so that no collation or pattern character can change a match. Each label
ends in a dot, which no label contains: a prefix is then one range of the primary key.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Generator, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from retoma._db import Database, Execute, Schema, Table
from retoma._db.sealing import is_sealed
from retoma._db.sqlite import SqliteDatabase, open_for
from retoma.store import _pgvector
from retoma.store._table import Address, Namespace, Row, Shortlist
from retoma.store._unimported import check_imported, note_imported

# The large columns come last, so that reading the small ones does not page through them.
_TABLES = (
    """CREATE TABLE retoma_store (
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
# Vectors are sealed too, since much of a text can be rebuilt from its embedding.
_ITEMS = Table(
    "retoma_store", key=("namespace", "key"), sealed=("value", "vectors"), bound_to=("namespace", "key")
)
SCHEMA = Schema("store", [_TABLES], tables=[_ITEMS])

_NO_LIMIT = 2**63 - 1
_COLUMNS = "namespace, key, created_at, updated_at, expires_at, ttl, value, dims"
_AT = "namespace = ? AND key = ?"
_BELOW = "namespace >= ? AND namespace < ? AND expires_at > ?"
_NEWEST_FIRST = "updated_at DESC, namespace, key"
_SWEEP = "DELETE FROM retoma_store WHERE expires_at <= ?"
_REFRESH = f"UPDATE retoma_store SET expires_at = ? + ttl WHERE {_AT}"
_DELETE = f"DELETE FROM retoma_store WHERE {_AT}"
_INSERT = f"INSERT INTO retoma_store ({_COLUMNS}, vectors) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
_ADD_IF_MISSING = f"{_INSERT} ON CONFLICT DO NOTHING RETURNING 1"
_UPSERT = f"""
    {_INSERT}
    ON CONFLICT (namespace, key) DO UPDATE SET
        updated_at = excluded.updated_at, expires_at = excluded.expires_at, ttl = excluded.ttl,
        value = excluded.value, dims = excluded.dims, vectors = excluded.vectors
"""


class SqlTable:
    """A `Table` that lists the most recently written rows first, and sweeps with every write."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._copies = _pgvector.Copies(database)
        self._checked = False

    @property
    def name(self) -> str:
        return self._database.name

    def open(self) -> None:
        self._database.open()

    def close(self) -> None:
        self._database.close()

    def get(self, address: Address, now: float) -> Row | None:
        query = f"SELECT {_COLUMNS} FROM retoma_store WHERE {_AT} AND expires_at > ?"
        with self._read(query, (*_columns(address), now)) as found:
            return next(map(self._row, found), None)

    def scan(
        self, prefix: Namespace, now: float, *, limit: int | None, vectors: bool
    ) -> Generator[Row, None, None]:
        query = (
            f"SELECT {_COLUMNS}{', vectors' if vectors else ''} FROM retoma_store WHERE {_BELOW} "
            f"ORDER BY {_NEWEST_FIRST} LIMIT ?"
        )
        parameters = (*_range(prefix), now, _NO_LIMIT if limit is None else limit)
        with self._read(query, parameters) as found:
            yield from map(self._row, found)

    def nearest(self, prefix: Namespace, now: float, query: Sequence[float], count: int) -> Shortlist | None:
        dims = len(query)
        if not self._copies.are_kept(dims):
            return None
        sql = f"""SELECT * FROM (
            SELECT {_COLUMNS}, vectors, {_pgvector.ESTIMATE} AS estimate FROM retoma_store WHERE {_BELOW}
            ORDER BY estimate DESC NULLS FIRST LIMIT ?) AS nearest ORDER BY {_NEWEST_FIRST}"""
        args = (dims, _pgvector.as_text(query), *_range(prefix), now, min(count, _NO_LIMIT))
        with self._read(sql, args) as result:
            found = [(self._row(columns), estimate) for *columns, estimate in result]
        lacking = [row for row, estimate in found if estimate is None and row.dims == dims]
        self._copies.backfill([(*_columns(row[:2]), dims, row.vectors) for row in lacking])
        lowest = min((estimate for _, estimate in found if estimate is not None), default=math.inf)
        ceiling = lowest + _pgvector.margin(dims) if len(found) == count else None
        return Shortlist([row for row, _ in found], ceiling)

    def namespaces(self, prefix: Namespace, now: float) -> list[Namespace]:
        query = f"SELECT DISTINCT namespace FROM retoma_store WHERE {_BELOW}"
        with self._read(query, (*_range(prefix), now)) as found:
            return [_namespace(path) for (path,) in found]

    def write(self, changes: Mapping[Address, Row | None], refresh: Collection[Address], now: float) -> None:
        def work(execute: Execute) -> None:
            # Rows are locked in one order everywhere, so that writers do not deadlock.
            for address in sorted(refresh):
                execute(_REFRESH, (now, *_columns(address)))
            execute(_SWEEP, (now,))
            for address in sorted(changes):
                row = changes[address]
                if row is None:
                    execute(_DELETE, _columns(address))
                    continue
                execute(_UPSERT, self._stored(row))
                if row.dims in copied:
                    self._copies.add(execute, _columns(address), row.dims, row.vectors)

        if any(changes.values()):
            self._database.check_keys()
        copied = {row.dims for row in changes.values() if row and self._copies.are_kept(row.dims)}
        self._database.write(work)

    def sweep(self, now: float) -> int:
        def work(execute: Execute) -> int:
            [(expired,)] = execute("SELECT count(*) FROM retoma_store WHERE expires_at <= ?", (now,))
            execute(_SWEEP, (now,))
            return int(expired)

        return self._database.write(work)

    def add_missing(self, rows: Sequence[Row]) -> int:
        """Store the rows whose places are free, and count them."""

        def work(execute: Execute) -> int:
            return sum(len(execute(_ADD_IF_MISSING, self._stored(row))) for row in rows)

        self._database.check_keys()
        return self._database.write(work)

    def note_imported(self) -> None:
        note_imported(self._database)

    def _stored(self, row: Row) -> Sequence[Any]:
        place, seal = _columns(row[:2]), self._database.keys.seal
        value = seal(_ITEMS, "value", row.value, *place)
        vectors = seal(_ITEMS, "vectors", row.vectors, *place)
        return (*place, *row._replace(value=value, vectors=vectors)[2:])

    def _row(self, columns: Sequence[Any]) -> Row:
        path, key, *rest = columns
        row = Row(_namespace(path), key.decode(errors="surrogatepass"), *rest)
        if not is_sealed(row.value) and not is_sealed(row.vectors):
            return row
        unseal = self._database.keys.unseal
        value = unseal(_ITEMS, "value", row.value, path, key)
        return row._replace(value=value, vectors=unseal(_ITEMS, "vectors", row.vectors, path, key))

    def _read(self, query: str, args: Sequence[Any]) -> AbstractContextManager[Iterable[Any]]:
        if not self._checked:
            check_imported(self._database)
            self._checked = True
        return self._database.scan(query, args)


def sqlite_table(conn: object, deserializer: object) -> SqlTable:
    refuse_deserializer(deserializer)
    return SqlTable(open_for(conn, "store", lambda name: SqliteDatabase(name, SCHEMA)))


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
