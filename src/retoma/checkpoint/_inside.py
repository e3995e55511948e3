"""What the layers above may do with a checkpointer, beyond its public methods."""

from __future__ import annotations

from retoma._db import Database
from retoma._journal.backend import Backend
from retoma.checkpoint._sql import SqlBackend
from retoma.checkpoint.base import BaseCheckpointSaver


def backend_of(saver: BaseCheckpointSaver) -> Backend:
    return saver._backend


def database_of(backend: Backend) -> Database | None:
    """Where a journal is kept, to query it or to put other tables `beside` it. None if that is not in SQL."""
    return backend.database if isinstance(backend, SqlBackend) else None


def saver_over(backend: Backend) -> BaseCheckpointSaver:
    saver = BaseCheckpointSaver()
    saver._backend = backend
    return saver
