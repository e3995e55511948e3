"""Making one run of each firing. Every server runs this loop, for the crons of its graphs.

The commit that adds a firing's run to the queue also moves the cron on to its next time, and fails if someone
else has. So wherever a server is killed, and however many there are, a firing has one run or is still due.

    late by up to a minute    each firing runs
    later than that           it and all that have passed since make one run, and the rest count as skipped
    later, and past its end   they all count as skipped
    its run is refused        it counts as skipped, and the cron goes on

On a fleet, Temporal's schedules say when to look at a cron, and the loop only makes up for a call that has
not come. The table still says whether a firing is due, so a call too many does no harm.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from itertools import islice, takewhile
from typing import Protocol

from retoma._common.secrets import redact
from retoma._db import Execute
from retoma._runs.crons.schedule import Schedule
from retoma._runs.crons.table import Cron, CronTable, Definition, History
from retoma._runs.live import off_loop
from retoma._runs.outcomes import DispatchError
from retoma._runs.request import Claim, WorkRequest
from retoma._runs.thread_table import merge_metadata
from retoma._runs.upkeep import again_and_again, logging_errors
from retoma._threads.configs import timestamp
from retoma.checkpoint._inside import backend_of
from retoma.checkpoint._sql import SqlBackend
from retoma.checkpoint.base import BaseCheckpointSaver
from retoma.errors import StorageError

logger = logging.getLogger("retoma.server")

# In seconds:
_GLANCE = 0.5
_MISSED_AFTER = 60
_TEMPORAL_IS_LATE = 15
_CLOCKS_DIFFER = 2  # by how much Temporal's may be ahead of the database's

_MOST_COUNTED = 10_000  # of the firings that one outage has missed


class Timetable(Protocol):
    """Temporal's schedules. Each call may be repeated, and raises a `DispatchError` if it fails."""

    async def put(self, cron: Cron, schedule: Schedule) -> None: ...

    async def remove(self, cron_id: str) -> None: ...

    async def listen(self, graph: str, on_call: Callable[[str], Awaitable[None]]) -> None:
        """Unless it does so already, begin to pass on the calls for this graph's crons, by their ids."""

    async def stop(self) -> None: ...


class _Overtaken(Exception):
    """Someone else has fired, changed or deleted the cron."""


def schedule_of(definition: Definition) -> Schedule:
    return Schedule(definition.schedule, definition.timezone, definition.end_time)


class Crons:
    """With no graphs it only reads, and creates no table."""

    def __init__(
        self,
        saver: BaseCheckpointSaver,
        graphs: Sequence[str],
        start_run: Callable[[Cron, Claim], Awaitable[object]],
        timetable: Timetable | None,
    ) -> None:
        backend = backend_of(saver)
        assert isinstance(backend, SqlBackend)
        self.table = CronTable(backend.database, read_only=not graphs)
        self._now, self._graphs = backend.now, graphs
        self._start_run, self._timetable = start_run, timetable
        self._loops: list[asyncio.Task[None]] = []

    def start(self) -> None:
        # Apart, so that no firing waits for a Temporal that is away.
        steps = [self._fire_those_due, *([self._mirror] if self._timetable else [])]
        self._loops = [
            asyncio.create_task(again_and_again(step, _GLANCE, "Cannot look after the crons"))
            for step in steps
        ]

    async def stop(self) -> None:
        """A firing that has not been made stays due, for the next server."""
        for loop in self._loops:
            loop.cancel()
        if self._timetable:
            await self._timetable.stop()

    def rescheduled(self, cron: Cron) -> Cron:
        """With the due time that its definition gives. Raises ValueError for a bad schedule. This blocks."""
        now = self._now()
        since = min(now, cron.due - 1) if cron.due else now  # so that an edit drops no firing that is due
        due = schedule_of(cron.definition).next(since)
        return cron._replace(due=due if cron.definition.enabled else None)

    async def delete(self, cron_id: str) -> None:
        await off_loop(self.table.delete, cron_id)
        if self._timetable:
            with suppress(DispatchError):  # its next call finds no cron, and removes it then
                await self._timetable.remove(cron_id)

    async def _fire_those_due(self) -> None:
        until = await off_loop(self._now) - (_TEMPORAL_IS_LATE if self._timetable else 0)
        for cron_id in await off_loop(self.table.due, self._graphs, until):
            with logging_errors(f"Cron {cron_id} cannot fire yet"):  # the others still can
                await self._catch_up(cron_id, until)

    async def _catch_up(self, cron_id: str, until: float) -> Cron | None:
        """Make its firings up to this moment, each at its time. Returns it, unless it is gone."""
        while (cron := await off_loop(self.table.get, cron_id)) and cron.due and cron.due <= until:
            if (now := await off_loop(self._now)) < cron.due:
                await asyncio.sleep(cron.due - now)
                continue
            with suppress(_Overtaken):
                await self._fire(cron, cron.due, now)
        return cron

    async def _fire(self, cron: Cron, due: int, now: float) -> None:
        schedule, end = schedule_of(cron.definition), cron.definition.end_time
        is_missed = now - due > _MISSED_AFTER
        moved = cron._replace(due=schedule.next(now if is_missed else due))
        if is_missed and (more := await off_loop(_count_between, schedule, due, now)):
            why = "No server could make them in time. One run stands for all that were missed."
            moved = _skipping(moved, more, due, why)

        def claim(execute: Execute, request: WorkRequest) -> None:
            run = {"time": timestamp(due * 10**6), "run_id": request.key, "thread_id": request.thread_id}
            if not self.table.move_on(moved._replace(history=moved.history._replace(last_run=run)), execute):
                raise _Overtaken
            if cron.thread is None:
                merge_metadata(execute, self.table.keys, request.thread_id, {"cron_id": cron.id})

        refusal = None
        if is_missed and end is not None and now > end:
            refusal = "No server could make it before the cron's end_time."
        else:
            try:
                await self._start_run(cron, claim)
            except (_Overtaken, StorageError):
                raise
            except Exception as error:  # also the user's, from a handler. Trying again would hold up the rest
                refusal = redact(str(error)) or type(error).__name__
        if refusal:
            moved = _skipping(moved, 1, due, refusal)
            if not await off_loop(self.table.move_on, moved):
                raise _Overtaken
        if (skipped := moved.history.skipped - cron.history.skipped) and moved.history.last_skip:
            why = moved.history.last_skip["reason"]
            logger.warning("Cron %s skipped %d of its firings. %s", cron.id, skipped, why)

    # On a fleet

    async def _mirror(self) -> None:
        assert self._timetable
        for graph in self._graphs:
            if await off_loop(self.table.has_any, graph):
                await self._timetable.listen(graph, self._on_call)
                for cron in await off_loop(self.table.unmirrored, graph):
                    await self._timetable.put(cron, schedule_of(cron.definition))
                    await off_loop(self.table.note_mirrored, cron)

    async def _on_call(self, cron_id: str) -> None:
        assert self._timetable
        with logging_errors(f"Cron {cron_id} cannot fire yet"):
            if await self._catch_up(cron_id, await off_loop(self._now) + _CLOCKS_DIFFER) is None:
                await self._timetable.remove(cron_id)  # as after its thread was deleted


def _count_between(schedule: Schedule, after: int, until: float) -> int:
    passed = takewhile(lambda firing: firing <= until, schedule.after(after))
    return sum(1 for _ in islice(passed, _MOST_COUNTED))


def _skipping(cron: Cron, count: int, due: int, why: str) -> Cron:
    last_skip = {"time": timestamp(due * 10**6), "reason": why}
    return cron._replace(history=History(cron.history.last_run, cron.history.skipped + count, last_skip))
