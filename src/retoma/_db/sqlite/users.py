"""From a connection of the user's to its file, which we open with connections of our own."""

from __future__ import annotations

import inspect
import os
import sqlite3
import weakref
from collections.abc import Callable
from contextlib import closing
from typing import Any, TypeVar, cast

from retoma._common.locks import RLock
from retoma._db.sqlite.opening import MEMORY, file_of
from retoma.errors import StorageError

T = TypeVar("T")
_SHARED: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_sharing = RLock()


def location(conn: Any) -> str:
    """The file behind a user's sqlite3 or aiosqlite connection, or ":memory:" if there is none."""
    try:
        if isinstance(conn, sqlite3.Connection):
            return file_of(conn)
        if inspect.iscoroutinefunction(getattr(conn, "commit", None)) and hasattr(conn, "_connector"):
            return _file_of_aiosqlite(conn)
    except sqlite3.Error as error:
        raise StorageError(f"Cannot tell which file this SQLite connection uses: {error}") from error
    raise TypeError(f"Expected a sqlite3 or aiosqlite connection, got {type(conn).__name__}.")


def open_for(conn: Any, component: str, make: Callable[[str], T]) -> T:
    """What `make` opens for a path, or for the file behind a user's connection.

    A connection in memory has no file to share, so all who are given it get the same object instead.
    """
    if isinstance(conn, str | os.PathLike):
        return make(os.fspath(conn))
    if (name := location(conn)) != MEMORY:
        return make(name)
    with _sharing:
        label = f"retoma_{component}"
        if not isinstance(conn, sqlite3.Connection):
            return cast(T, vars(conn).get(label) or vars(conn).setdefault(label, make(name)))
        # This class takes no attributes and no weak references, but it does keep its SQL functions alive.
        try:
            with closing(conn.cursor()) as cursor:
                cursor.row_factory = None
                return cast(T, _SHARED[cursor.execute(f"SELECT {label}()").fetchall()[0][0]])
        except sqlite3.OperationalError:
            opened = make(name)
            _SHARED[id(opened)] = opened
            conn.create_function(label, 0, lambda: id(opened))
            return opened


def _file_of_aiosqlite(conn: Any) -> str:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    async def ask() -> str:
        try:
            cursor = await conn.cursor()
        except ValueError:  # never awaited, so there is no worker yet: see what it would open
            with closing(conn._connector()) as probe:
                return file_of(probe)
        async with cursor:
            cursor.row_factory = None
            await cursor.execute("PRAGMA database_list")
            return os.fsdecode((await cursor.fetchall())[0][2]) or MEMORY

    # The caller's loop may be running, and aiosqlite answers to whichever loop asks.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, ask()).result()
