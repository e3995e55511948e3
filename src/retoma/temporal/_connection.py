"""The calls to Temporal. Whatever goes wrong leaves here as a `FleetError` with no secret in it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.exceptions import TemporalError
from temporalio.service import RPCError, RPCStatusCode, TLSConfig

from retoma._common.secrets import redact
from retoma._runs.graphs import Route, variable_of
from retoma._runs.submitting import Job
from retoma.temporal._errors import FleetError
from retoma.temporal._workflow import WORKFLOW, WORKFLOW_TASK_TIMEOUT

RPC_TIMEOUT = timedelta(seconds=15)


def task_queue(route: Route) -> str:
    """Each graph has its own, so that a run reaches only the workers that have its graph."""
    return f"{route.task_queue}/{variable_of(route.graph)}"


def workflow_id(job: Job) -> str:
    return f"retoma/{job.thread_id[:150]}/{job.salt}/{job.seq}"


class Connection:
    def __init__(
        self, address: str, namespace: str, tls: bool | TLSConfig | None, api_key: str | None
    ) -> None:
        if not isinstance(address, str) or not re.fullmatch(r"[^\s@/]+", address):
            raise FleetError("Temporal's address is HOST:PORT, such as localhost:7233, with nothing else.")
        self.address, self._namespace, self._api_key = address, namespace, api_key or None
        self._tls = bool(api_key) if tls is None else tls
        self._client: Client | None = None

    @contextmanager
    def errors(self, advice: str) -> Iterator[None]:
        try:
            yield
        except (TemporalError, RuntimeError, ValueError) as error:  # the SDK's core raises the last two
            why = redact(str(error), [self._api_key] if self._api_key else [])
            raise FleetError(
                f"Cannot use Temporal at {self.address}, namespace {self._namespace!r}: {why}. {advice}"
            ) from None

    async def client(self) -> Client:
        if self._client is None:
            with self.errors("Check that it is running, and the address, TLS and API key."):
                self._client = await Client.connect(
                    self.address, namespace=self._namespace, tls=self._tls, api_key=self._api_key
                )
        return self._client

    async def start(self, job: Job, route: Route) -> None:
        """Starting twice is harmless: the journal says whether there is anything left to do."""
        client = await self.client()
        with self.errors(f"Thread {job.thread_id!r} keeps the submission: repeat it to have it run."):
            await client.start_workflow(
                WORKFLOW,
                args=list(job),
                id=workflow_id(job),
                task_queue=task_queue(route),
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                task_timeout=WORKFLOW_TASK_TIMEOUT,
                rpc_timeout=RPC_TIMEOUT,
            )

    async def cancel(self, job: Job) -> None:
        client = await self.client()
        with self.errors(f"The run on thread {job.thread_id!r} may go on: cancel it again."):
            try:
                await client.get_workflow_handle(workflow_id(job)).cancel(rpc_timeout=RPC_TIMEOUT)
            except RPCError as error:
                if error.status != RPCStatusCode.NOT_FOUND:
                    raise

    async def has_workers(self, route: Route) -> bool:
        """Whether any has asked for this graph's runs in the last few minutes."""
        request = DescribeTaskQueueRequest(
            namespace=self._namespace,
            task_queue=TaskQueue(name=task_queue(route)),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
        )
        service = (await self.client()).workflow_service
        with self.errors("The submission stands."):
            return bool((await service.describe_task_queue(request, timeout=RPC_TIMEOUT)).pollers)
