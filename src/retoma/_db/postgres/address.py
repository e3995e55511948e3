"""From what a user passes as `conn` to the settings for connections of our own.

A user's connection is never written through: its open transaction would hold our commits back, and an
async one belongs to its event loop.
"""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Callable, Mapping
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import ExecStatus, TransactionStatus

from retoma.errors import StorageError

# Without these, a server that has gone silent is waited for as long as TCP likes, which is hours.
_DEFAULTS = {
    "connect_timeout": "10",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "5",
    "tcp_user_timeout": "15000",
    "fallback_application_name": "retoma",
}
_PSYCOPG_ONLY = ("autocommit", "prepare_threshold", "context", "row_factory", "cursor_factory")
_SESSION = ("role", "search_path")  # what decides whose tables a connection sees


class Address:
    """Where the database is. Its `name` and its repr hold no password."""

    def __init__(self, conn: Any, extra: Mapping[str, Any] | None = None) -> None:
        self.name = "Postgres"
        self._passwords: set[str] = set()
        self._session: dict[str, str] | None = {}
        self._pool = None
        self._source: Callable[[], dict[str, Any]]
        if isinstance(conn, str):
            self._source = _parse(conn, extra).copy
        elif isinstance(conn, psycopg.Connection | psycopg.AsyncConnection):
            self._session = _session_of(conn)
            self._source = _parse(conn.info.dsn, {"password": conn.info.password or None}).copy
        elif hasattr(conn, "getconn") and hasattr(conn, "conninfo"):
            self._pool = conn
            self._session = None  # it takes a connection to find out
            self._source = lambda: _parse(_called(conn.conninfo), _called(conn.kwargs))
        else:
            raise TypeError(
                f"Expected a psycopg 3 connection or pool, or a postgresql:// URL, got {type(conn).__name__}."
            )

    def settings(self) -> dict[str, Any]:
        """Asked anew for each connection, because a pool's credentials may rotate."""
        settings = self._source()
        self._passwords |= {str(settings[key]) for key in ("password", "sslpassword") if settings.get(key)}
        host = settings.get("host") or os.environ.get("PGHOST") or "the local socket"
        port = f":{settings['port']}" if settings.get("port") else ""
        database = f" {settings['dbname']!r}" if settings.get("dbname") else ""
        self.name = f"the Postgres database{database} at {host}{port}"
        return {**_DEFAULTS, **settings, "client_encoding": "utf8"}

    def session(self) -> dict[str, str]:
        """What the user has set on their connection, or has their pool set on each of its own."""
        if self._session is None:
            self._session = _session_of_pool(self._pool, self.settings())
        return self._session

    def scrub(self, text: str) -> str:
        for password in self._passwords:
            text = re.sub(rf"(?<!\w){re.escape(password)}(?!\w)", "***", text)
        return text


def _parse(text: str, extra: Mapping[str, Any] | None) -> dict[str, Any]:
    text = re.sub(r"^(postgres(?:ql)?)\+\w+://", r"\1://", text)  # as SQLAlchemy writes it
    given = {key: value for key, value in (extra or {}).items() if key not in _PSYCOPG_ONLY}
    try:
        settings = conninfo_to_dict(text, **given)
    except (psycopg.Error, UnicodeError):  # its message quotes the text
        settings = None
    # A bare @ or / in a password makes libpq take the rest of it for a host, a port or a database.
    spills = re.match(r"\w+://(?:[^/]*@[^/?]*@|[^/]*/[^?]*@)", text)
    if settings is None or spills or not re.fullmatch(r"[\d,]*", str(settings.get("port", ""))):
        raise StorageError(
            "This is not a valid Postgres address. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
            "and percent-encode any of @ / % in the password, as %40 %2F %25."
        )
    return settings


def _session_of(conn: psycopg.Connection[Any] | psycopg.AsyncConnection[Any]) -> dict[str, str]:
    """Asked through libpq, which opens no transaction and needs no event loop."""
    if conn.info.transaction_status not in (TransactionStatus.IDLE, TransactionStatus.INTRANS):
        raise StorageError("This Postgres connection is closed, busy or in a failed transaction.")
    if conn.pgconn.pipeline_status:
        return {}
    settings = ", ".join(f"current_setting('{name}')" for name in _SESSION)
    found = conn.pgconn.exec_(f"SELECT {settings}".encode())
    if found.status != ExecStatus.TUPLES_OK:
        raise StorageError("This Postgres connection is broken. Pass an open one, a pool or a URL.")
    values = [found.get_value(0, column) or b"" for column in range(len(_SESSION))]
    return {name: value.decode(conn.info.encoding) for name, value in zip(_SESSION, values, strict=True)}


def _session_of_pool(pool: Any, settings: dict[str, Any]) -> dict[str, str]:
    configure = getattr(pool, "_configure", None)
    if configure is None:
        return {}
    if not inspect.iscoroutinefunction(pool.getconn):
        with psycopg.connect(**settings, autocommit=True) as conn:
            configure(conn)
            return _session_of(conn)

    async def probe() -> dict[str, str]:
        async with await psycopg.AsyncConnection.connect(**settings, autocommit=True) as conn:
            await configure(conn)
            return _session_of(conn)

    return dict(_called(probe))


def _called(value: Any) -> Any:
    """A pool's setting, which may be a function or a coroutine function."""
    value = value() if callable(value) else value
    if not inspect.iscoroutine(value):
        return value
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as worker:  # this thread may have a running loop
        return worker.submit(asyncio.run, value).result()
