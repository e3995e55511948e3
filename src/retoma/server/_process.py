"""The server as a process: it takes up what was left, listens, and drains when it is told to stop."""

from __future__ import annotations

import asyncio
import os
import socket
from collections.abc import Callable
from types import FrameType

import uvicorn

from retoma.server._app import create_app
from retoma.server._safety import Safety
from retoma.server._service import Service


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family, backlog=2048)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # which its connections inherit
    return listener


def serve(service: Service, safety: Safety, listener: socket.socket, say: Callable[[str], None]) -> None:
    config = uvicorn.Config(
        create_app(service, safety),
        log_level="warning",
        lifespan="off",
        ws="none",
        server_header=False,
        timeout_keep_alive=65,  # longer than clients and proxies keep an idle connection
        timeout_graceful_shutdown=5,
    )
    asyncio.run(_Server(config, service, say).serve([listener]))


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, service: Service, say: Callable[[str], None]) -> None:
        super().__init__(config)
        self._service, self._say = service, say

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        assert sockets
        host, port = sockets[0].getsockname()[:2]
        # Said first, since a run that is taken up may end the process. Connections wait in the backlog.
        self._say(f"Listening on http://{f'[{host}]' if ':' in host else host}:{port}")
        await self._service.start()
        await super().startup(sockets)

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
