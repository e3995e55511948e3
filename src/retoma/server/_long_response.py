"""A response that stays open while a run goes on: its events, or the wait for its result.

Its headers go at once, and filler keeps proxies from timing out while there is nothing to say. It goes on
while the server drains, and is then cut short, which tells its client to rejoin.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing

from starlette.responses import StreamingResponse
from starlette.types import Message, Receive, Scope, Send

_HEARTBEAT = 10.0


class LongResponse(StreamingResponse):
    """It uses asyncio directly, since the task groups of anyio would cost as much as a short run."""

    def __init__(
        self,
        pieces: AsyncGenerator[bytes, None],
        media_type: str,
        headers: Mapping[str, str],
        on_disconnect: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        super().__init__(pieces, headers={**headers, "X-Accel-Buffering": "no"}, media_type=media_type)
        self._pieces, self._on_disconnect = pieces, on_disconnect
        self._filler = b"\n" if media_type == "application/json" else b": heartbeat\n\n"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        sending = asyncio.create_task(self._send_pieces(send))
        leaving = asyncio.create_task(_disconnection(receive))
        try:
            while not (sending.done() or leaving.done()):
                done, _ = await asyncio.wait(
                    (sending, leaving), timeout=_HEARTBEAT, return_when=asyncio.FIRST_COMPLETED
                )
                if not done:
                    await send(_body(self._filler))
        finally:
            leaving.cancel()
            is_cut_short = sending.cancel()
        if not is_cut_short:
            sending.result()
            await send(_body(b"", more=False))
        elif self._on_disconnect:
            await self._on_disconnect()

    async def _send_pieces(self, send: Send) -> None:
        async with aclosing(self._pieces):
            async for piece in self._pieces:
                if piece:
                    await send(_body(piece))


def _body(piece: bytes, *, more: bool = True) -> Message:
    return {"type": "http.response.body", "body": piece, "more_body": more}


async def _disconnection(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
