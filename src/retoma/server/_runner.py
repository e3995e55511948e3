"""Seeing accepted runs through: each in its turn on its thread, whatever becomes of clients and servers.

A server holds the lease of a thread that has no records, so that others can tell whether it lives.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any
from uuid import uuid4

from retoma._io.drivers import arun
from retoma._journal.fold import Fold
from retoma._journal.log import Log
from retoma._reporting import listed
from retoma._runs import dispatch, outcomes, submitting
from retoma._runs.submitting import Job
from retoma._runs.turn import SUSPECT_AFTER, Turn, crashes, given_up, progress
from retoma._secrets import redact
from retoma.errors import RetomaError
from retoma.retry._describe import describe
from retoma.server import _orders as orders
from retoma.server import _shapes as shapes
from retoma.server._admission import local_only
from retoma.server._context import Context
from retoma.server._live import Feed, Live, off_loop, within
from retoma.server._orders import Workers
from retoma.server._run_table import Json, Run, RunTable
from retoma.server._thread_table import now
from retoma.server._webhook import Courier, notice
from retoma.temporal import FleetError

logger = logging.getLogger("retoma.server")

SERVER_PREFIX = "retoma:server:"
_TICK = 1.0  # seconds between looks at what other servers have done
_LINGER = 30.0  # seconds for which an ended run's chunks can still be fetched
_MAX_STRIKES = 2
_CANCELLED = {"error": "RunCancelledError", "message": "The run was cancelled. Its thread can be resumed."}


class Runner:
    def __init__(
        self,
        context: Context,
        runs: RunTable,
        concurrency: int,
        workers: Workers | None,
        courier: Courier | None,
    ) -> None:
        self._context, self._backend, self._runs = context, context.backend, runs
        self._concurrency, self.workers, self._courier = concurrency, workers, courier
        self.id, self.stopping = f"{SERVER_PREFIX}{uuid4()}", False
        self.live: dict[str, Live] = {}
        self.secrets: dict[str, Json] = {}
        """The whole config and context of the runs whose rows withhold something."""
        self._lease = Log(self._backend, self.id)
        self._carriers: dict[str, asyncio.Task[None]] = {}
        self._suspects: list[tuple[Run, int]] = []
        self._wake = asyncio.Event()
        self._loops: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        await arun(self._lease.open())
        await self._inherit()
        self._loops = [asyncio.create_task(self._keep_dispatching())]
        if self._courier:
            self._loops.append(asyncio.create_task(self._courier.keep_delivering()))

    async def drain(self) -> None:
        """Let the tasks in flight finish. Their runs stay in the database, for the next server."""
        self.stopping = True
        for task in self._loops:
            task.cancel()
        for live in self.live.values():
            if live.turn:
                live.turn.control.request_drain("the server is stopping")
            elif live.attempt:  # it only waits for a worker
                live.attempt.cancel()
        await asyncio.gather(*self._loops, *self._carriers.values(), return_exceptions=True)
        await arun(self._lease.close(keep=False))

    def wake(self) -> None:
        self._wake.set()

    async def cancel(self, runs: list[Run]) -> None:
        await off_loop(self._runs.cancel, [run.id for run in runs])
        self.wake()

    # Which runs to begin

    async def _keep_dispatching(self) -> None:
        clock = asyncio.get_running_loop().time
        inherit_at = clock() + _TICK
        while True:
            self._wake.clear()
            try:
                if clock() >= inherit_at:
                    await self._inherit()
                    inherit_at = clock() + _TICK
                while self._suspects:
                    await self._put_on_probation(*self._suspects[0])
                    del self._suspects[0]
                await self._dispatch()
            except Exception as error:  # nothing would run again if this loop ended
                is_bug = not isinstance(error, RetomaError)
                logger.error("Cannot look for runs: %s", redact(str(error)), exc_info=is_bug)
                await asyncio.sleep(_TICK)
            await within(_TICK, self._wake.wait())

    async def _dispatch(self) -> None:
        for run_id, cancelled in await off_loop(self._runs.due, self.id):
            if run_id in self._carriers:
                if cancelled:
                    self.live[run_id].cancel()
                continue
            has_room = cancelled or len(self._carriers) < self._concurrency
            if has_room and (run := await off_loop(self._runs.get, run_id)) and run.active:
                self._launch(run)

    async def _inherit(self) -> None:
        for owner in await off_loop(self._dead_servers):
            for run in await off_loop(self._runs.take_over, owner, self.id, list(self._context.graphs)):
                if not self._is_remote(run) and (count := await self._crashes_of(run)) >= SUSPECT_AFTER:
                    self._suspects.append((run, count))
        self._suspects.sort(key=lambda suspect: -suspect[0].strikes)

    def _dead_servers(self) -> list[str]:
        """Those that have left runs behind."""
        leases = {owner: self._backend.thread(owner) for owner in self._runs.owners() - {self.id}}
        return [owner for owner, lease in leases.items() if not (lease and self._backend.is_owned(lease))]

    async def _crashes_of(self, run: Run) -> int:
        with suppress(RetomaError):  # the run itself will meet it, and report it
            if run.job and (fold := await self._read(run)):
                # Code that ends the process while the input is taken leaves no record to count.
                return crashes(fold) if fold.inbox.taken else SUSPECT_AFTER
        return 0

    async def _put_on_probation(self, run: Run, count: int) -> None:
        """Start nothing beside it for a while, so that if the server dies, the blame is this run's alone.

        The while doubles with each crash, and ends early when the run finishes a task.
        """
        if run.strikes >= _MAX_STRIKES:
            self._launch(run)
            return
        fold = await self._read(run)
        await off_loop(self._runs.set_strikes, run.id, run.strikes + 1)
        try:
            await within(2.0 * 2 ** min(count - SUSPECT_AFTER, 12), self._advance(self._launch(run), fold))
        finally:
            await off_loop(self._runs.set_strikes, run.id, 0)

    async def _advance(self, live: Live, since: Fold | None) -> None:
        while since and live.run.id in self._carriers:
            await within(0.1, live.bell.wait())
            if (fold := await self._read(live.run)) is None or progress(fold) != progress(since):
                return

    # One run

    def _launch(self, run: Run) -> Live:
        if run.id not in self._carriers:
            self.live[run.id] = Live(run)
            self._carriers[run.id] = asyncio.create_task(self._carry(self.live[run.id]))
        return self.live[run.id]

    async def _carry(self, live: Live) -> None:
        said = None
        try:
            while live.run.active and not self.stopping:
                try:
                    await self._see_through(live)
                except RetomaError as error:  # a busy thread, or an outage of the database or of Temporal
                    if (why := redact(str(error))) != said:
                        logger.warning("Run %s waits: %s", live.run.id, said := why)
                    await asyncio.sleep(0.5)
        finally:
            del self._carriers[live.run.id]
            self.secrets.pop(live.run.id, None)
            live.turn = live.attempt = None
            asyncio.get_running_loop().call_later(_LINGER, self._forget, live)
            live.ring()
            self.wake()

    def _forget(self, live: Live) -> None:
        if self.live.get(live.run.id) is live:
            del self.live[live.run.id]

    async def _see_through(self, live: Live) -> None:
        if (given := await off_loop(self._runs.given, live.run.id)) is None:  # another server has ended it
            stored = await off_loop(self._runs.get, live.run.id)
            live.run = stored or live.run._replace(status="error")
            return
        try:
            job = live.run.job or await self._submit(live, given)
            fold = await self._take_turns(live, job) if job else None
        except Exception as error:
            if isinstance(error, FleetError) or outcomes.is_passing(error):
                raise
            await self._end(live, "error", shapes.error_of(error), None)
        else:
            if not (job and job.is_open(fold)):
                await self._end(live, *_outcome(fold), fold)

    async def _take_turns(self, live: Live, job: Job) -> Fold:
        """The thread as the submission, or a drain, left it."""
        while (fold := await self._read(live.run)) and job.is_open(fold) and not self.stopping:
            await self._take_turn(live, job, fold)
        if not (fold and (ticket := job.ticket(fold))):
            raise RetomaError(f"Thread {job.thread_id!r} was deleted before the run had ended.")
        if 0 < ticket.ended < fold.seq and (past := await off_loop(outcomes.as_it_ended, self._backend, job)):
            return past
        return fold

    async def _submit(self, live: Live, given: Json) -> Job | None:
        if live.run.cancelled:
            job = Job.of(await self._read(live.run), live.run.id)  # a crash may have kept it from the row
        else:
            order = orders.order(live.run, given, self.workers)
            job = (await arun(submitting.submit(self._backend, order))).job
        if job:
            begun = await off_loop(self._runs.begin, live.run, job)
            live.run = begun._replace(cancelled=live.run.cancelled)
            live.ring()
        return job

    async def _take_turn(self, live: Live, job: Job, fold: Fold) -> None:
        run, backend = live.run, self._backend
        dispatcher = self.workers.dispatcher if self.workers and self._is_remote(run) else None
        if run.cancelled and dispatcher:
            with suppress(TimeoutError):
                await arun(dispatch.cancel(backend, dispatcher, job, _TICK))
        elif run.cancelled:
            await arun(submitting.close(backend, job, "cancelled"))
        elif run.strikes >= _MAX_STRIKES:
            error = given_up(fold, "kept killing the server, the last times with no other run beside it")
            await arun(submitting.close(backend, job, "failed", describe(error)))
        elif dispatcher:
            await _attempt(live, self._on_fleet(dispatcher, job, fold))
        else:
            await _attempt(live, self._here(live, job, fold))

    async def _on_fleet(self, dispatcher: dispatch.Dispatcher, job: Job, fold: Fold) -> None:
        assert fold.inbox.latest is not None
        await dispatcher.start(job, fold.inbox.latest)
        await arun(outcomes.wait_for_end(self._backend, job, None))

    def _here(self, live: Live, job: Job, fold: Fold) -> Coroutine[Any, Any, bool]:
        """The turn is made at once, so that no drain can miss it."""
        run, served = live.run, self._context.graphs[live.run.graph]
        if (private := self.secrets.get(run.id)) is None:
            warn_of_lost(run, run.settings["withheld"])
        config, context = orders.local_config(run, served, private), private and private["context"]
        live.turn = turn = Turn(self._backend, served.graph, job)
        return arun(turn.play(fold, is_async=True, stream=Feed(live), config=config, context=context))

    async def _end(self, live: Live, status: str, error: Json | None, fold: Fold | None) -> None:
        run = live.run._replace(status=status, error=error, updated=now())
        await off_loop(lambda: self._runs.end(run, notice(run, fold) if self._courier else None))
        live.run = run
        if error and status == "error":
            logger.warning("Run %s on thread %r failed. %s: %s", run.id, run.thread, *error.values())
        if self._courier:
            self._courier.wake()

    def _is_remote(self, run: Run) -> bool:
        """One that was accepted without --temporal may need what only this process can give."""
        return self.workers is not None and not local_only(run)

    async def _read(self, run: Run) -> Fold | None:
        return await off_loop(submitting.read, self._backend, run.thread)


def warn_of_lost(run: Run, secrets: list[str]) -> None:
    if secrets:
        lost = listed(secrets)
        logger.warning("Run %s goes on without %s, which looked secret and was not stored.", run.id, lost)


async def _attempt(live: Live, turn: Coroutine[Any, Any, object]) -> None:
    """As a task of its own, which is what a cancellation stops."""
    live.attempt = attempt = asyncio.create_task(turn)
    await asyncio.wait([attempt])
    if not attempt.cancelled():
        attempt.result()


def _outcome(fold: Fold | None) -> tuple[str, Json | None]:
    """With no fold, it was cancelled before its turn."""
    if fold is None or outcomes.was_cancelled(fold):
        return "interrupted", _CANCELLED
    return ("error", shapes.brief(fold.end.error)) if fold.end and fold.end.error else ("success", None)
