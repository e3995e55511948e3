"""A thread's own stream: the events of each of its runs in turn, and its state when that has changed.

An event's id is its run's id, a slash, and its id in that run's stream.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator, Collection
from contextlib import suppress
from typing import Literal

from retoma._runs.admission import NoSuchThread
from retoma._runs.live import off_loop
from retoma._runs.queued_run import QueuedRun
from retoma.graph._reading import snapshot_of
from retoma.server import _shapes as shapes
from retoma.server._errors import Refusal
from retoma.server._following import Cursor, events, frame
from retoma.server._service import Service
from retoma.server._thread_runs import ThreadRuns

ThreadMode = Literal["run_modes", "lifecycle", "state_update"]
_FROM_THE_START = ("-", "-1", "0")
_DONE = "done"


class ThreadStream:
    def __init__(
        self, service: Service, thread_id: str, modes: Collection[ThreadMode], last_event_id: str | None
    ) -> None:
        """With no id, it starts with the runs that have not ended. This blocks."""
        self._service, self._thread, self._modes = service, thread_id, modes
        self._runs = ThreadRuns(service, thread_id)
        self._updated = service.thread(thread_id).updated
        self._left_run, _, self._left_at = (last_event_id or "").partition("/")
        if not last_event_id:
            self._runs.start_now()
        elif last_event_id in _FROM_THE_START:
            self._runs.start_at(lambda run: False)
        elif self._left_at:
            Cursor.parse(None if self._left_at == _DONE else self._left_at)
            left = service.runs.get(self._left_run)
            # If that run has been deleted, there is no telling what came after it.
            self._runs.start_at(lambda run: left is None or run.created <= left.created)
        else:
            raise Refusal("invalid", "Last-Event-ID is not the id of an event. Give - to get them all.")

    async def events(self) -> AsyncGenerator[bytes, None]:
        async for run in self._runs.each():
            if run and (run.id, _DONE) != (self._left_run, self._left_at):
                async for piece in self._of_run(run):
                    yield piece
            if "state_update" in self._modes and (state := await off_loop(self._new_state)):
                yield frame("state_update", state, None)

    async def _of_run(self, run: QueuedRun) -> AsyncGenerator[bytes, None]:
        if {*self._modes} == {"state_update"}:
            await self._service.dispatcher.wait(run)
            return
        cursor = Cursor.parse(self._left_at if run.id == self._left_run else None)
        cursor.prefix = f"{run.id}/"
        modes = run.request.stream_modes if "run_modes" in self._modes else ()
        async for piece in events(self._service, run, modes, cursor):
            yield piece
        done = shapes.dumps({"status": "run_done", "run_id": run.id}).decode()
        yield frame("metadata", done, f"{run.id}/{_DONE}")

    def _new_state(self) -> str | None:
        context = self._service.context
        with suppress(NoSuchThread):
            before, self._updated = self._updated, self._service.thread(self._thread).updated
            if before != self._updated and (made := context.threads.checkpoint(self._thread)):
                served = context.graph_of(self._thread, made.thread.target)
                snapshot = snapshot_of(served.graph if served else None, made, latest=True)
                return shapes.dumps(shapes.state(snapshot)).decode()
        return None
