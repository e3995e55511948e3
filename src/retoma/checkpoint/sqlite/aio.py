"""The SQLite checkpointer, under the name and with the `setup` that async programs expect."""

from retoma._io.drivers import arun
from retoma.checkpoint.sqlite import _SqliteSaver

__all__ = ["AsyncSqliteSaver"]


class AsyncSqliteSaver(_SqliteSaver):
    """Keeps journals in a SQLite file, for sync and async runs."""

    async def setup(self) -> None:
        """Upgrade the file of an older release now, rather than with the first run."""
        await arun(self._backend.read(self._backend.migrate))
