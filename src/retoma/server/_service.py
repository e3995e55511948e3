"""What the routes ask of the server: to find graphs, threads and runs, and to accept a run."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from fastapi import Depends, Request

from retoma._common.reporting import listed
from retoma._runs.admission import NeedsServer, NoSuchThread
from retoma._runs.assistants import Assistant
from retoma._runs.carrier import Workers
from retoma._runs.crons.firing import Crons, Timetable
from retoma._runs.crons.table import Cron
from retoma._runs.graphs import Served
from retoma._runs.live import SharedReads, off_loop
from retoma._runs.local import LocalDispatcher
from retoma._runs.queue import displacement
from retoma._runs.queued_run import QueuedRun
from retoma._runs.request import Claim, WorkRequest
from retoma._runs.settings import settings_of
from retoma._runs.thread_table import Head
from retoma._runs.user import User, introduce
from retoma.graph._compiled import CompiledGraph
from retoma.graph._factories import made_for
from retoma.server import _shapes as shapes
from retoma.server._bodies import RunBody
from retoma.server._context import Context
from retoma.server._cron_bodies import run_body
from retoma.server._errors import Refusal, not_supported
from retoma.server._requests import as_request, as_resume
from retoma.server._users import OPERATOR, Access
from retoma.server._users.handlers import Handlers
from retoma.server._users.runs import authorized, readable_thread, with_caller
from retoma.server._webhook import Courier, Webhooks, notices


class Service:
    def __init__(
        self,
        context: Context,
        *,
        concurrency: int,
        workers: Workers | None,
        webhooks: Webhooks,
        timetable: Timetable | None,
        stream_ttl: float,
        handlers: Handlers | None = None,
        user_concurrency: int | None = None,
    ) -> None:
        self.dispatcher = LocalDispatcher(
            context.saver,
            context.graphs,
            concurrency=concurrency,
            user_concurrency=user_concurrency,
            workers=workers,
            stream_ttl=stream_ttl,
            notice=notices,
            notifies=webhooks.url is not None,
        )
        self.threads, self.runs = self.dispatcher.threads, self.dispatcher.queue
        self.context = replace(context, graph_name_of=self.threads.graph_name)
        self.assistants = self.dispatcher.assistants
        self._assistant_reads = SharedReads(self.assistants.get)
        self.crons = Crons(context.saver, list(context.graphs), self._fire, timetable)
        self.access, self._handlers = OPERATOR, handlers
        self._webhooks = webhooks
        self._delivering: asyncio.Task[None] | None = None

    def seen_with(self, access: Access) -> Service:
        """The same service, which finds and accepts only what that caller may."""
        if access is self.access:
            return self
        view = copy.copy(self)
        view.access = access
        return view

    def acting_for(self, user: Mapping[str, Any] | None) -> Service:
        """The view of a user who is not there, from `Access.stored_user`."""
        return self.seen_with(Access(User(user), self._handlers) if user and self._handlers else OPERATOR)

    async def start(self) -> None:
        if not self.context.read_only:
            await self.dispatcher.start()
            self.crons.start()
        if self._webhooks.url or self._webhooks.allowed:
            courier = Courier(self._webhooks, self.dispatcher.notices, self.dispatcher.run_ended)
            self._delivering = asyncio.create_task(courier.keep_delivering())

    async def drain(self) -> None:
        if self._delivering:
            self._delivering.cancel()
        if not self.context.read_only:
            await asyncio.gather(self.crons.stop(), self.dispatcher.drain())

    def close(self) -> None:
        self.crons.table.close()
        self.dispatcher.close()

    # Finding. These block.

    def assistant(self, id_or_graph: str) -> Assistant:
        if (found := self.assistants.get(id_or_graph)) is None or not self.sees_assistant(found):
            graphs = listed(self.context.graphs)
            raise Refusal("not_found", f"There is no assistant {id_or_graph!r}. The graphs are: {graphs}.")
        return found

    def sees_assistant(self, assistant: Assistant) -> bool:
        return assistant.is_a_graphs_own or self.access.sees("assistants", assistant.metadata)

    def graph(self, assistant: str) -> Served:
        return self._served(self.assistant(assistant).graph)

    def _served(self, name: str | None) -> Served:
        if (served := self.context.graphs.get(name or "")) is None:
            raise Refusal("not_found", f"The assistant's graph, {name!r}, is not served here.")
        return served

    def thread(self, thread_id: str) -> Head:
        if (head := self.threads.get(thread_id)) is None or not self.access.sees_thread(head):
            raise NoSuchThread(thread_id)
        return head

    def run(self, thread_id: str, run_id: str) -> QueuedRun:
        if (run := self.runs.get(run_id)) is None or run.thread != thread_id or run.is_hidden:
            raise Refusal("not_found", f"Thread {thread_id!r} has no run {run_id!r}.")
        return run

    async def allowed_to(self, action: str, thread_id: str) -> Service:
        """The caller's view for a thread that the route's path does not name. Raises if there is none."""
        allowed = self.seen_with(await self.access.ask("threads", action, {"thread_id": thread_id}))
        await off_loop(allowed.thread, thread_id)
        return allowed

    @asynccontextmanager
    async def graph_for(self, request: WorkRequest, purpose: str) -> AsyncIterator[CompiledGraph]:
        """The graph that a run with these settings would have, to describe it or to edit a thread with."""
        served = self._served(request.graph)
        request = with_caller(self.access, request)
        config = dict(settings_of(request, served, request.secrets).config or {})
        introduce(config)
        async with AsyncExitStack() as stack:
            try:
                graph = await stack.enter_async_context(made_for(served.graph, purpose, config))
            except Exception as error:
                why = "{error}: {message}".format(**shapes.error_of(error))
                raise Refusal("invalid", f"The factory of {served.name!r} made no graph. {why}") from None
            yield graph

    # Runs

    async def accept(self, thread_id: str | None, body: RunBody) -> QueuedRun:
        """Once this returns, the run is in the database. With no thread, it gets a new one."""
        return await self.admit(await self.prepare(thread_id, body))

    async def prepare(self, thread_id: str | None, body: RunBody) -> WorkRequest:
        """Check all that does not depend on how the thread stands. This changes nothing."""
        assistant = await self._assistant_to_run(body.assistant_id)
        if body.webhook is not None and not self._webhooks.allows(body.webhook):
            raise not_supported("This `webhook`", "The operator lists the addresses, with --allow-webhook.")
        head = await readable_thread(self.access, self.threads, thread_id)
        if thread_id and body.caller_answers is not None:
            body = as_resume(body, await off_loop(self.context.threads.open, thread_id))
        make = partial(as_request, thread_id, self._served(assistant.graph), assistant)
        request = await authorized(self.access, make, body, head) if self.access.user else make(body)
        return request if self.access is OPERATOR else with_caller(self.access, request)

    async def _assistant_to_run(self, id_or_graph: str) -> Assistant:
        """A graph's own can be run also by a user who may do nothing with assistants."""
        found = await self._assistant_reads.get(id_or_graph)
        if found and found.is_a_graphs_own:
            return found
        access = await self.access.ask("assistants", "read", {"assistant_id": id_or_graph})
        return await off_loop(self.seen_with(access).assistant, id_or_graph)

    async def admit(self, request: WorkRequest) -> QueuedRun:
        try:
            return await self.dispatcher.accept(request)
        except NeedsServer as error:
            raise not_supported(
                f"With --temporal, {error}",
                "Workers take secrets from their environment.",
            ) from None

    async def _fire(self, cron: Cron, claim: Claim) -> None:
        maker = self.acting_for(cron.definition.user)
        request = await maker.prepare(cron.thread, run_body(cron))
        await maker.admit(request._replace(claim=claim))

    async def cancel(self, runs: Sequence[QueuedRun], *, wait: bool, action: str = "interrupt") -> None:
        await self.dispatcher.cancel(runs, displacement(action))
        for run in runs if wait else ():
            await self.dispatcher.wait(run)

    def check_writable(self) -> None:
        if self.context.read_only:
            raise Refusal(
                "read_only", "This server is read-only, because it was started with no graph to serve."
            )

    async def check_free(self, thread_id: str) -> None:
        await off_loop(lambda: self.dispatcher.admission.check_free(self.thread(thread_id)))


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service.seen_with(request.scope["access"])


async def writing_service(request: Request) -> Service:
    service = await _service(request)
    service.check_writable()
    return service


Reading = Annotated[Service, Depends(_service)]
Writing = Annotated[Service, Depends(writing_service)]
