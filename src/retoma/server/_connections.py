"""Closes the connections that hold a file descriptor and ask for nothing: idle ones, and half-sent requests.

A connection *waits* whenever the next move is its client's. Each wait has a time limit. Since enough of them
could use up the process's descriptors within that time, the one that has waited longest also makes way for a
new connection when there are too many. A connection that is being answered is never closed here.
"""

from __future__ import annotations

import asyncio
import sys
from contextlib import suppress
from typing import Any

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

HEAD_SECONDS = 10  # to send a request's line and headers
BODY_SECONDS = 10  # to begin a body, plus a second for each `_SLOWEST` bytes that have come
IDLE_SECONDS = 65  # between requests: longer than clients and proxies keep an idle connection
_SLOWEST = 1024
_SPARED = 64  # the newest may not have been read from yet
_MOST_FILES = 65536


def allow_more_files() -> int:
    """Raise the soft limit on descriptors, which is often 1,024, and say what it is then."""
    if sys.platform == "win32":
        return _MOST_FILES
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MOST_FILES if hard == resource.RLIM_INFINITY else min(hard, _MOST_FILES)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):  # macOS has a lower limit than it reports
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return _MOST_FILES if soft == resource.RLIM_INFINITY else soft


def protocol(most: int) -> type[H11Protocol]:
    """For a server that can afford `most` connections."""
    waiting: dict[Connection, None] = {}  # the longest first

    class Connection(H11Protocol):
        _timer: asyncio.TimerHandle | None = None
        _deadline = 0.0
        _stage: object = None

        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            if len(self.connections) > most and len(waiting) > _SPARED:
                next(iter(waiting))._drop()
            self._wait("head", HEAD_SECONDS)

        def data_received(self, data: bytes) -> None:
            super().data_received(data)
            if self.conn.their_state is h11.IDLE:
                self._wait("head", HEAD_SECONDS)
            elif self.conn.their_state is h11.SEND_BODY:
                self._wait("body", BODY_SECONDS)
                earned = self._deadline + len(data) / _SLOWEST
                self._deadline = min(earned, self.loop.time() + IDLE_SECONDS)
                waiting[self] = waiting.pop(self)  # it is getting on
            else:
                self._stop_waiting()

        def on_response_complete(self) -> None:
            super().on_response_complete()
            if self.conn.their_state is h11.IDLE:
                self._wait("idle", IDLE_SECONDS)
            elif self.conn.their_state is h11.SEND_BODY:
                self._wait("body", BODY_SECONDS)

        def connection_lost(self, exc: Exception | None) -> None:
            self._stop_waiting()
            super().connection_lost(exc)

        def _wait(self, stage: str, seconds: float) -> None:
            if stage != self._stage:
                self._stop_waiting()
                self._stage, self._deadline = stage, self.loop.time() + seconds
                self._timer = self.loop.call_at(self._deadline, self._expire)
                waiting[self] = None

        def _stop_waiting(self) -> None:
            if self._timer:
                self._timer.cancel()
            self._stage = self._timer = None
            waiting.pop(self, None)

        def _expire(self) -> None:
            if self.flow.read_paused:  # it is the server that is behind
                self._deadline = self.loop.time() + BODY_SECONDS
            if self.loop.time() < self._deadline:
                self._timer = self.loop.call_at(self._deadline, self._expire)
            else:
                self._drop()

        def _drop(self) -> None:
            self._stop_waiting()
            self.connections.discard(self)
            self.transport.close()

    return Connection
