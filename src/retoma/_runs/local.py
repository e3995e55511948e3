"""The local dispatcher: each run in its turn on its thread, whatever becomes of clients and servers.

Each row of the queue names the server that sees it through. A server holds the lease of a thread that has no
records, so that others can tell whether it lives, and they take over the rows of one that does not. Even if
two servers both take a run for theirs, the thread's lease and the run's key in the journal keep it one run.
A run whose thread is newer than this server's graph is given back, for the others to take over likewise.

A run that finds its thread free and its server with room begins as it is accepted. The others wait for a
loop. It reads a thread's rows when this server has changed them, and once a second an outline of its runs,
for what other servers did. It also takes runs off the shelf as they fall due, as many as there is room for.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple
from uuid import uuid4
from weakref import WeakValueDictionary

from retoma._common.secrets import redact
from retoma._db.sqlite import MEMORY
from retoma._engine.versions import refuse_if_newer
from retoma._io.drivers import arun
from retoma._journal.log import Log
from retoma._runs import crashes, outcomes, submitting, tables, waiting
from retoma._runs.admission import Accepted, Admission, WriteNotice, deleted
from retoma._runs.alarms import Alarms
from retoma._runs.assistants import Assistants
from retoma._runs.backlog import Backlog
from retoma._runs.carrier import Carrier, Site, Workers, warn_of_lost
from retoma._runs.crashes import ON_A_SERVER, SUSPECT_AFTER
from retoma._runs.expiry import Sweeper
from retoma._runs.graphs import Served
from retoma._runs.live import Live, off_loop, within
from retoma._runs.notices import Notices
from retoma._runs.outcomes import EndedRun, Gone
from retoma._runs.queue import Entry, Queue, displacement
from retoma._runs.queued_run import Cancel, QueuedRun, RunStatus
from retoma._runs.request import Secrets, WorkRequest
from retoma._runs.shares import Shares
from retoma._runs.shelf import Shelf
from retoma._runs.streaming.table import ChunkTable
from retoma._runs.submitting import Closed, Job
from retoma._runs.thread_table import ThreadTable
from retoma._runs.waker import Waker, served_as, started_from
from retoma._threads.status import Status
from retoma._threads.views import status_of
from retoma.checkpoint._inside import backend_of
from retoma.checkpoint._sql import SqlBackend
from retoma.checkpoint.base import BaseCheckpointSaver
from retoma.checkpoint.sqlite._backend import SqliteBackend
from retoma.errors import ResumeError, RetomaError, StorageError, ThreadBusyError
from retoma.graph._factories import is_made_per_run
from retoma.graph._inside import plan_of

logger = logging.getLogger("retoma.server")

_SERVER_PREFIX = "retoma:server:"
_TICK = 1.0  # seconds between looks at what other servers have done
_GLANCE = 0.25  # seconds between looks at what has fallen due
_MOST_THREADS_NAMED = 1000  # in one query
_FIRST_PROBATION = 2.0  # seconds; it doubles with each further death


class _Suspect(NamedTuple):
    run: QueuedRun
    deaths: int
    seconds: float  # of probation
    progress: tuple[int, ...] | None


class LocalDispatcher:
    """With no graphs it only reads, and creates no tables."""

    def __init__(
        self,
        saver: BaseCheckpointSaver,
        graphs: Mapping[str, Served],
        *,
        concurrency: int,
        user_concurrency: int | None = None,
        workers: Workers | None,
        stream_ttl: float,
        notice: WriteNotice,
        notifies: bool,
    ) -> None:
        backend = backend_of(saver)
        if not isinstance(backend, SqlBackend) or (
            isinstance(backend, SqliteBackend) and backend.path == MEMORY
        ):
            raise StorageError(
                "The server keeps what it accepts on disk. Give --db a file or a Postgres URL."
            )
        self._backend, self._graphs, self._concurrency = backend, graphs, concurrency
        self._id = f"{_SERVER_PREFIX}{uuid4()}"
        self._lease = Log(backend, self._id)
        self._database = backend.busy_tables(tables.SCHEMA, read_only=not graphs)
        self.threads = ThreadTable(self._database, backend)
        self.queue = Queue(self._database)
        self.notices = Notices(self._database)
        self.chunks = ChunkTable(backend.database, read_only=not graphs)
        self._stream_ttl = stream_ttl
        self.assistants = Assistants(backend.database, list(graphs))
        self.sweeper = Sweeper(self._database, self.threads, saver)
        self._shelf = Shelf(self._database, backend.now, self._id, list(graphs))
        self.admission = Admission(
            backend, self.threads, self.queue, self._id, notice, notifies=notifies, on_fleet=bool(workers)
        )
        self._site = Site(
            backend, self.queue, self._shelf, self.admission, graphs, workers, self.chunks, asyncio.Lock()
        )
        self._shares = Shares(self._database, user_concurrency)
        self.on_end: Callable[[QueuedRun, bool], None] = lambda run, on_fleet: None
        self.stopping = False
        self.run_ended = asyncio.Event()

        # This server's runs by id, in the order in which they pass through these:
        self._admitting: dict[str, bool] = {}  # whether room is kept for it
        self._waiting: set[str] = set()
        self._suspects: list[_Suspect] = []
        self._carriers: dict[str, tuple[Carrier, asyncio.Task[None]]] = {}
        self._secrets: dict[str, Secrets] = {}  # of those that wait, in hand or on the shelf
        self._backlog = Backlog()
        self._changed: set[str] = set()  # the threads whose rows are to be read again
        self._is_behind = False  # more runs may be due than there was room for
        self._bells: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()  # by thread
        self._wake = asyncio.Event()
        self._loops: list[asyncio.Task[None]] = []
        self._alarms = Alarms(backend, read_only=not graphs)

    async def start(self) -> None:
        await self._drop_dead_leases()
        await arun(self._lease.open())
        self._suspects = await off_loop(self._take_over)
        self._loops = [
            asyncio.create_task(self._keep_dispatching()),
            asyncio.create_task(self._keep_waking()),
            asyncio.create_task(self.chunks.keep_expiring(self._stream_ttl)),
            asyncio.create_task(self.sweeper.keep_sweeping()),
        ]
        for request in await off_loop(self._crashed_threads):
            with suppress(ThreadBusyError, ResumeError):  # someone else was quicker
                await self.accept(request)
                logger.warning("Continuing thread %r, whose process had died.", request.thread_id)

    async def drain(self) -> None:
        """Let the tasks in flight finish. Their runs stay in the queue, for the next server."""
        self.stopping = True
        for loop in self._loops:
            loop.cancel()
        for carrier, _ in self._carriers.values():
            carrier.drain()
        await asyncio.wait([*self._loops, *(task for _, task in self._carriers.values())])
        await arun(self._lease.close(keep=False))

    def close(self) -> None:
        self._alarms.close()
        self.chunks.close()
        self.assistants.close()
        self._database.close()

    # What a server asks

    async def accept(self, request: WorkRequest) -> QueuedRun:
        """Once this returns, the run is in the database."""
        if request.secrets and not self._site.workers:
            await off_loop(self._check_can_run, request)
        has_room = self._room() > len(self._waiting) and not (
            self._suspects or self._is_behind or self.stopping
        )
        return await self._admit(request, str(uuid4()), has_room)

    def _check_can_run(self, request: WorkRequest) -> None:
        """A run that is left to a newer server would get there without its secrets."""
        assert request.graph
        graph = self._graphs[request.graph].graph
        if not is_made_per_run(graph) and (fold := submitting.read(self._backend, request.thread_id)):
            refuse_if_newer(plan_of(graph), fold, fold.root)

    async def _admit(self, request: WorkRequest, run_id: str, has_room: bool) -> QueuedRun:
        has_room = has_room and not self._shares.apply_to(request)
        self._admitting[run_id] = has_room
        try:
            accepted = await arun(self.admission.admit(request._replace(key=run_id), has_room))
        finally:
            del self._admitting[run_id]
            self._wake_if_any_wait()
        run = accepted.run
        if request.secrets:  # otherwise its turn says so
            warn_of_lost(run_id, [place for place in run.request.withheld if place not in request.withheld])
            self._secrets[run_id] = request.secrets
        if run.status == RunStatus.RUNNING and not (self._suspects or self.stopping):
            self._launch(run, accepted=accepted)
        elif not request.after_seconds:
            self._waiting.add(run_id)
            self._look_again_at(run.thread)
        elif displacement(request.when_busy):
            self._look_again_at(run.thread)
        return run

    async def cancel(self, runs: Sequence[QueuedRun], how: Cancel = Cancel.INTERRUPT) -> None:
        """Whichever server has them stops them."""
        await off_loop(self.queue.cancel, [run.id for run in runs], self._id, how)
        self._look_again_at(*(run.thread for run in runs))

    async def cancel_submitted(self, thread_id: str) -> bool:
        """Cancel a run that has no row, because it came from a fleet's client. False if there is none."""
        if (job := Job.of(await off_loop(submitting.read, self._backend, thread_id))) is None:
            return False
        if workers := self._site.workers:
            await arun(workers.dispatcher.cancel(job, None))
        else:
            await arun(submitting.close(self._backend, job, Closed.CANCELLED))
        return True

    async def end_wait(self, thread_id: str) -> bool:
        """Cancel a pause that a time or an event would end. False if the thread is in none."""
        return await arun(waiting.end_wait(self._backend, thread_id))

    async def watch(
        self, run: QueuedRun, *, each_step: bool = True
    ) -> AsyncIterator[tuple[QueuedRun, Live | None]]:
        """The run, whenever it may have moved on. The last time, it has ended."""
        live, nap = None, 0.005
        while True:
            if live is None or live.run.active:  # one that has ended is kept, for its outcome
                live = self._live(run.id)
            is_current = live is not None and (run.id in self._carriers or not live.run.active)
            if live and is_current:
                bell, run = live.next_bell() if each_step else live.is_let_go, live.run
            else:
                stored = await off_loop(self.queue.get, run.id)
                bell, run = asyncio.Event(), stored or deleted(run)
            yield run, live
            if not run.active:
                return
            nap = min(nap * 1.5, 0.25)
            rings = is_current and not self._site.workers  # otherwise only the database tells
            await within(_TICK if rings else nap, bell.wait())

    def _live(self, run_id: str) -> Live | None:
        return self._carriers[run_id][0].live if run_id in self._carriers else None

    def bell_of(self, thread_id: str) -> asyncio.Event:
        """Set when this server next begins a run on the thread."""
        return self._bells.setdefault(thread_id, asyncio.Event())

    async def wait(self, run: QueuedRun) -> tuple[QueuedRun, Live | None]:
        async for latest in self.watch(run, each_step=False):
            last = latest
        return last

    async def outcome(self, run: QueuedRun) -> tuple[QueuedRun, EndedRun | None]:
        """Once it has ended. There is no outcome if it has an error, or if its records are gone."""
        run, live = await self.wait(run)
        if run.error:
            return run, None
        return run, live.ended if live and live.ended else await off_loop(self.read_outcome, run)

    def read_outcome(self, run: QueuedRun) -> EndedRun | None:
        with suppress(Gone):
            return run.job and outcomes.if_ended(
                self._backend, run.job, submitting.read(self._backend, run.thread)
            )
        return None

    def job_of(self, run: QueuedRun) -> Job | None:
        """Its submission, if the journal has it by now. This blocks."""
        if run.job or run.status != RunStatus.RUNNING:
            return run.job
        return Job.of(submitting.read(self._backend, run.thread), run.id)

    # Waking paused threads

    async def _keep_waking(self) -> None:
        ways = {
            owner: partial(self._wake_thread, served.name)
            for served in self._graphs.values()
            for owner in (served_as(served.name), *map(started_from, served.targets))
        }
        await Waker(self._backend, self._alarms, ways).keep_waking()

    async def _wake_thread(self, graph: str, request: WorkRequest) -> None:
        """Its key is the run's id, so two servers that wake a thread at once add one row."""
        assert request.key is not None
        while self._room() <= 0 and len(self._waiting) >= self._concurrency:  # the rest keep their alarms
            await asyncio.sleep(_GLANCE)
        await self._admit(request._replace(graph=graph), request.key, has_room=False)

    # Which runs to begin

    def _room(self) -> int:
        return self._concurrency - len(self._carriers) - sum(self._admitting.values())

    def _look_again_at(self, *thread_ids: str) -> None:
        self._changed.update(thread_ids)
        self._wake.set()

    def _wake_if_any_wait(self) -> None:
        if self._waiting or self._is_behind:
            self._wake.set()

    async def _keep_dispatching(self) -> None:
        clock = asyncio.get_running_loop().time
        take_over_at, glance_at = clock() + _TICK, clock()
        while True:
            is_tick = clock() >= take_over_at
            has_news = self._wake.is_set() or is_tick
            self._wake.clear()
            try:
                if is_tick and not self._suspects:
                    self._suspects = await off_loop(self._take_over)
                    await self._drop_a_spent_secret()
                    take_over_at = clock() + _TICK
                while self._suspects:
                    await self._put_on_probation(self._suspects[0])
                    del self._suspects[0]
                if clock() >= glance_at or self._is_behind:
                    has_news |= await self._take_due()
                    glance_at = clock() + _GLANCE
                if is_tick:
                    await self._look_for_changes_by_others()
                if has_news:
                    await self._dispatch()
            except Exception as error:  # nothing would run again if this loop ended
                is_bug = not isinstance(error, RetomaError)
                logger.error("Cannot look for runs: %s", redact(str(error)), exc_info=is_bug)
                await asyncio.sleep(_TICK)
            await within(_GLANCE, self._wake.wait())

    async def _take_due(self) -> bool:
        """Whether any were due. What this server has no room for stays on the shelf, for another."""
        self._is_behind = await off_loop(self._shelf.has_due)
        if self._is_behind and self._room() > 0:
            taken = await off_loop(self._shelf.take_due, self._room())
            self._changed |= taken
        return self._is_behind

    async def _drop_a_spent_secret(self) -> None:
        """Another server may have ended its run. They take turns, so that this costs one query a tick."""
        if (run_id := next(iter(self._secrets), None)) is not None:
            run = await off_loop(self.queue.get, run_id)
            if (secrets := self._secrets.pop(run_id, None)) and run and run.active:
                self._secrets[run_id] = secrets

    async def _look_for_changes_by_others(self) -> None:
        gone = {*self._waiting}
        for run_id, thread_id, is_cancelled in await off_loop(self.queue.outline, self._id):
            gone.discard(run_id)
            if run_id not in self._carriers and run_id not in self._admitting:
                self._waiting.add(run_id)
            # The backlog's runs are read again before they begin, so until then only a cancellation is news.
            if is_cancelled or not (run_id in self._backlog or run_id in self._carriers):
                self._changed.add(thread_id)
        self._waiting -= gone  # on the shelf, or another server has them

    async def _dispatch(self) -> None:
        for entry in await self._read_changed():
            if entry.id in self._carriers:
                if entry.cancelled:
                    self._carriers[entry.id][0].live.cancel()
            elif entry.id not in self._admitting:
                self._waiting.add(entry.id)
                if entry.cancelled:
                    await self._see_to_its_end(entry)
                elif entry.is_first:
                    self._backlog.add(entry)
        await self._fill_the_room()

    async def _read_changed(self) -> list[Entry]:
        changed, self._changed = [*self._changed], set()
        if len(changed) > _MOST_THREADS_NAMED:
            return await off_loop(self.queue.entries, self._id)
        return await off_loop(self.queue.entries_to_act_on, self._id, changed) if changed else []

    async def _see_to_its_end(self, entry: Entry) -> None:
        """A cancelled run needs neither room nor its turn."""
        self._waiting.discard(entry.id)
        if (run := await off_loop(self.queue.get, entry.id)) and run.active:
            self._launch(run, deaths=entry.deaths)

    async def _fill_the_room(self) -> None:
        """Only the room that there is now. Runs may end as fast as they begin, and news must not wait."""
        places = self._room()
        without_share: set[str | None] = set()
        while min(places, self._room()) > 0 and (entry := self._backlog.take_oldest(but_of=without_share)):
            run = await off_loop(self._if_still_first, entry)
            if run is None or run.id in self._carriers:
                self._waiting.discard(entry.id)
            elif self._room() <= 0:  # a new run has taken it meanwhile
                self._backlog.add(entry)
            elif run.cancelled or await self._takes_its_share(run, without_share):
                self._launch(run, deaths=entry.deaths)
                places -= 1
            else:
                without_share.add(run.request.identity)
                self._backlog.add(entry, held_back_by=run.request.identity)

    def _if_still_first(self, entry: Entry) -> QueuedRun | None:
        entries = self.queue.entries_to_act_on(self._id, [entry.thread])
        is_first = any(now.id == entry.id and now.is_first for now in entries)
        return self.queue.get(entry.id) if is_first else None

    async def _takes_its_share(self, run: QueuedRun, without_share: set[str | None]) -> bool:
        if not self._shares.apply_to(run.request):
            return True
        if run.request.identity in without_share and run.status == RunStatus.PENDING:
            return False  # if a place has come free since, it is for the older run that found none
        self._admitting[run.id] = True
        try:
            return await off_loop(self._shares.take, run)
        finally:
            del self._admitting[run.id]

    def _launch(self, run: QueuedRun, *, accepted: Accepted | None = None, deaths: int = 0) -> Live:
        if run.id not in self._carriers:
            self._waiting.discard(run.id)
            carrier = Carrier(self._site, run, self._secrets.pop(run.id, None), deaths)
            task = asyncio.create_task(carrier.carry(accepted))
            task.add_done_callback(lambda _: self._let_go(carrier))
            self._carriers[run.id] = carrier, task
            if bell := self._bells.pop(run.thread, None):
                bell.set()
        return self._carriers[run.id][0].live

    def _let_go(self, carrier: Carrier) -> None:
        live, run_id = carrier.live, carrier.live.run.id
        del self._carriers[run_id]
        self._backend.drop_reservation(live.run.thread)  # if it was cancelled before its first turn
        if not live.run.active:
            self.on_end(live.run, bool(self._site.workers) and not live.run.request.local_only)
        live.turn = live.attempt = None
        live.ring()
        live.is_let_go.set()
        if carrier.is_shelved and carrier.secrets:
            self._secrets[run_id] = carrier.secrets
        self.run_ended.set()
        if self._waiting:  # one of them may be next on its thread
            self._changed.add(live.run.thread)
        self._wake_if_any_wait()

    # What dead processes have left

    async def _drop_dead_leases(self) -> None:
        for server in await off_loop(self.queue.leases, _SERVER_PREFIX):
            log = Log(self._backend, server)
            with suppress(RetomaError):  # it lives
                await arun(log.open())
            with suppress(RetomaError):
                await arun(log.close(keep=False))

    def _take_over(self) -> list[_Suspect]:
        """Make the dead servers' runs this one's. Returns the suspects among them, the likeliest first."""
        taken: set[str] = set()
        for server in self.queue.servers() - {self._id}:
            lease = self._backend.thread(server)
            if not (lease and self._backend.is_owned(lease)):
                taken |= self.queue.take_over(server, self._id, list(self._graphs))
        entries = self.queue.entries(self._id) if taken else []
        started = [entry for entry in entries if entry.id in taken and entry.is_running]
        suspects = [suspect for entry in started if (suspect := self._as_suspect(entry))]
        return sorted(suspects, key=lambda suspect: -suspect.deaths)

    def _as_suspect(self, entry: Entry) -> _Suspect | None:
        with suppress(RetomaError):  # the run itself will meet it, and report it
            if (run := self.queue.get(entry.id)) and (run.request.local_only or not self._site.workers):
                run, fold = self.admission.catch_up(run)
                # Code that ends the process while the input is taken leaves no record to count.
                has_begun = run.job and fold and fold.inbox.taken
                recorded = crashes.recorded_deaths(fold) if fold and has_begun else SUSPECT_AFTER
                deaths = ON_A_SERVER.deaths(recorded, entry.deaths)
                if run.active and deaths >= SUSPECT_AFTER:
                    seconds = _FIRST_PROBATION * 2 ** min(max(recorded - SUSPECT_AFTER, 0), 12)
                    return _Suspect(run, deaths, seconds, crashes.progress(fold) if fold else None)
        return None

    async def _put_on_probation(self, suspect: _Suspect) -> None:
        """Start nothing beside it for a while, so that if the server dies, the blame is this run's alone."""
        run = suspect.run
        if suspect.deaths >= ON_A_SERVER.limit:
            self._launch(run, deaths=suspect.deaths)
            return
        await off_loop(self.queue.note_deaths, run.id, suspect.deaths + 1)
        try:
            await within(suspect.seconds, self._finishes_a_task(self._launch(run), suspect))
        finally:
            await off_loop(self.queue.note_deaths, run.id, 0)

    async def _finishes_a_task(self, live: Live, suspect: _Suspect) -> None:
        while live.run.id in self._carriers:
            await within(0.1, live.next_bell().wait())
            fold = await off_loop(submitting.read, self._backend, live.run.thread)
            if fold and crashes.progress(fold) != suspect.progress:
                return

    def _crashed_threads(self) -> list[WorkRequest]:
        """Those that `retoma run` began on a served graph. Nothing says which graph any other belongs to."""
        names = {target: served.name for served in self._graphs.values() for target in served.targets}
        found = []
        for thread in self._backend.all_threads(Status.RUNNING):
            if status_of(self._backend, thread) == Status.CRASHED and not self.queue.first_on(thread.id):
                with suppress(RetomaError):  # a damaged thread says so to whoever opens it
                    fold = submitting.read(self._backend, thread.id)
                    if fold and not fold.inbox.open and (name := names.get(fold.run.target or "")):
                        found.append(WorkRequest(thread.id, None, name))
        return found
