"""The Postgres checkpointer, under the name and with the `setup` that async programs expect."""

from __future__ import annotations

from typing import Self

from retoma._io.drivers import arun
from retoma.checkpoint.postgres import _PostgresSaver
from retoma.checkpoint.serde.encrypted import EncryptedSerializer

__all__ = ["AsyncPostgresSaver"]


class AsyncPostgresSaver(_PostgresSaver):
    """Keeps journals in Postgres, for sync and async runs."""

    @classmethod
    def from_conn_string(
        cls, conn_string: str, *, pipeline: bool = False, serde: EncryptedSerializer | None = None
    ) -> Self:
        """An `async with` block connects, and closes it afterwards."""
        return cls(conn_string, serde=serde)

    async def setup(self) -> None:
        """Connect and create or upgrade the tables now, rather than on first use."""
        await arun(self._backend.read(self._backend.migrate))
