"""Following a run over one long response: as server-sent events, or until its result."""

from __future__ import annotations

import json
import re
from collections.abc import AsyncGenerator, Collection
from dataclasses import dataclass
from urllib.parse import quote

from retoma._runs.live import off_loop
from retoma._runs.queued_run import QueuedRun
from retoma._runs.streaming.message_blocks import MESSAGE_BLOCKS
from retoma._runs.streaming.tape import Chunk
from retoma.graph._reading import schema_of
from retoma.server import _shapes as shapes
from retoma.server._errors import Refusal
from retoma.server._playback import GONE, START, Playback
from retoma.server._replay import Event, Place
from retoma.server._service import Service

_METADATA = (0, 1)
_NOT_WORTH_A_THREAD = 4096  # bytes of state
_TOOL_EVENTS = {
    "tool-started": "on_tool_start",
    "tool-finished": "on_tool_end",
    "tool-error": "on_tool_error",
}
_TOOL_FIELDS = {"tool_call_id": "toolCallId", "tool_name": "name", "message": "error"}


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
    """`data` is JSON, which has no line break. A node's name is part of `event`, and may have any."""
    name = event.replace("\r", "").replace("\n", "")
    id_line = "" if event_id is None else f"id: {event_id}\n"
    return f"{id_line}event: {name}\ndata: {data}\n\n".encode(errors="replace")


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

    def encode() -> bytes:
        return shapes.dumps(shapes.output(ended, schema_of(served.graph) if served else None))

    yield encode() if ended.size < _NOT_WORTH_A_THREAD else await off_loop(encode)


def locations(run: QueuedRun, rejoin_at: str | None = None) -> dict[str, str]:
    """Clients read the run's id from the first, and come back to the second when the link breaks."""
    path = f"/threads/{quote(run.thread, safe='')}/runs/{run.id}"
    return {"Content-Location": path, **({"Location": f"{path}/{rejoin_at}"} if rejoin_at else {})}
