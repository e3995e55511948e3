"""A Temporal schedule for each cron. At its times it calls on a server, which makes the run if one is due.

Temporal is told only the cron's id and its times. The call goes to the servers and not to the workers, since
a run needs what only they know: its assistant, its user's rights and its place in the queue.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from temporalio import activity, client, workflow
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from retoma._runs.graphs import DEFAULT_TASK_QUEUE, Route
from retoma.temporal._connection import RPC_TIMEOUT, Connection, task_queue
from retoma.temporal._workflow import WORKFLOW_TASK_TIMEOUT

if TYPE_CHECKING:
    from retoma._runs.crons.schedule import Schedule
    from retoma._runs.crons.table import Cron

WORKFLOW, CALL = "retoma.cron", "retoma.fire"
_CALL_TIMEOUT = timedelta(seconds=10)  # a server that has died holds up the next call for this long


@workflow.defn(name=WORKFLOW, sandboxed=False)
class CronWorkflow:
    @workflow.run
    async def run(self, cron_id: str) -> None:
        await workflow.execute_activity(CALL, cron_id, start_to_close_timeout=_CALL_TIMEOUT)


def schedule_id(cron_id: str) -> str:
    return f"retoma/cron/{cron_id}"


class TemporalTimetable:
    def __init__(self, temporal: Connection, queue: str | None, names: Mapping[str, str]) -> None:
        """`names` leads from a served graph's name to the one that the fleet knows."""
        self._temporal = temporal
        self._queues = {
            graph: f"{task_queue(Route(name, queue or DEFAULT_TASK_QUEUE))}/crons/{graph}"
            for graph, name in names.items()
        }
        self._listening: dict[str, tuple[Worker, asyncio.Task[None]]] = {}

    async def put(self, cron: Cron, schedule: Schedule) -> None:
        name, end = schedule_id(cron.id), cron.definition.end_time
        calendar: dict[str, Any] = {
            field: [client.ScheduleRange(value) for value in sorted(values)]
            for field, values in schedule.calendar()._asdict().items()
        }
        wanted = client.Schedule(
            action=client.ScheduleActionStartWorkflow(
                WORKFLOW,
                cron.id,
                id=name,
                task_queue=self._queues[cron.graph],
                task_timeout=WORKFLOW_TASK_TIMEOUT,
            ),
            spec=client.ScheduleSpec(
                calendars=[client.ScheduleCalendarSpec(**calendar)],
                time_zone_name=schedule.zone.key,
                end_at=None if end is None else datetime.fromtimestamp(end, UTC),
            ),
            # One call makes every firing that is due, so no more than one need wait.
            policy=client.SchedulePolicy(overlap=client.ScheduleOverlapPolicy.BUFFER_ONE),
            state=client.ScheduleState(paused=not cron.definition.enabled),
        )
        temporal = await self._temporal.client()
        with self._temporal.errors(f"Cron {cron.id} fires late until it has its schedule there."):
            try:
                await temporal.create_schedule(name, wanted, rpc_timeout=RPC_TIMEOUT)
            except client.ScheduleAlreadyRunningError:
                handle = temporal.get_schedule_handle(name)
                await handle.update(lambda _: client.ScheduleUpdate(wanted), rpc_timeout=RPC_TIMEOUT)

    async def remove(self, cron_id: str) -> None:
        temporal = await self._temporal.client()
        with self._temporal.errors(f"Cron {cron_id} fires no more, and its schedule is removed later."):
            try:
                await temporal.get_schedule_handle(schedule_id(cron_id)).delete(rpc_timeout=RPC_TIMEOUT)
            except RPCError as error:
                if error.status != RPCStatusCode.NOT_FOUND:
                    raise

    async def listen(self, graph: str, on_call: Callable[[str], Awaitable[None]]) -> None:
        @activity.defn(name=CALL)
        async def call(cron_id: str) -> None:
            await on_call(cron_id)

        with self._temporal.errors("Check the namespace, and this server's rights in it."):
            if graph not in self._listening:
                worker = Worker(
                    await self._temporal.client(),
                    task_queue=self._queues[graph],
                    workflows=[CronWorkflow],
                    activities=[call],
                    workflow_runner=UnsandboxedWorkflowRunner(),
                    max_cached_workflows=0,  # a cached workflow would wait for its dead server
                    build_id="retoma",  # the default hashes every loaded module
                )
                self._listening[graph] = worker, asyncio.create_task(worker.run())
            elif self._listening[graph][1].done():  # say why, and begin again at the next call
                await self._listening.pop(graph)[1]

    async def stop(self) -> None:
        going = [worker for worker, polling in self._listening.values() if not polling.done()]
        await asyncio.gather(*(worker.shutdown() for worker in going))
