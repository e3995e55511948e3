"""The plumbing of the databases, which knows nothing of what is stored in them.

A component (the journal, the store, the cache, the server) describes its tables in a `Schema`, and uses
them through a `Database`, which is the same on SQLite and on Postgres. Importing this needs no psycopg.
"""

from retoma._db.database import Database, Execute, PassingError, Rider, marks
from retoma._db.schema import Only, Schema, trigger
from retoma._db.sealing import Keys
from retoma._db.tables import Table

__all__ = [
    "Database",
    "Execute",
    "Keys",
    "Only",
    "PassingError",
    "Rider",
    "Schema",
    "Table",
    "marks",
    "trigger",
]
