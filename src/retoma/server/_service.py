"""What the routes ask of the server: to find graphs, threads and runs, and to accept a run."""

from __future__ import annotations

import asyncio
import copy
from dataclasses import replace
from typing import Annotated

from fastapi import Depends, Request

from retoma._common.reporting import listed
from retoma._runs.admission import NeedsServer, NoSuchThread
from retoma._runs.carrier import Workers
from retoma._runs.graphs import Served
from retoma._runs.live import off_loop
from retoma._runs.local import LocalDispatcher
from retoma._runs.queue import QueuedRun
from retoma._runs.thread_table import Head, now
from retoma.server._bodies import RunBody
from retoma.server._chunks import encoder
from retoma.server._context import Context
from retoma.server._errors import Refusal, not_supported
from retoma.server._requests import as_request
from retoma.server._users import OPERATOR, Access
from retoma.server._webhook import Courier, Webhook, notice


class Service:
    def __init__(
        self, context: Context, *, concurrency: int, workers: Workers | None, webhook: Webhook | None
    ) -> None:
        self.dispatcher = LocalDispatcher(
            context.saver,
            context.graphs,
            concurrency=concurrency,
            workers=workers,
            encoder=encoder,
            notice=notice,
            notifies=webhook is not None,
        )
        self.threads, self.runs = self.dispatcher.threads, self.dispatcher.queue
        self.context = replace(context, graph_name_of=self.threads.graph_name)
        self.started = now()
        self.access = OPERATOR
        self._webhook = webhook
        self._delivering: asyncio.Task[None] | None = None

    def seen_with(self, access: Access) -> Service:
        """The same service, which finds and accepts only what that caller may."""
        if access is self.access:
            return self
        view = copy.copy(self)
        view.access = access
        return view

    async def start(self) -> None:
        if not self.context.read_only:
            await self.dispatcher.start()
        if self._webhook:
            courier = Courier(self._webhook, self.runs, self.dispatcher.run_ended)
            self._delivering = asyncio.create_task(courier.keep_delivering())

    async def drain(self) -> None:
        if self._delivering:
            self._delivering.cancel()
        if not self.context.read_only:
            await self.dispatcher.drain()

    def close(self) -> None:
        self.dispatcher.close()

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

    def thread(self, thread_id: str) -> Head:
        if (head := self.threads.get(thread_id)) is None or not self.access.sees_thread(head):
            raise NoSuchThread(thread_id)
        return head

    def run(self, thread_id: str, run_id: str) -> QueuedRun:
        if (run := self.runs.get(run_id)) is None or run.thread != thread_id:
            raise Refusal("not_found", f"Thread {thread_id!r} has no run {run_id!r}.")
        return run

    # Runs

    async def accept(self, thread_id: str, body: RunBody) -> QueuedRun:
        """Once this returns, the run is in the database."""
        try:
            return await self.dispatcher.accept(as_request(thread_id, self.graph(body.assistant_id), body))
        except NeedsServer as error:
            raise not_supported(
                f"With --temporal, {error}",
                "Workers take secrets from their environment, and stream only values and updates.",
            ) from None

    async def check_free(self, thread_id: str) -> None:
        await off_loop(lambda: self.dispatcher.admission.check_free(self.thread(thread_id)))


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service.seen_with(request.scope["access"])


async def _writing_service(request: Request) -> Service:
    if (service := await _service(request)).context.read_only:
        raise Refusal("read_only", "This server is read-only, because it was started with no graph to serve.")
    return service


Reading = Annotated[Service, Depends(_service)]
Writing = Annotated[Service, Depends(_writing_service)]
