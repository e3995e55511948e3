"""What is asked of whoever hands submissions to workers, and cancelling a submission wherever it is."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from retoma._io.drivers import Program, Request
from retoma._io.requests import Either, running_loop
from retoma._journal.backend import Backend
from retoma._journal.records import Submission
from retoma._runs import outcomes, submitting
from retoma._runs.submitting import Job
from retoma.errors import RetomaError, ThreadBusyError


class Dispatcher(Protocol):
    """Each call may be repeated, and raises a `RetomaError` if it did not get through."""

    async def start(self, job: Job, submission: Submission) -> None: ...

    async def cancel(self, job: Job) -> None: ...


def call(method: Callable[..., Coroutine[Any, Any, Any]], *args: Any) -> Request:
    """A dispatcher's method, which is async only, for either driver."""

    def block(*args: Any) -> Any:
        if running_loop() is None:
            return asyncio.run(method(*args))
        with ThreadPoolExecutor(1) as other_thread:  # as in a notebook
            return other_thread.submit(asyncio.run, method(*args)).result()

    return Either(block, method, *args)


def cancel(backend: Backend, dispatcher: Dispatcher, job: Job, timeout: float | None) -> Program[bool]:
    """Wait until the submission has ended, and say whether that was by cancellation."""
    if not (yield from _is_open(backend, job)):
        return False
    if (yield from _close_if_free(backend, job)):
        with suppress(RetomaError):  # a worker would find nothing to do
            yield call(dispatcher.cancel, job)
    else:
        yield call(dispatcher.cancel, job)
        for nap in outcomes.naps(job, timeout):
            yield nap
            if (yield from _close_if_free(backend, job)):
                break
    return outcomes.was_cancelled((yield from outcomes.wait_for_end(backend, job, timeout)))


def _close_if_free(backend: Backend, job: Job) -> Program[bool]:
    try:
        yield from submitting.close(backend, job, "cancelled")
    except ThreadBusyError:
        return not (yield from _is_open(backend, job))
    return True


def _is_open(backend: Backend, job: Job) -> Program[bool]:
    return job.is_open((yield from backend.read(partial(submitting.read, backend, job.thread_id))))
