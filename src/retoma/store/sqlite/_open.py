"""From what a user passes as `conn` to the store's table."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from retoma._sqlite import Database, open_beside
from retoma.store._sql import FORMAT, SqlTable, Statement, refuse_deserializer, schema


class _StoreDatabase(Database):
    @contextmanager
    def read(self, query: str, parameters: Sequence[Any]) -> Iterator[Iterable[Any]]:
        with self.transaction(write=False) as conn, closing(conn.execute(query, parameters)) as found:
            yield found

    def write(self, statements: Sequence[Statement]) -> int:
        with self.transaction(write=True) as conn:
            return [conn.execute(*statement).rowcount for statement in statements][-1]


def sqlite_table(conn: object, deserializer: object) -> SqlTable:
    refuse_deserializer(deserializer)
    return SqlTable(
        open_beside(conn, "store", lambda name: _StoreDatabase(name, "store", FORMAT, schema("BLOB")))
    )
