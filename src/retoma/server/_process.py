"""The server as a process: it takes up what was left, listens, and drains when it is told to stop."""

from __future__ import annotations

import asyncio
import ctypes
import gc
import math
import os
import platform
import socket
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from types import FrameType

import uvicorn
from starlette.applications import Starlette

from retoma.server import _connections
from retoma.server._app import create_app
from retoma.server._project import Protection
from retoma.server._safety import Safety
from retoma.server._service import Service

_IS_GLIBC = platform.libc_ver()[0] == "glibc"
_M_MMAP_THRESHOLD = -3  # from malloc.h
_USUAL_THRESHOLDS = gc.get_threshold()  # this is imported before any project
_BACKLOG = 2048
_ACCEPTED_AT_ONCE = 32
_LULL = 15.0  # seconds with no rush, by when spare threads have ended
_RUSH = 100  # requests


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # which its connections inherit
    return listener


def serve(
    service: Service,
    safety: Safety,
    protection: Protection,
    listener: socket.socket,
    say: Callable[[str], None],
) -> None:
    _give_back_large_blocks()
    # The rest is for the database, for what graphs open, and for connections that are being accepted.
    most_connections = _connections.allow_more_files() * 3 // 4 - 4 * _ACCEPTED_AT_ONCE
    config = uvicorn.Config(
        create_app(service, safety, protection),
        http=_connections.protocol(most_connections),
        backlog=_ACCEPTED_AT_ONCE,
        log_level="warning",
        lifespan="off",
        ws="none",
        server_header=False,
        timeout_keep_alive=_connections.IDLE_SECONDS,
        timeout_graceful_shutdown=5,
    )
    _collect_less()
    asyncio.run(_Server(config, service, protection.custom_app, say).serve([listener]))


def _collect_less() -> None:
    gc.freeze()  # or each full collection would walk all that has been imported, while every run waits
    # The runs in flight alone pass the usual first threshold, over and over, with no garbage to be found.
    # The other two are lowered, so that a full collection is about as frequent as ever.
    if gc.get_threshold() == _USUAL_THRESHOLDS:  # a project may have chosen its own
        gc.set_threshold(10_000, 2, 1)


def _give_back_large_blocks() -> None:
    """glibc would keep freed blocks of up to 32 MB per thread, which doubles a large body's cost."""
    if _IS_GLIBC:
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 1 << 20)


def _give_back_freed_memory() -> None:
    """Ended runs leave cycles, which an idle process never collects, and holes, which glibc keeps."""
    gc.collect()
    if _IS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)


class _Server(uvicorn.Server):
    def __init__(
        self,
        config: uvicorn.Config,
        service: Service,
        custom_app: Starlette | None,
        say: Callable[[str], None],
    ) -> None:
        super().__init__(config)
        self._service, self._custom_app, self._say = service, custom_app, say
        self._lifespan = AsyncExitStack()
        self._requests_counted = 0
        self._tidy_at = math.inf

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        assert sockets
        host, port = sockets[0].getsockname()[:2]
        # Said first, since a run that is taken up may end the process. Connections wait in the backlog.
        self._say(f"Listening on http://{f'[{host}]' if ':' in host else host}:{port}")
        if app := self._custom_app:  # before any run, which may need what it sets up
            state = await self._lifespan.enter_async_context(app.router.lifespan_context(app))
            self.lifespan.state.update(state or {})
        await self._service.start()
        await super().startup(sockets)
        sockets[0].listen(
            _BACKLOG
        )  # asyncio takes one number for the backlog and for what it accepts at once

    async def on_tick(self, counter: int) -> bool:
        if self.server_state.total_requests >= self._requests_counted + _RUSH:
            self._requests_counted = self.server_state.total_requests
            self._tidy_at = time.monotonic() + _LULL
        elif time.monotonic() >= self._tidy_at:
            self._tidy_at = math.inf
            _give_back_freed_memory()
        return await super().on_tick(counter)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if self.should_exit:  # as after a kill, the runs go on at the next start
            os._exit(128 + sig)
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for server in self.servers:
            server.close()
        self._say("Stopping when the tasks in flight have finished. Send the signal again to stop now.")
        await self._service.drain()
        await asyncio.sleep(0.1)  # for the replies of the runs that have just ended
        for connection in list(self.server_state.connections):
            connection.transport.close()  # a reply that is cut short tells its client to rejoin
        await super().shutdown(sockets)
        await self._lifespan.aclose()
