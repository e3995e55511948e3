"""What the routes ask of the server: to find graphs, threads and runs, and to accept and follow a run."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Annotated

from fastapi import Depends, Request

from retoma._db import Database
from retoma._io.drivers import arun
from retoma._journal.fold import Fold
from retoma._journal.log import Log
from retoma._journal.reader import Reader
from retoma._reporting import listed
from retoma._threads.views import status_of
from retoma.checkpoint._sql import SqlBackend
from retoma.errors import RetomaError
from retoma.server import _admission as admission
from retoma.server import _inheriting as inheriting
from retoma.server._admission import Admission, Settling
from retoma.server._bodies import RunBody
from retoma.server._context import Context, Served
from retoma.server._errors import Refusal
from retoma.server._live import Live, off_loop, within
from retoma.server._orders import Workers
from retoma.server._run_table import Run, RunTable
from retoma.server._runner import SERVER_PREFIX, Runner, warn_of_lost
from retoma.server._thread_table import Head, ThreadTable, now
from retoma.server._webhook import Courier, Webhook

logger = logging.getLogger("retoma.server")

_SETTLING_TRIES = 500


class Service:
    def __init__(
        self,
        context: Context,
        sql: Database,
        *,
        concurrency: int,
        workers: Workers | None,
        webhook: Webhook | None,
    ) -> None:
        assert isinstance(context.backend, SqlBackend)
        self._sql, self.threads, self.runs = sql, ThreadTable(sql, context.backend), RunTable(sql)
        self.context = context = replace(context, graph_name_of=self.threads.graph_name)
        self.runner = Runner(
            context, self.runs, concurrency, workers, Courier(webhook, self.runs) if webhook else None
        )
        self.started = now()
        self._admission = Admission(context, self.threads, self.runs)

    async def start(self) -> None:
        if not self.context.read_only:
            await self._drop_dead_leases()
            await self.runner.start()
            await self._adopt_crashed_threads()

    async def drain(self) -> None:
        if not self.context.read_only:
            await self.runner.drain()

    async def _drop_dead_leases(self) -> None:
        sql = "SELECT id FROM retoma_threads WHERE status = 'new' AND id LIKE ?"
        for (server,) in await off_loop(self._sql.query, sql, [f"{SERVER_PREFIX}%"]):
            log = Log(self.context.backend, server)
            with suppress(RetomaError):  # it lives
                await arun(log.open())
            with suppress(RetomaError):
                await arun(log.close(keep=False))

    async def _adopt_crashed_threads(self) -> None:
        for thread_id, served in await off_loop(self._crashed_threads):
            with suppress(Refusal):  # someone else was quicker
                await self.accept(thread_id, RunBody(assistant_id=served.name))
                logger.warning("Continuing thread %r, whose process had died.", thread_id)

    def _crashed_threads(self) -> list[tuple[str, Served]]:
        """Those that `retoma run` began on a served graph. Nothing says which graph any other belongs to."""
        backend, found = self.context.backend, []
        by_target = {served.target: served for served in self.context.graphs.values()}
        for thread in backend.all_threads("running"):
            if status_of(backend, thread) == "crashed" and not self.runs.active(thread.id):
                with suppress(RetomaError):  # a damaged thread says so to whoever opens it
                    fold = Reader(backend, thread).fold_until()
                    if not fold.inbox.open and (served := by_target.get(fold.run.target or "")):
                        found.append((thread.id, served))
        return found

    # Finding. These block.

    def graph(self, assistant: str) -> Served:
        graphs = self.context.graphs
        found = graphs.get(assistant) or next(
            (g for g in graphs.values() if g.assistant_id == assistant), None
        )
        if found is None:
            raise Refusal(
                "not_found", f"There is no assistant {assistant!r}. The graphs are: {listed(graphs)}."
            )
        return found

    def graph_of(self, thread_id: str, fold: Fold | None) -> Served | None:
        return self.context.graph_of(thread_id, fold.run.target if fold else None)

    def thread(self, thread_id: str) -> Head:
        if (head := self.threads.get(thread_id)) is None:
            raise admission.no_thread(thread_id)
        return head

    def run(self, thread_id: str, run_id: str) -> Run:
        if (run := self.runs.get(run_id)) is None or run.thread != thread_id:
            raise Refusal("not_found", f"Thread {thread_id!r} has no run {run_id!r}.")
        return run

    # Runs

    async def accept(self, thread_id: str, body: RunBody) -> Run:
        """Once this returns, the run is in the database."""
        served, backend = self.graph(body.assistant_id), self.context.backend
        body, lost = await off_loop(inheriting.completed, backend, self.runs, thread_id, served.name, body)
        run = admission.new_run(thread_id, served, body, self.runner.id, lost)
        if self.runner.workers:
            admission.check_for_fleet(run)
        if run.settings["withheld"]:
            self.runner.secrets[run.id] = admission.private_settings(body)
        try:
            await _once_settled(lambda: self._admission.admit(run, body))
        except Exception:
            self.runner.secrets.pop(run.id, None)
            raise
        warn_of_lost(run, lost)
        self.runner.wake()
        return run

    async def check_free(self, thread_id: str) -> None:
        await _once_settled(lambda: self._admission.check_free(self.thread(thread_id)))

    async def watch(self, run: Run) -> AsyncIterator[tuple[Run, Live | None]]:
        """The run, whenever it may have moved on. The last time, it has ended."""
        nap = 0.005
        while True:
            if live := self.runner.live.get(run.id):
                bell, run = live.bell, live.run
            else:
                stored = await off_loop(self.runs.get, run.id)
                bell, run = asyncio.Event(), stored or _deleted(run)
            yield run, live
            if not run.active:
                return
            rings = live and not self.runner.workers  # otherwise only the database tells
            await within(1.0 if rings else (nap := min(nap * 1.5, 0.25)), bell.wait())

    async def ended(self, run: Run) -> Run:
        async for run, _ in self.watch(run):  # noqa: B007, B020
            pass
        return run


def _deleted(run: Run) -> Run:
    return run._replace(status="error", error={"error": "RunGoneError", "message": "The thread was deleted."})


async def _once_settled(check: Callable[[], None]) -> None:
    for _ in range(_SETTLING_TRIES):
        with suppress(Settling):
            return await off_loop(check)
        await asyncio.sleep(0.02)
    raise Refusal("busy", "The thread's last run has ended, but no server of its graph has closed it yet.")


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _writing_service(request: Request) -> Service:
    if (service := await _service(request)).context.read_only:
        raise Refusal("read_only", "This server is read-only, because it was started with no graph to serve.")
    return service


Reading = Annotated[Service, Depends(_service)]
Writing = Annotated[Service, Depends(_writing_service)]
