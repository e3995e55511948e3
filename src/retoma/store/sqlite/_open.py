"""From what a user passes as `conn` to the store's table."""

from __future__ import annotations

import os

from retoma._sqlite import Database, location
from retoma.store._sql import FORMAT, SqlTable, schema


def sqlite_table(conn: object, deserializer: object) -> SqlTable:
    if deserializer is not None:
        raise TypeError(
            "A store takes no deserializer=: values are stored by retoma's own codec. "
            "Teach it a type with retoma.register_type."
        )
    name = os.fspath(conn) if isinstance(conn, str | os.PathLike) else location(conn)
    return SqlTable(Database(name, "store", FORMAT, schema("BLOB")))
