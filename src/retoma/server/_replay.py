"""A run's `values` and `updates` as events, each with a place that a client can continue from."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from retoma._runs.queued_run import QueuedRun
from retoma._threads import replay
from retoma._threads.status import Status
from retoma._threads.values import INTERRUPT, with_questions
from retoma.checkpoint._inside import backend_of
from retoma.graph._reading import schema_of
from retoma.server import _shapes as shapes
from retoma.server._context import Context

Place = tuple[int, int]
"""A record's number, and that of an event among those that the record gives."""
_ORDER = {"answer": 0, "checkpoint": 0, "updates": 0, "values": 1, "error": 2}


class Event(NamedTuple):
    place: Place
    event: str  # its mode, with the namespace
    data: str  # JSON
    at: int = 0  # microseconds


class Replay:
    def __init__(self, context: Context, run: QueuedRun, modes: Collection[str], after: Place) -> None:
        assert run.job is not None
        self.job = run.job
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

    @property
    def seq(self) -> int:
        """The last record that has been read."""
        return self.records.seq

    def read(self, through: int, or_as_old_as: int) -> list[Event]:
        """The events of the next few records, as far as they are up to that number or up to that time."""
        chunks = self.records.read(lambda seq, at: seq <= through or at <= or_as_old_as)
        return [_event(chunk, self.records.at) for chunk in chunks if self._is_wanted(chunk)]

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
        return [_event(chunk, self.records.at) for chunk in chunks if self._is_wanted(chunk)]

    def _is_wanted(self, chunk: replay.Chunk) -> bool:
        is_new = (chunk.seq, _ORDER[chunk.mode]) > self._after
        return is_new and chunk.mode in self._modes and (self._subgraphs or not chunk.namespace)


def _event(chunk: replay.Chunk, at: int) -> Event:
    name = f"{chunk.mode}|{chunk.namespace}" if chunk.namespace else chunk.mode
    return Event((chunk.seq, _ORDER[chunk.mode]), name, shapes.dumps(shapes.plain(chunk.data())).decode(), at)


def failure(run: QueuedRun, place: Place, after: Place) -> list[Event]:
    return [Event(place, "error", shapes.dumps(run.error).decode())] if run.error and place > after else []
