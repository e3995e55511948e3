"""Following a run over one long response: as server-sent events, or until its result."""

from __future__ import annotations

import json
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from sse_starlette.event import ServerSentEvent
from sse_starlette.sse import AppStatus, EventSourceResponse

from retoma._runs.live import off_loop
from retoma._runs.queue import QueuedRun
from retoma._runs.streaming.message_blocks import MESSAGE_BLOCKS
from retoma._runs.streaming.tape import Chunk
from retoma.graph._reading import schema_of
from retoma.server import _shapes as shapes
from retoma.server._errors import Refusal
from retoma.server._playback import GONE, START, Playback
from retoma.server._replay import Event, Place
from retoma.server._service import Service

_HEARTBEAT = 10.0
_METADATA = (0, 1)
_TOOL_EVENTS = {
    "tool-started": "on_tool_start",
    "tool-finished": "on_tool_end",
    "tool-error": "on_tool_error",
}
_TOOL_FIELDS = {"tool_call_id": "toolCallId", "tool_name": "name", "message": "error"}

# It would end every response at the first signal. They go on while the server drains, and are then cut short,
# which tells their clients to rejoin.
AppStatus.disable_automatic_graceful_drain()  # type: ignore[no-untyped-call]


@dataclass
class Cursor:
    """What a client has had of a run. As text, it is the id of the last event."""

    place: Place = START
    chunk: int = 0
    prefix: str = ""  # on a thread's stream, the run

    @classmethod
    def parse(cls, last_event_id: str | None) -> Cursor:
        if last_event_id in (None, "", "-", "-1", "0"):
            return cls()
        # An id of the last release has four parts, of which the last two name a chunk that was never stored.
        pattern = r"(\d{1,12})-(\d)-(?:(\d{1,18})|[0-9a-f]{1,8}-\d{1,12})"
        if not (parts := re.fullmatch(pattern, last_event_id or "")):
            raise Refusal("invalid", "Last-Event-ID is not the id of an event. Leave it out to get them all.")
        return cls((int(parts[1]), int(parts[2])), int(parts[3] or 0))

    def send(self, item: Event | Chunk) -> bytes:
        if isinstance(item, Event):
            self.place = item.place
        else:
            self.chunk = item.number
        return frame(item.event, item.data, f"{self.prefix}{self.place[0]}-{self.place[1]}-{self.chunk}")


def frame(event: str, data: str, event_id: str | None) -> bytes:
    event = event.encode(errors="replace").decode()  # a node's name is part of it
    return ServerSentEvent(data, event=event, id=event_id, sep="\n").encode()


async def events(
    service: Service, run: QueuedRun, modes: Collection[str], cursor: Cursor
) -> AsyncGenerator[bytes, None]:
    if cursor.place < _METADATA:
        about = {"run_id": run.id, "thread_id": run.thread, "attempt": 1}
        yield cursor.send(Event(_METADATA, "metadata", shapes.dumps(about).decode()))
    if not modes:  # only its start and its end are wanted
        await service.dispatcher.wait(run)
        return
    playback = Playback(service, run, {*modes} - {MESSAGE_BLOCKS}, cursor.place, cursor.chunk)
    served = service.context.graphs.get(run.graph)
    renames = "tools" in modes and served is not None and served.langgraph_defaults
    async for news in playback.news():
        if news:
            yield b"".join(map(cursor.send, map(_renamed, news) if renames else news))
    yield b"".join(map(cursor.send, await playback.ending()))


def _renamed(item: Event | Chunk) -> Event | Chunk:
    """LangGraph's clients know a tool's events by other names than the engine's."""
    if isinstance(item, Event) or item.mode != "tools":
        return item
    data = json.loads(item.data)
    renamed = {_TOOL_FIELDS.get(name, name): value for name, value in data.items()}
    return item._replace(data=shapes.dumps({**renamed, "event": _TOOL_EVENTS[data["event"]]}).decode())


async def result(service: Service, run: QueuedRun) -> AsyncGenerator[bytes, None]:
    run, ended = await service.dispatcher.outcome(run)
    if ended is None:
        yield shapes.dumps({"__error__": run.error or GONE})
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
