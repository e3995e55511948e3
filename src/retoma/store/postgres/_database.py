"""Postgres's side of the store's SQL."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from retoma._postgres.address import Address
from retoma._postgres.database import Connection, Database, Schema, placeholders, transaction
from retoma.store._sql import FORMAT, Statement, schema


class StoreDatabase(Database):
    def __init__(self, address: Address, size: int) -> None:
        super().__init__(address, Schema("store", FORMAT, schema("BYTEA")), size)

    def read(self, query: str, parameters: Sequence[Any]) -> AbstractContextManager[Iterable[Any]]:
        return nullcontext(self.query(query, parameters))

    def write(self, statements: Sequence[Statement]) -> int:
        def work(conn: Connection) -> int:
            with transaction(conn):
                return [conn.execute(placeholders(sql), args).rowcount for sql, args in statements][-1]

        return self.run("write to", work)
