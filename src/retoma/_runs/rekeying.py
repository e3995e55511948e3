"""`retoma rekey`: sealing all that a database holds with the first key.

It is in this layer because that is the first from which every component's schema can be seen.
"""

from __future__ import annotations

from contextlib import ExitStack, closing
from typing import NamedTuple

from retoma._db import Database, Schema, postgres
from retoma._db.keys import VARIABLE
from retoma._db.resealing import SealedColumn, Tally
from retoma._db.sqlite import SqliteDatabase, has_table
from retoma._journal import unimported
from retoma._runs import alarms, assistants
from retoma._runs import tables as server
from retoma._runs.crons import table as crons
from retoma._runs.streaming import table as chunks
from retoma.cache import _table as cache
from retoma.checkpoint import _events as events
from retoma.checkpoint import _limits as limits
from retoma.checkpoint._open import printable, sqlite_name
from retoma.errors import EncryptionKeyError, StorageError
from retoma.store import _pgvector as store_vectors
from retoma.store import _sql as store

BESIDE_THE_JOURNAL = (
    events.SCHEMA,
    server.SCHEMA,
    assistants.SCHEMA,
    alarms.SCHEMA,
    chunks.SCHEMA,
    crons.SCHEMA,
    store.SCHEMA,
    store_vectors.SCHEMA,
    cache.SCHEMA,
    limits.SCHEMA,
    unimported.SCHEMA,
)
_NO_TABLES = Schema("database", migrations=[])  # so that opening it creates none


class Rekeyed(NamedTuple):
    key_id: str
    sealed: int
    damaged: list[str]
    left: int
    """Values that others have meanwhile written with another key, or with none."""


def rekey(where: str, *, vacuum: bool = True) -> Rekeyed:
    with ExitStack() as stack:
        database, journal = _open(where)
        stack.callback(database.close)
        if not database.keys.are_set:
            raise EncryptionKeyError(
                f"There is no key to encrypt with. Set {VARIABLE} to the new key, and after it the old ones, "
                "separated by commas. Make a key with `openssl rand -base64 32`."
            )
        columns = []
        for schema in _schemas_in(database, [journal, *BESIDE_THE_JOURNAL]):
            tables = stack.enter_context(closing(database.beside(schema)))
            columns += [SealedColumn(tables, table, name) for table in schema.tables for name in table.sealed]
        # All are looked at first, so that with a key missing no value is changed.
        unfinished = [column for column in columns if column.count_stale()]
        tally = Tally()
        for column in unfinished:
            column.reseal(tally)
        # Even if nothing was left to seal, since the last attempt may have been killed just here.
        if vacuum and isinstance(database, SqliteDatabase):
            database.rewrite()
        left = sum(column.count_stale() for column in columns) - len(tally.damaged)
        return Rekeyed(database.keys.all[0].id.hex(), tally.sealed, tally.damaged, max(0, left))


def _open(where: str) -> tuple[Database, Schema]:
    """The database, which may hold a store or a cache alone, and the schema that a journal has in it."""
    if postgres.is_address(where):
        postgres.require_psycopg()
        from retoma._db.postgres import database
        from retoma._db.postgres.address import Address
        from retoma._db.postgres.connections import Pool
        from retoma.checkpoint.postgres import _procedure

        if database.has_table(where, "retoma_formats"):
            return database.PostgresDatabase(Pool(Address(where), 1), _NO_TABLES), _procedure.SCHEMA
    elif where.startswith("file:") or has_table(sqlite_name(where), "retoma_formats"):
        from retoma.checkpoint.sqlite import _backend

        return SqliteDatabase(sqlite_name(where), _NO_TABLES), _backend.SCHEMA
    raise StorageError(
        f"There is no journal, store or cache at {printable(where)}. "
        "Name the right one with --db or RETOMA_DB."
    )


def _schemas_in(database: Database, known: list[Schema]) -> list[Schema]:
    components = {name for (name,) in database.query("SELECT component FROM retoma_formats")}
    if unknown := components - {schema.component for schema in known}:
        raise StorageError(
            f"{database.name} has tables that this release does not know ({', '.join(sorted(unknown))}), "
            "and so could not rekey. Nothing was changed. Upgrade retoma."
        )
    return [schema for schema in known if schema.component in components]
