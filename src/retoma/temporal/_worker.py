"""A worker process: it polls for the runs of its graphs, heartbeats for them, and drains.

Graphs never run on the loop that heartbeats, so a node that blocks does not look like a dead worker.
"""

from __future__ import annotations

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable, Mapping
from contextlib import closing, suppress

from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from retoma._common.secrets import redact
from retoma._io.drivers import Program, arun
from retoma._runs.alarms import Alarms
from retoma._runs.graphs import Route
from retoma._runs.live import off_loop
from retoma._runs.outcomes import is_passing
from retoma._runs.remote import RemoteDispatcher
from retoma._runs.request import WorkRequest
from retoma._runs.streaming.table import ChunkTable
from retoma._runs.submitting import Job
from retoma._runs.waker import Waker, submitted_to
from retoma._runs.worker import Attempt, Hosted, TooNew
from retoma._runs.worker import cancel as cancel_job
from retoma.checkpoint._inside import backend_of
from retoma.checkpoint._sql import SqlBackend
from retoma.checkpoint.base import BaseCheckpointSaver
from retoma.errors import ThreadBusyError
from retoma.graph import _targets
from retoma.graph._compiled import CompiledGraph
from retoma.temporal._connection import Connection, task_queue
from retoma.temporal._losses import Losses
from retoma.temporal._workflow import CANCEL, HEARTBEAT, RUN, SubmissionWorkflow

logger = logging.getLogger("retoma.temporal")


class FleetWorker:
    def __init__(
        self,
        graphs: Mapping[str, CompiledGraph],
        saver: BaseCheckpointSaver,
        temporal: Connection,
        *,
        queue: str,
        concurrency: int,
    ) -> None:
        self._saver, self._temporal = saver, temporal
        self._queue, self._concurrency = queue, concurrency
        self._suspects, self._graph_loop = threading.Lock(), _GraphLoop()
        backend = backend_of(saver)
        assert isinstance(backend, SqlBackend)
        self._journal, self._chunks = backend, ChunkTable(backend.database)
        self._hosted = [
            self._host(name, graph.copy({"checkpointer": saver})) for name, graph in graphs.items()
        ]

    async def run(self, stop: asyncio.Event, on_ready: Callable[[], None]) -> None:
        """Work until `stop` is set, then let the tasks in flight finish and hand their runs on."""
        client = await self._temporal.client()
        owners = [submitted_to(Route(hosted.name, self._queue)) for hosted in self._hosted]
        with closing(Alarms(self._journal)) as alarms, closing(self._chunks):
            waker = Waker(self._journal, alarms, dict.fromkeys(owners, self._wake))
            waking = asyncio.create_task(waker.keep_waking())
            try:
                await self._poll(client, stop, on_ready)
            finally:
                waking.cancel()

    async def _wake(self, request: WorkRequest) -> None:
        await arun(RemoteDispatcher(self._saver, self._temporal).submit(request))

    async def _poll(self, client: Client, stop: asyncio.Event, on_ready: Callable[[], None]) -> None:
        with self._temporal.errors("Check the namespace, and this worker's rights in it."):
            workers = [self._poller(client, hosted) for hosted in self._hosted]
            polling = [asyncio.create_task(worker.run()) for worker in workers]
            stopping = asyncio.create_task(stop.wait())
            on_ready()
            await asyncio.wait([stopping, *polling], return_when=asyncio.FIRST_COMPLETED)
            stopping.cancel()
            going = [worker for worker, task in zip(workers, polling, strict=True) if not task.done()]
            draining = asyncio.gather(*(worker.shutdown() for worker in going))
            await asyncio.wait(polling)
            draining.cancel()
            await asyncio.gather(*polling)

    def _host(self, name: str, graph: CompiledGraph) -> Hosted:
        on_loop = self._graph_loop.drive if _targets.needs_asyncio(graph) else None
        return Hosted(name, graph, TooNew(), on_loop)

    def _poller(self, client: Client, hosted: Hosted) -> Worker:
        @activity.defn(name=RUN)
        async def take_turn(thread_id: str, salt: str, seq: int) -> float | None:
            attempt = Attempt(self._saver, hosted, Job(thread_id, salt, seq), self._suspects, self._chunks)
            losses = Losses()

            async def play() -> float | None:
                return await off_loop(attempt.play, await losses.count(client, attempt.position))

            return await _heartbeating(thread_id, play(), losses, attempt)

        @activity.defn(name=CANCEL)
        async def cancel(thread_id: str, salt: str, seq: int) -> float | None:
            cancelling = off_loop(cancel_job, self._saver, Job(thread_id, salt, seq))
            return await _heartbeating(thread_id, cancelling, Losses())

        return Worker(
            client,
            task_queue=task_queue(Route(hosted.name, self._queue)),
            workflows=[SubmissionWorkflow],
            activities=[take_turn, cancel],
            workflow_runner=UnsandboxedWorkflowRunner(),
            max_concurrent_activities=self._concurrency,
            max_cached_workflows=0,  # a cached workflow would wait for its dead worker; replay is short
            max_heartbeat_throttle_interval=HEARTBEAT,  # a cancellation arrives as a heartbeat's reply
            # Each open poll of a frozen worker swallows a task until that times out.
            max_concurrent_activity_task_polls=2,
            max_concurrent_workflow_task_polls=2,
            disable_eager_activity_execution=True,
            build_id="retoma",  # the default hashes every loaded module
        )


async def _heartbeating(
    thread_id: str, work: Awaitable[float | None], losses: Losses, attempt: Attempt | None = None
) -> float | None:
    """Do the work to its end. Whatever Temporal cancels it for, the answer is to drain."""
    future = asyncio.ensure_future(work)
    while not future.done():
        try:
            await asyncio.wait([future], timeout=HEARTBEAT.total_seconds())
        except asyncio.CancelledError:
            if attempt:
                attempt.control.request_drain(why := _why_cancelled())
                logger.info("Thread %r is stopping: %s.", thread_id, why)
        if not future.done():
            losses.beat()
            if attempt:
                attempt.watch()
    if (error := future.exception()) is None:
        return future.result()
    losses.withdraw()
    is_busy = isinstance(error, ThreadBusyError)
    logger.log(logging.DEBUG if is_busy else logging.WARNING, "Thread %r: %s", thread_id, redact(str(error)))
    raise ApplicationError(  # only its class: a message may quote the state, and history is kept elsewhere
        "See the worker's log.", type=type(error).__name__, non_retryable=not is_passing(error)
    )


def _why_cancelled() -> str:
    return "shutdown" if activity.is_worker_shutdown() else "cancelled, or handed to another worker"


class _GraphLoop:
    """The one event loop of all async graphs, since the clients that they share belong to a loop."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._serve, name="retoma-graphs", daemon=True).start()

    def _serve(self) -> None:
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # a node's, which its own run is told of
                self._loop.run_forever()

    def drive(self, program: Program[bool]) -> bool:
        return asyncio.run_coroutine_threadsafe(arun(program), self._loop).result()
