"""Following a run over one long response: as server-sent events, or until its result."""

from __future__ import annotations

import asyncio
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from urllib.parse import quote

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from retoma._runs import outcomes
from retoma._threads.views import ThreadView
from retoma.server import _shapes as shapes
from retoma.server._errors import Refusal
from retoma.server._live import Chunk, Live, off_loop
from retoma.server._replay import Event, Place, Replay, failure
from retoma.server._run_table import Run
from retoma.server._service import Service

_HEARTBEAT = 10.0
_START, _METADATA, _UNJOURNALED = (0, 0), (0, 1), (2**32, 0)
_GONE = {"error": "RunGoneError", "message": "The run's records have been pruned or deleted."}


@dataclass
class Cursor:
    """What a client has had. As text, it is the id of the last event."""

    place: Place = _START
    epoch: str = "0"
    chunk: int = 0

    @classmethod
    def parse(cls, last_event_id: str | None) -> Cursor:
        if last_event_id in (None, "", "-1", "0"):
            return cls()
        if not (parts := re.fullmatch(r"(\d{1,12})-(\d)-([0-9a-f]{1,8})-(\d{1,12})", last_event_id or "")):
            raise Refusal("invalid", "Last-Event-ID is not the id of an event. Leave it out to get them all.")
        return cls((int(parts[1]), int(parts[2])), parts[3], int(parts[4]))

    def send(self, item: Event | Chunk) -> bytes:
        if isinstance(item, Event):
            self.place, name = item.place, item.name
        else:
            self.chunk, name = item.number, item.event
        name = " ".join(name.splitlines())  # a node's name is part of it, and must not start a field
        head = f"id: {self.place[0]}-{self.place[1]}-{self.epoch}-{self.chunk}\nevent: {name}\ndata: "
        return head.encode(errors="replace") + item.data + b"\n\n"


async def events(
    service: Service, run: Run, modes: Collection[str], cursor: Cursor
) -> AsyncGenerator[bytes, None]:
    if cursor.place < _METADATA:
        about = {"run_id": run.id, "thread_id": run.thread, "attempt": 1}
        yield cursor.send(Event(_METADATA, "metadata", shapes.dumps(about)))
    replay = None
    try:
        async for now, live in service.watch(run):
            if now.job and replay is None:
                replay = await off_loop(Replay, service.context, now, modes, cursor.place)
            while replay:
                yield b"".join(map(cursor.send, await _news(replay, live, modes, cursor)))
                if replay.records.caught_up:
                    break
            run = now
        if replay and not replay.records.ended and not run.error:
            raise outcomes.Gone
    except outcomes.Gone:
        replay, run = None, run._replace(error=run.error or _GONE)
    ending = await off_loop(replay.ending, run) if replay else failure(run, _UNJOURNALED, cursor.place)
    yield b"".join(map(cursor.send, ending))


async def _news(
    replay: Replay, live: Live | None, modes: Collection[str], cursor: Cursor
) -> list[Event | Chunk]:
    """The journal's next events, with the chunks in their places between them."""
    made = live.count if live else 0  # whatever was committed before these is in the read that follows
    found = await off_loop(replay.read)
    if live and cursor.epoch != live.epoch:
        cursor.epoch, cursor.chunk = live.epoch, 0
    chunks = [
        chunk
        for chunk in (live.chunks_after(cursor.chunk) if live else ())
        if chunk.mode in modes
        and (chunk.after < replay.records.thread.seq or (replay.records.caught_up and chunk.number <= made))
    ]
    news: list[Event | Chunk] = [*found, *chunks]
    return sorted(news, key=_position)


def _position(item: Event | Chunk) -> tuple[int, int]:
    return (item.place[0], 0) if isinstance(item, Event) else (item.after, 1)


async def result(service: Service, run: Run) -> AsyncGenerator[bytes, None]:
    yield shapes.dumps(await off_loop(_output, service, await service.ended(run)))


def _output(service: Service, run: Run) -> object:
    fold = outcomes.as_it_ended(service.context.backend, run.job) if run.job and not run.error else None
    if fold is None:
        return {"__error__": run.error or _GONE}
    return shapes.output(ThreadView(fold))


def locations(run: Run, rejoin_at: str | None = None) -> dict[str, str]:
    """Clients read the run's id from the first, and come back to the second when the link breaks."""
    path = f"/threads/{quote(run.thread, safe='')}/runs/{run.id}"
    return {"Content-Location": path, **({"Location": f"{path}/{rejoin_at}"} if rejoin_at else {})}


class LongResponse(Response):
    """Its headers go at once, and filler keeps proxies from timing out while there is nothing to say."""

    def __init__(
        self,
        pieces: AsyncGenerator[bytes, None],
        media_type: str,
        headers: Mapping[str, str],
        on_disconnect: Callable[[], Awaitable[None]] | None,
    ) -> None:
        self.status_code, self.media_type, self.background = 200, media_type, None
        self.init_headers({**headers, "X-Accel-Buffering": "no"})
        self._pieces, self._on_disconnect = pieces, on_disconnect
        self._filler = b"\n" if media_type == "application/json" else b": heartbeat\n\n"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(body: bytes, *, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": body, "more_body": more})

        async def speak() -> None:
            async with aclosing(self._pieces) as pieces:
                async for piece in pieces:
                    await write(piece)

        async def listen() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        tasks = speaking, _ = asyncio.create_task(speak()), asyncio.create_task(listen())
        try:
            while not (await asyncio.wait(tasks, timeout=_HEARTBEAT, return_when=asyncio.FIRST_COMPLETED))[0]:
                await write(self._filler)
            if speaking.done():
                speaking.result()
                await write(b"", more=False)
            elif self._on_disconnect:
                await self._on_disconnect()
        finally:
            for task in tasks:
                task.cancel()
