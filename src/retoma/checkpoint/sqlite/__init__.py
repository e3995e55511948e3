"""The default checkpointer: one SQLite file, shared safely by the processes of one machine."""

from __future__ import annotations

import os
from typing import Any, Self

from retoma._db.sqlite import open_for
from retoma.checkpoint.base import BaseCheckpointSaver
from retoma.checkpoint.serde.encrypted import EncryptedSerializer
from retoma.checkpoint.sqlite._backend import SqliteBackend

__all__ = ["SqliteSaver"]


class _SqliteSaver(BaseCheckpointSaver):
    _backend: SqliteBackend

    def __init__(self, conn: Any, *, serde: EncryptedSerializer | None = None) -> None:
        """Keep journals in the file behind `conn`, through connections of the saver's own."""
        super().__init__(serde=serde)
        self.conn = conn
        self._backend = open_for(conn, "journal", SqliteBackend)
        self._backend.database.keys.put_first(self._key)

    @classmethod
    def from_conn_string(cls, conn_string: str | os.PathLike[str]) -> Self:
        """Open a file, or ":memory:". A `with` block closes it."""
        return cls(conn_string)


class SqliteSaver(_SqliteSaver):
    """Keeps journals in a SQLite file, for sync and async runs."""

    def setup(self) -> None:
        """Upgrade the file of an older release now, rather than with the first run."""
        self._backend.migrate()
