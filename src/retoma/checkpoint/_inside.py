"""What the layers above may do with a checkpointer, beyond its public methods."""

from __future__ import annotations

from retoma._common.reporting import issue_warning
from retoma._db import Database
from retoma._journal.backend import Backend
from retoma.checkpoint.base import BaseCheckpointSaver
from retoma.errors import StorageError


def backend_of(saver: BaseCheckpointSaver) -> Backend:
    return saver._backend


def database_of(backend: Backend) -> Database | None:
    """Where a journal is kept, to query it or to put other tables `beside` it. None if that is not in SQL."""
    return backend.database


def stand_in_for(saver: BaseCheckpointSaver, replaced: object) -> None:
    """LangGraph's threads in the database of a graph's own saver must not look new to its replacement."""
    database = database_of(replaced._backend) if isinstance(replaced, BaseCheckpointSaver) else None
    if database and saver._backend.unimported:
        try:
            saver._backend.unimported.watch(database)
        except StorageError as error:
            issue_warning(f"Any threads of LangGraph's in the graph's own saver will look new. {error}")


def keep_key_of(replaced: object, saver: BaseCheckpointSaver) -> None:
    """A graph whose own saver was given a key must not be stored clear by its replacement."""
    if isinstance(replaced, BaseCheckpointSaver) and (database := database_of(saver._backend)):
        database.keys.put_first(replaced._key)


def saver_over(backend: Backend) -> BaseCheckpointSaver:
    saver = BaseCheckpointSaver()
    saver._backend = backend
    return saver
