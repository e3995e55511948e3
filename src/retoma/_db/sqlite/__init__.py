"""How every part of retoma uses a SQLite file.

The journal, the store, the cache and the server's tables may share a file, with each other and with
tables that are not ours. All of them go through `Database`; `guard` says what that protects them from.
"""

from retoma._db.sqlite.beside import location, open_beside
from retoma._db.sqlite.database import Database
from retoma._db.sqlite.opening import BUSY_SECONDS, MEMORY, storage_errors

__all__ = ["BUSY_SECONDS", "MEMORY", "Database", "location", "open_beside", "storage_errors"]
