"""From a path or URL to a checkpointer."""

from __future__ import annotations

import os

from retoma.checkpoint.base import BaseCheckpointSaver
from retoma.errors import StorageError


def open_checkpointer(path_or_url: str | os.PathLike[str]) -> BaseCheckpointSaver:
    """Open, or create, the journal at a file path, a `sqlite:///path` URL or a `postgresql://` URL.

    Use the result as it is, or in a `with` block to close it afterwards.
    """
    from retoma import _postgres

    where = os.fspath(path_or_url)
    if _postgres.is_address(where):
        from retoma.checkpoint.postgres import PostgresSaver

        return PostgresSaver.from_conn_string(where)
    from retoma.checkpoint.sqlite import SqliteSaver

    scheme, is_url, rest = where.partition("://")
    if is_url and scheme != "sqlite":
        raise StorageError(
            f"retoma cannot keep a journal at a {scheme}:// URL. Give a file path or a postgresql:// URL."
        )
    return SqliteSaver.from_conn_string(rest.removeprefix("/") if is_url else where)
