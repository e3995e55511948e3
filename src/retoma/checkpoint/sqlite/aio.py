"""The SQLite checkpointer, under the name and with the `setup` that async programs expect."""

from retoma.checkpoint.sqlite import _SqliteSaver

__all__ = ["AsyncSqliteSaver"]


class AsyncSqliteSaver(_SqliteSaver):
    """Keeps journals in a SQLite file, for sync and async runs."""

    async def setup(self) -> None:
        """Nothing is left to do: the tables were made when the file was opened."""
