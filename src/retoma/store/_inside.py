"""What the layers above may do with a store, beyond its public methods."""

from __future__ import annotations

from retoma.store._sql import SqlTable
from retoma.store._stores import TableStore


def table_on_disk(store: object) -> SqlTable | None:
    """None for a store that ends with its process, or is of the user's own making."""
    table = store._table if isinstance(store, TableStore) else None
    return table if isinstance(table, SqlTable) and table.name != repr(":memory:") else None
