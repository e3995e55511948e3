"""The workflow of one submission. Its arguments and results are ids and numbers, never state.

Workflows in flight replay this code after an upgrade, so the order of its commands must not change.
"""

from __future__ import annotations

import asyncio
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import is_cancelled_exception

WORKFLOW, RUN, CANCEL = "retoma.submission", "retoma.run", "retoma.cancel"

HEARTBEAT = timedelta(seconds=1)
WORKFLOW_TASK_TIMEOUT = timedelta(seconds=4)
_HEARTBEAT_TIMEOUT = timedelta(seconds=6)
_UNLIMITED = timedelta(days=3650)
# Activities fail only for a lost worker, a busy lease or an outage, and each of those passes.
_RETRY = RetryPolicy(initial_interval=timedelta(seconds=1), maximum_interval=timedelta(seconds=3))


@workflow.defn(name=WORKFLOW, sandboxed=False)
class SubmissionWorkflow:
    @workflow.run
    async def run(self, thread_id: str, salt: str, seq: int) -> None:
        job = [thread_id, salt, seq]
        try:
            while (seconds := await _activity(RUN, job)) is not None:
                await asyncio.sleep(seconds)
                if workflow.info().is_continue_as_new_suggested():
                    workflow.continue_as_new(args=job)
        except (Exception, asyncio.CancelledError) as error:
            if is_cancelled_exception(error):
                await _activity(CANCEL, job)
            raise


async def _activity(name: str, job: list[object]) -> float | None:
    """The seconds until the submission wants a worker again, or None once it has ended."""
    seconds: float | None = await workflow.execute_activity(
        name,
        args=job,
        start_to_close_timeout=_UNLIMITED,
        heartbeat_timeout=_HEARTBEAT_TIMEOUT,
        retry_policy=_RETRY,
    )
    return seconds
