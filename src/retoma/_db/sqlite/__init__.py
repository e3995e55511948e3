"""How every part of retoma uses a SQLite file.

The journal, the store, the cache and the server's tables may share a file, with each other and with
tables that are not ours. All of them go through `SqliteDatabase`; `guard` says what that protects them from.
"""

from retoma._db.sqlite.database import SqliteDatabase
from retoma._db.sqlite.opening import MEMORY, has_table, storage_errors
from retoma._db.sqlite.users import location, open_for

__all__ = ["MEMORY", "SqliteDatabase", "has_table", "location", "open_for", "storage_errors"]
