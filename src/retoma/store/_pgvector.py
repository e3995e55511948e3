"""Search by meaning with pgvector, which spares a search from fetching every vector under its prefix.

The store's own table stays the truth. A second one holds copies of its vectors in pgvector's type, and
Postgres uses them only to draw up a shortlist. They are in single precision, so the shortlist says how high
an item that is not on it could score, and the caller ranks it as it would any rows. So the results are
those of a store without the extension. For the same reason there is no approximate index.

A writer need not know of the copies, as an older release does not: Postgres drops them when their row changes
or goes. A row with no copy heads every shortlist, and searches that meet it make one.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from retoma._db import Database, Execute, Only, Schema, trigger
from retoma._db.database import PassingError
from retoma.errors import StorageError
from retoma.store import _vectors

logger = logging.getLogger("retoma")

_TABLES: Sequence[str | Only] = (
    "CREATE EXTENSION IF NOT EXISTS vector",
    """CREATE TABLE retoma_store_vectors (
        namespace BYTEA NOT NULL,
        key BYTEA NOT NULL,
        position INTEGER NOT NULL,
        embedding vector NOT NULL,
        PRIMARY KEY (namespace, key, position),
        FOREIGN KEY (namespace, key) REFERENCES retoma_store ON DELETE CASCADE
    )""",
    # Sealing a row changes it too, so `retoma rekey` leaves no copy in the clear.
    *trigger(
        "retoma_store_changed",
        "UPDATE OF vectors ON retoma_store",
        "OLD.dims > 0",
        "DELETE FROM retoma_store_vectors WHERE namespace = OLD.namespace AND key = OLD.key",
    ),
)
SCHEMA = Schema("store vectors", [_TABLES])

_MOST_DIMS = 16_000  # pgvector's limit
_ROWS_PER_BACKFILL = 200  # so that no search waits for a large store to be copied
_COPY = "INSERT INTO retoma_store_vectors VALUES (?, ?, ?, ?::vector) ON CONFLICT DO NOTHING"
_LOCK_IF_UNCHANGED = "SELECT 1 FROM retoma_store WHERE namespace = ? AND key = ? AND vectors = ? FOR SHARE"

ESTIMATE = """CASE dims WHEN 0 THEN '-Infinity'::float8 WHEN ? THEN (
    SELECT max(inner_product(embedding, (SELECT ?::vector))) FROM retoma_store_vectors AS copy
    WHERE copy.namespace = retoma_store.namespace AND copy.key = retoma_store.key) END"""
"""A row's score, given the query's length and the query. It is null where only the caller can tell."""


def as_text(vector: _vectors.Vector) -> str:
    """Several times quicker to send than a list. Nine places lose far less than `margin`."""
    return f"[{','.join(f'{number:.9f}' for number in vector)}]"


def margin(dims: int) -> float:
    """Twice the most that single precision can lose in the product of two unit vectors."""
    return (dims + 2) * 2.0**-23


class Copies:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._may_backfill = True

    def are_kept(self, dims: int) -> bool:
        """For vectors of this length. Not under an encryption key, since SQL needs them in the clear."""
        database = self._database
        fits = database.dialect.name == "postgres" and 0 < dims <= _MOST_DIMS
        return fits and not database.keys.are_set and self._has_table

    @cached_property
    def _has_table(self) -> bool:
        if not self._database.query("SELECT 1 FROM pg_available_extensions WHERE name = 'vector'"):
            return False
        try:
            self._database.beside(SCHEMA).close()
            self._database.query("SELECT embedding::vector FROM retoma_store_vectors LIMIT 0")
        except PassingError:
            raise
        except StorageError as error:  # as for a role that may not create the extension
            logger.warning("The store searches without pgvector, which is slower. %s", error)
            return False
        return True

    def add(self, execute: Execute, place: Sequence[bytes], dims: int, packed: bytes) -> None:
        """In a transaction that has written or locked the row."""
        for position, vector in enumerate(_vectors.unpack(packed, dims)):
            execute(_COPY, (*place, position, as_text(vector)))

    def backfill(self, rows: Sequence[tuple[Any, ...]]) -> None:
        """Copy some vectors of rows that a search has read, each as (namespace, key, dims, vectors)."""

        def work(execute: Execute) -> None:
            for *place, dims, packed in sorted(rows[:_ROWS_PER_BACKFILL]):
                if execute(_LOCK_IF_UNCHANGED, (*place, packed)):
                    self.add(execute, place, dims, packed)

        if rows and self._may_backfill:
            try:
                self._database.write(work)
            except StorageError as error:  # a role that only reads can still search
                logger.warning("The store's older vectors were not copied for pgvector. %s", error)
                self._may_backfill = False
