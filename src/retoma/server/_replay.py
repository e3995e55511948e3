"""A run's `values` and `updates` as events, each with a place that a client can continue from."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from retoma._runs.queue import QueuedRun
from retoma._threads import replay
from retoma._threads.status import Status
from retoma._threads.values import INTERRUPT, with_questions
from retoma.checkpoint._inside import backend_of
from retoma.graph._reading import schema_of
from retoma.server import _shapes as shapes
from retoma.server._context import Context

Place = tuple[int, int]
"""A record's number, and that of an event among those that the record gives."""
_ORDER = {"updates": 0, "values": 1, "error": 2}


class Event(NamedTuple):
    place: Place
    name: str
    data: bytes


class Replay:
    def __init__(self, context: Context, run: QueuedRun, modes: Collection[str], after: Place) -> None:
        assert run.job is not None
        served = context.graphs.get(run.graph)
        self._schema = schema_of(served.graph) if served else None
        self._modes, self._after, self._subgraphs = modes, after, run.request.stream_subgraphs
        self.records = replay.Replay(
            backend_of(context.saver),
            run.thread,
            run.job.seq,
            run.job.is_open,
            goes_back=bool(run.request.checkpoint_id),
            schema=self._schema,
        )

    def read(self) -> list[Event]:
        """The events of the next few records."""
        return [_event(chunk) for chunk in self.records.read() if self._is_wanted(chunk)]

    def ending(self, run: QueuedRun) -> list[Event]:
        """Kept until the run's row has ended too, so that whoever reads a question can answer it at once."""
        thread = self.records.thread
        if run.error or thread.ended != Status.PAUSED:
            return failure(run, (thread.seq, _ORDER["error"]), self._after)
        asked = shapes.questions(thread)
        chunks = [replay.Chunk(thread.seq, "updates", "", lambda: {INTERRUPT: asked})]
        if asked:
            state = thread.values(self._schema)
            chunks.append(replay.Chunk(thread.seq, "values", "", lambda: with_questions(state, asked)))
        return [_event(chunk) for chunk in chunks if self._is_wanted(chunk)]

    def _is_wanted(self, chunk: replay.Chunk) -> bool:
        is_new = (chunk.seq, _ORDER[chunk.mode]) > self._after
        return is_new and chunk.mode in self._modes and (self._subgraphs or not chunk.namespace)


def _event(chunk: replay.Chunk) -> Event:
    name = f"{chunk.mode}|{chunk.namespace}" if chunk.namespace else chunk.mode
    return Event((chunk.seq, _ORDER[chunk.mode]), name, shapes.dumps(shapes.plain(chunk.data())))


def failure(run: QueuedRun, place: Place, after: Place) -> list[Event]:
    return [Event(place, "error", shapes.dumps(run.error))] if run.error and place > after else []
