"""From what a user passes as `conn` to the store's table."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from retoma._db.sqlite import Database, open_beside
from retoma.store._sql import FORMAT, SqlTable, Statement, refuse_deserializer, schema


class _StoreDatabase:
    def __init__(self, name: str) -> None:
        self._database = Database(name, "store", FORMAT, schema("BLOB"))

    def open(self) -> None:
        self._database.open()

    def close(self) -> None:
        self._database.close()

    def read(self, query: str, parameters: Sequence[Any]) -> AbstractContextManager[Iterable[Any]]:
        return self._database.scan(query, parameters)

    def write(self, statements: Sequence[Statement]) -> int:
        return self._database.write(lambda conn: [conn.execute(*each).rowcount for each in statements][-1])


def sqlite_table(conn: object, deserializer: object) -> SqlTable:
    refuse_deserializer(deserializer)
    return SqlTable(open_beside(conn, "store", _StoreDatabase))
