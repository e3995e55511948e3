"""What a table says of itself, so that sealing, rekeying and deleting a thread need know no table by name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

DELETED = "deleted"
"""The status that the journal gives a thread just before it deletes it. A thread with no records is also
dropped when it is merely let go, and what waits for it must then stay."""


class Table(NamedTuple):
    name: str
    key: Sequence[str] = ()
    """Columns that are unique, indexed and never null. A table with sealed columns needs them."""
    sealed: Sequence[str] = ()
    """The columns that hold users' text, as encoded bytes or as JSON. SQL can do nothing with them."""
    bound_to: Sequence[str] = ()
    """Columns, or expressions over the row, that never change. A sealed value opens only beside them."""
    of_thread: str | None = None
    """The condition on the rows that go with a thread, whose id each `?` stands for."""


def deletions(tables: Sequence[Table]) -> list[str]:
    """The statements that delete a thread's rows. Each `?` is its id."""
    return [f"DELETE FROM {table.name} WHERE {table.of_thread}" for table in tables if table.of_thread]
