"""The checkpointer for a fleet: one Postgres database, shared safely by many machines."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

from retoma._db.postgres import require_psycopg
from retoma._io.drivers import arun
from retoma.checkpoint.base import BaseCheckpointSaver
from retoma.checkpoint.serde.encrypted import EncryptedSerializer

if TYPE_CHECKING:
    from retoma.checkpoint.postgres._backend import PostgresBackend

__all__ = ["PostgresSaver"]


class _PostgresSaver(BaseCheckpointSaver):
    _backend: PostgresBackend

    def __init__(self, conn: Any, pipe: object = None, serde: EncryptedSerializer | None = None) -> None:
        """Keep journals in the database behind `conn`, through connections of the saver's own.

        `conn` is a psycopg connection or pool, sync or async, or a URL. `pipe` has no effect, because a
        commit is one round trip as it is.
        """
        super().__init__(serde=serde)
        require_psycopg()
        from retoma._db.postgres.address import Address
        from retoma.checkpoint.postgres._backend import PostgresBackend

        self._backend = PostgresBackend(Address(conn))
        self._backend.database.keys.put_first(self._key)
        self.conn = None if isinstance(conn, str) else conn

    async def __aenter__(self) -> Self:
        await arun(self._backend.read(self._backend.open))
        return self


class PostgresSaver(_PostgresSaver):
    """Keeps journals in Postgres, for sync and async runs."""

    @classmethod
    def from_conn_string(cls, conn_string: str, *, pipeline: bool = False) -> Self:
        """Connect at once. A `with` block closes it."""
        saver = cls(conn_string)
        saver._backend.open()
        return saver

    def setup(self) -> None:
        """Connect and create or upgrade the tables now, rather than on first use."""
        self._backend.migrate()
