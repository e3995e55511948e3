"""Following a run over one long response: as server-sent events, or until its result."""

from __future__ import annotations

import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from sse_starlette.event import ServerSentEvent
from sse_starlette.sse import AppStatus, EventSourceResponse

from retoma._runs.admission import gone
from retoma._runs.live import Chunk, Live, off_loop
from retoma._runs.outcomes import Gone
from retoma._runs.queue import QueuedRun
from retoma.graph._reading import schema_of
from retoma.server import _shapes as shapes
from retoma.server._errors import Refusal
from retoma.server._replay import Event, Place, Replay, failure
from retoma.server._service import Service

_HEARTBEAT = 10.0
_START, _METADATA, _UNJOURNALED = (0, 0), (0, 1), (2**32, 0)
_GONE = gone("The run's records have been pruned or deleted.")

# It would end every response at the first signal. They go on while the server drains, and are then cut short,
# which tells their clients to rejoin.
AppStatus.disable_automatic_graceful_drain()  # type: ignore[no-untyped-call]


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
        event_id = f"{self.place[0]}-{self.place[1]}-{self.epoch}-{self.chunk}"
        name = name.encode(errors="replace").decode()  # a node's name is part of it
        return ServerSentEvent(item.data.decode(), event=name, id=event_id, sep="\n").encode()


async def events(
    service: Service, run: QueuedRun, modes: Collection[str], cursor: Cursor
) -> AsyncGenerator[bytes, None]:
    if cursor.place < _METADATA:
        about = {"run_id": run.id, "thread_id": run.thread, "attempt": 1}
        yield cursor.send(Event(_METADATA, "metadata", shapes.dumps(about)))
    replay: Replay | None = None
    try:
        async for now, live in service.dispatcher.watch(run):
            made = live.count if live else 0
            if replay is None:
                replay = await off_loop(_open_replay, service, now, modes, cursor.place)
            while True:
                yield b"".join(map(cursor.send, await _news(replay, live, made, modes, cursor)))
                if replay is None or replay.records.caught_up:
                    break
            run = now
        if replay and not replay.records.ended and not run.error:
            raise Gone
    except Gone:
        replay, run = None, run._replace(error=run.error or _GONE)
    ending = await off_loop(replay.ending, run) if replay else failure(run, _UNJOURNALED, cursor.place)
    yield b"".join(map(cursor.send, ending))


def _open_replay(service: Service, run: QueuedRun, modes: Collection[str], after: Place) -> Replay | None:
    """None until the run's first commit."""
    job = service.dispatcher.job_of(run)
    return Replay(service.context, run._replace(job=job), modes, after) if job else None


async def _news(
    replay: Replay | None, live: Live | None, made: int, modes: Collection[str], cursor: Cursor
) -> list[Event | Chunk]:
    """The journal's next events, with the chunks in their places between them.

    `made` chunks were there before this read, so it has whatever was committed before them.
    """
    found = await off_loop(replay.read) if replay else []
    seq, caught_up = (replay.records.thread.seq, replay.records.caught_up) if replay else (0, True)
    if live and cursor.epoch != live.epoch:
        cursor.epoch, cursor.chunk = live.epoch, 0
    chunks = [
        chunk
        for chunk in (live.chunks_after(cursor.chunk) if live else ())
        if chunk.mode in modes and (chunk.after < seq or (caught_up and chunk.number <= made))
    ]
    news: list[Event | Chunk] = [*found, *chunks]
    return sorted(news, key=_position)


def _position(item: Event | Chunk) -> tuple[int, int]:
    return (item.place[0], 0) if isinstance(item, Event) else (item.after, 1)


async def result(service: Service, run: QueuedRun) -> AsyncGenerator[bytes, None]:
    run, ended = await service.dispatcher.outcome(run)
    if ended is None:
        yield shapes.dumps({"__error__": run.error or _GONE})
        return
    served = service.context.graphs.get(run.graph)
    yield await off_loop(
        lambda: shapes.dumps(shapes.output(ended, schema_of(served.graph) if served else None))
    )


def locations(run: QueuedRun, rejoin_at: str | None = None) -> dict[str, str]:
    """Clients read the run's id from the first, and come back to the second when the link breaks."""
    path = f"/threads/{quote(run.thread, safe='')}/runs/{run.id}"
    return {"Content-Location": path, **({"Location": f"{path}/{rejoin_at}"} if rejoin_at else {})}


def long_response(
    pieces: AsyncGenerator[bytes, None],
    media_type: str,
    headers: Mapping[str, str],
    on_disconnect: Callable[[object], Awaitable[None]] | None,
) -> EventSourceResponse:
    """Its headers go at once, and filler keeps proxies from timing out while there is nothing to say."""
    filler: Any = b"\n" if media_type == "application/json" else b": heartbeat\n\n"
    return EventSourceResponse(
        pieces,
        headers=headers,
        media_type=media_type,
        ping=_HEARTBEAT,
        ping_message_factory=lambda: filler,
        client_close_handler_callable=on_disconnect,
        close_handler_timeout=None,
    )
