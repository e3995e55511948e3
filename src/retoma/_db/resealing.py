"""Sealing every value of a table with the first key, beside those who use the table.

A table is walked in the order of its key, a page to a transaction. Each value says which key sealed it, so
there is no progress to keep: after a kill, another walk passes over what is done. A value is replaced only
if it is still the one that was read, so nothing that a writer does meanwhile is undone.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from retoma._db.database import Database, Execute, marks
from retoma._db.sealing import HEAD, key_id_of
from retoma._db.tables import Table
from retoma.errors import CorruptJournalError

_ROWS_PER_PAGE = 500
_BYTES_PER_PAGE = 4 << 20


@dataclass
class Tally:
    sealed: int = 0
    damaged: list[str] = field(default_factory=list)  # a message for each value that is left as it is


class _Stale(NamedTuple):
    """A value that is clear, or that another key than the first has sealed."""

    row: tuple[Any, ...]  # its key
    size: int


class SealedColumn:
    def __init__(self, database: Database, table: Table, column: str) -> None:
        self._database = database
        self._table = table
        self._column = column
        self._key = ", ".join(table.key)
        self._first_id = database.keys.all[0].id

    def count_stale(self) -> int:
        """Raises `EncryptionKeyError` if one of them needs a key that is missing."""
        return sum(1 for _ in self._stale())

    def reseal(self, tally: Tally) -> None:
        page: list[_Stale] = []
        size = 0
        for stale in self._stale():
            page.append(stale)
            size += stale.size
            if len(page) == _ROWS_PER_PAGE or size > _BYTES_PER_PAGE:
                self._reseal(page, tally)
                page, size = [], 0
        if page:
            self._reseal(page, tally)

    def _stale(self) -> Iterator[_Stale]:
        """This fetches only the first bytes of each value."""
        table, column = self._table, self._column
        select = f"SELECT substr({column}, 1, {HEAD}), length({column}), {self._key} FROM {table.name}"
        order = f"ORDER BY {self._key} LIMIT {_ROWS_PER_PAGE}"
        rows = self._database.query(f"{select} {order}")
        while rows:
            for head, size, *key in rows:
                key_id = key_id_of(head)
                if key_id:
                    self._database.keys.find(key_id, table)
                if size and key_id != self._first_id:
                    yield _Stale(tuple(key), size)
            rows = self._database.query(f"{select} WHERE ({self._key}) > {marks(key)} {order}", key)

    def _reseal(self, page: Sequence[_Stale], tally: Tally) -> None:
        table, column, keys = self._table, self._column, self._database.keys
        at_row = " AND ".join(f"{name} = ?" for name in table.key)
        select = f"SELECT {', '.join([column, *table.bound_to])} FROM {table.name} WHERE {at_row}"
        changes = []
        for stale in page:
            for stored, *bound_to in self._database.query(select, stale.row):
                try:
                    value = keys.unseal(table, column, stored, *bound_to)
                except CorruptJournalError as error:
                    tally.damaged.append(str(error))
                else:
                    changes.append([keys.seal(table, column, value, *bound_to), *stale.row, stored])
        update = f"UPDATE {table.name} SET {column} = ? WHERE {at_row} AND {column} = ? RETURNING 1"

        def work(execute: Execute) -> int:
            return sum(len(execute(update, change)) for change in changes)

        tally.sealed += self._database.write(work)
