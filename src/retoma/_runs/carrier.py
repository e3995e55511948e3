"""Seeing one of a server's runs through: turn after turn, here or on a fleet, until it ends or sleeps."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Coroutine, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from retoma._common.reporting import listed
from retoma._common.secrets import redact
from retoma._db import Execute, Rider
from retoma._io.drivers import arun
from retoma._journal.backend import Backend
from retoma._journal.fold import Fold
from retoma._runs import crashes, outcomes, submitting, tables, waiting
from retoma._runs.admission import Accepted, Admission
from retoma._runs.graphs import Served
from retoma._runs.live import Live, off_loop
from retoma._runs.outcomes import DispatchError, EndedRun
from retoma._runs.queue import Queue
from retoma._runs.queued_run import QueuedRun, RunStatus
from retoma._runs.remote import RemoteDispatcher
from retoma._runs.request import Secrets, WorkRequest
from retoma._runs.settings import settings_of
from retoma._runs.shelf import Shelf
from retoma._runs.streaming.feed import Feed
from retoma._runs.streaming.table import ChunkTable
from retoma._runs.submitting import Closed, Job
from retoma._runs.thread_table import now
from retoma._runs.turn import Turn
from retoma.errors import EncryptionKeyError, NewerThreadError, RetomaError
from retoma.retry._describe import describe

logger = logging.getLogger("retoma.server")

_PAUSE = 0.5  # seconds between tries, while a thread is busy or something is down
_CANCEL_PATIENCE = 1.0  # seconds for a worker to stop, before looking whether this server should


class Workers(NamedTuple):
    """The fleet that a server hands its runs to."""

    dispatcher: RemoteDispatcher
    task_queue: str | None
    names: Mapping[str, str]  # from a served graph's name to the one that workers know


class Site(NamedTuple):
    """What all the runs of a server share."""

    backend: Backend
    queue: Queue
    shelf: Shelf
    admission: Admission
    graphs: Mapping[str, Served]
    workers: Workers | None
    chunks: ChunkTable
    turnstile: asyncio.Lock  # which runs that stream pass as they begin


class _Success(Rider):
    """Ends a run's row in the commit that ends the run in the journal, if all went well."""

    schema = tables.SCHEMA

    def __init__(self, queue: Queue, run: QueuedRun, turn: Turn) -> None:
        self._queue, self.run, self._turn = queue, run, turn

    def write(self, execute: Execute) -> None:
        if (ended := self._turn.ended()) and not (ended.error or ended.cancelled):
            self.run = self.run._replace(status=RunStatus.SUCCESS, job=self._turn.job, updated=now())
            self._queue.end_quietly(execute, self.run)


class Carrier:
    def __init__(self, site: Site, run: QueuedRun, secrets: Secrets | None, deaths: int) -> None:
        self._site, self.secrets, self._deaths = site, secrets, deaths
        self.live = Live(run)
        self.is_shelved = False
        """Whether the run has gone to sleep on the shelf, where it needs no carrier."""
        self._stopping = False

    def drain(self) -> None:
        """Let the tasks in flight finish, and leave the run open."""
        self._stopping = True
        self.live.drain()

    async def carry(self, accepted: Accepted | None) -> None:
        """A run that was `accepted` just now is not in the journal, so its first turn has nothing to read."""
        live, said = self.live, None
        while live.run.active and not (self._stopping or self.is_shelved):
            first, accepted = accepted, None
            try:
                await self._advance(first)
            except RetomaError as error:  # a busy thread, or an outage of the database or of Temporal
                if (why := redact(str(error))) != said:
                    logger.warning("Run %s waits: %s", live.run.id, why)
                said = why
                await asyncio.sleep(_PAUSE)

    async def _advance(self, accepted: Accepted | None) -> None:
        live = self.live
        try:
            live.run, input, fold = accepted or await off_loop(self._look)
            if live.run.active and not self._stopping:
                await self._take_turn(input, fold or Fold(live.run.thread, ""))
        except NewerThreadError as refusal:
            await off_loop(self._leave)
            self._stopping = True
            logger.warning("Run %s is left to a newer server. %s", live.run.id, refusal)
        except Exception as error:
            # A run that has begun is kept for a server that has its key. A new one's client is told.
            is_refused = accepted and isinstance(error, EncryptionKeyError)
            if not is_refused and (isinstance(error, DispatchError) or outcomes.is_passing(error)):
                raise
            live.run = await off_loop(self._site.admission.fail, live.run, error)

    def _leave(self) -> None:
        admission = self._site.admission
        run, _ = admission.catch_up(self.live.run)  # it may have begun, if only a subgraph is newer
        self._site.queue.leave(run, admission.server)

    def _look(self) -> Accepted:
        """The run as it stands. Its input is read only if the journal does not have it."""
        queue = self._site.queue
        run, fold = self._site.admission.catch_up(self.live.run)
        if not run.active or run.job or run.cancelled:
            return Accepted(run, None, fold)
        if run.status == RunStatus.PENDING:
            run = queue.start(run)
        return Accepted(run, queue.input_of(run.id), fold)

    async def _take_turn(self, input: Any, fold: Fold) -> None:
        run, backend = self.live.run, self._site.backend
        # One that was accepted without --temporal may need what only this process can give.
        workers = None if run.request.local_only else self._site.workers
        served = self._site.graphs.get(run.graph)
        work = run.job or _for_journal(run, input, workers, served)
        if self.live.cancelled or run.cancelled:
            await self._cancel(workers)
        elif isinstance(work, WorkRequest) and work.continues and (other := Job.of(fold)):
            await self._follow(other)  # what there is to continue is a submission that a worker has left open
        elif isinstance(work, Job) and (until := await off_loop(waiting.sleeps_until, backend, fold)):
            self.is_shelved = await off_loop(
                self._site.shelf.put_to_sleep, run.id, work, fold.seq, until, has_secrets=bool(self.secrets)
            )
        elif refusal := crashes.ON_A_SERVER.refusal(fold, self._deaths):
            await arun(submitting.close(backend, work, Closed.FAILED, describe(refusal)))
        elif workers:
            if not run.job:
                warn_of_lost(run.id, run.request.withheld)
            await self._attempt(self._on_fleet(workers.dispatcher, work, fold))
        else:
            await self._here(work, fold)

    async def _cancel(self, workers: Workers | None) -> None:
        run = self.live.run
        if run.job is None:
            if run.request.wakes:  # otherwise the thread would go on saying that it will be woken
                await arun(waiting.end_wait(self._site.backend, run.thread))
            self.live.run = await off_loop(self._site.admission.end, run, None)
        elif workers:
            with suppress(TimeoutError):
                await arun(workers.dispatcher.cancel(run.job, _CANCEL_PATIENCE))
        else:
            await arun(submitting.close(self._site.backend, run.job, Closed.CANCELLED))

    async def _on_fleet(self, fleet: RemoteDispatcher, work: Job | WorkRequest, fold: Fold) -> None:
        if isinstance(work, Job):  # the server that submitted it may have died before it told Temporal
            await arun(fleet.start(work, submitting.route_of(fold)))
        else:
            work = (await arun(fleet.submit(work))).job
            await self._follow(work)
        await arun(fleet.wait_while_awake(work))

    async def _follow(self, job: Job) -> None:
        """Make a submission this run's. The row must say so, since it may be under another key."""
        self.live.run = await off_loop(self._site.queue.start, self.live.run._replace(job=job))
        self.live.ring()

    async def _here(self, work: Job | WorkRequest, fold: Fold) -> None:
        live, site = self.live, self._site
        run = live.run
        if self.secrets is None:
            warn_of_lost(run.id, run.request.withheld)
        served = site.graphs[run.graph]
        secrets = self.secrets and settings_of(run.request, served, self.secrets)
        # Nothing is awaited between the check for a drain and here, so no drain can miss the turn.
        live.turn = turn = Turn(site.backend, served.graph, work, secrets)
        modes, subgraphs = run.request.stored_modes, run.request.stream_subgraphs
        feed = Feed(modes, subgraphs, site.chunks.new_tape, live.ring, site.turnstile)
        live.tape = feed.tape
        success = _Success(site.queue, run, turn)
        # Notices and a stream's last chunks go with the row's end, and are made only after the run's.
        rider = None if feed.tape or site.admission.owes_notices(run) else success
        await self._attempt(arun(turn.play(fold, is_async=True, stream=feed, rider=rider)))
        if ended := turn.ended():
            live.ended = ended
            if success.rows:
                live.run = success.run
            else:
                live.run = await off_loop(self._end, run._replace(job=turn.job), ended)
        elif feed.tape:
            await off_loop(site.chunks.store, feed.tape)

    def _end(self, run: QueuedRun, ended: EndedRun) -> QueuedRun:
        with self._site.chunks.rest_of(self.live.tape) as last_chunks:
            return self._site.admission.end(run, ended, last_chunks)

    async def _attempt(self, work: Coroutine[Any, Any, object]) -> None:
        """As a task of its own, which is what a cancellation stops."""
        self.live.attempt = attempt = asyncio.create_task(work)
        await asyncio.wait([attempt])
        if not attempt.cancelled():
            attempt.result()


def _for_journal(run: QueuedRun, input: Any, workers: Workers | None, served: Served | None) -> WorkRequest:
    """Its turn has come, so new input no longer asks whether it may drop the thread's pending work."""
    request = run.request
    settings = settings_of(request, served) if served else Secrets()  # any server may cancel a run
    return request._replace(
        input=input,
        graph=workers.names.get(run.graph, run.graph) if workers else run.graph,
        task_queue=workers.task_queue if workers else None,
        config=settings.config,
        context=settings.context,
        restart=True,
        in_time=True,
    )


def warn_of_lost(run_id: str, places: Sequence[str]) -> None:
    if places:
        lost = listed(places)
        logger.warning("Run %s goes on without %s, which looked secret and was not stored.", run_id, lost)
