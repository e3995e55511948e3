"""The dispatcher of a fleet, from the side of whoever asks: `Fleet`, the command line or a server.

The request is committed to the journal first. Temporal is then told only which submission it is, and finds a
worker for it. `worker.py` has the other side.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from retoma._io.drivers import Program, Request
from retoma._io.requests import Either, running_loop
from retoma._journal.fold import Fold
from retoma._runs import outcomes, submitting, waiting
from retoma._runs.graphs import Route
from retoma._runs.outcomes import DispatchError, EndedRun
from retoma._runs.request import WorkRequest
from retoma._runs.submitting import Closed, Job, Receipt
from retoma.checkpoint._inside import backend_of
from retoma.checkpoint.base import BaseCheckpointSaver
from retoma.errors import ResumeError, ThreadBusyError


class Link(Protocol):
    """The calls to Temporal. Each may be repeated, and raises a `DispatchError` if it did not get through."""

    async def client(self) -> object: ...

    async def start(self, job: Job, route: Route) -> None: ...

    async def cancel(self, job: Job) -> None: ...

    async def has_workers(self, route: Route) -> bool: ...


class RemoteDispatcher:
    def __init__(self, saver: BaseCheckpointSaver, link: Link) -> None:
        self._backend = backend_of(saver)
        self._link = link

    def submit(self, request: WorkRequest) -> Program[Receipt]:
        yield on_a_loop(self._link.client)  # so that a wrong address leaves nothing in the journal
        receipt = yield from submitting.submit(self._backend, request)
        yield from self.start(receipt.job, receipt.route)
        return receipt

    def start(self, job: Job, route: Route | None) -> Program[None]:
        """A submission that has ended has no route. Starting one twice is harmless."""
        if route:
            yield on_a_loop(self._link.start, job, route)

    def lacks_workers(self, route: Route) -> Program[bool]:
        """False also if Temporal cannot say."""
        with suppress(DispatchError):
            return not (yield on_a_loop(self._link.has_workers, route))
        return False

    def wait(self, job: Job, timeout: float | None = None) -> Program[EndedRun]:
        return outcomes.wait_for_end(self._backend, job, timeout)

    def wait_while_awake(self, job: Job) -> Program[object]:
        """Until the submission has ended, or a worker has put it down for a long wait."""

        def look(head: Fold | None) -> object:
            return not (head and job.is_open(head)) or waiting.sleeps_until(self._backend, head)

        return outcomes.watch(self._backend, job, None, look)

    def find(self, thread_id: str, key: str | None = None) -> Program[Job | None]:
        """The submission to cancel: the thread's open one, or the one with this key."""
        if (fold := (yield from self._read(thread_id))) is None:
            raise ResumeError(f"There is no thread {thread_id!r} to cancel.")
        return Job.of(fold, key)

    def end_wait(self, thread_id: str) -> Program[bool]:
        return waiting.end_wait(self._backend, thread_id)

    def cancel(self, job: Job, timeout: float | None) -> Program[bool]:
        """Wait until the submission has ended, and say whether that was by cancellation."""
        if not job.is_open((yield from self._read(job.thread_id))):
            return False
        if (yield from self._close_if_free(job)):
            with suppress(DispatchError):  # a worker would find nothing to do
                yield on_a_loop(self._link.cancel, job)
        else:
            yield on_a_loop(self._link.cancel, job)
            for nap in outcomes.naps(job, timeout):
                yield nap
                if (yield from self._close_if_free(job)):
                    break
        return (yield from self.wait(job, timeout)).cancelled

    def _close_if_free(self, job: Job) -> Program[bool]:
        try:
            yield from submitting.close(self._backend, job, Closed.CANCELLED)
        except ThreadBusyError:
            return not job.is_open((yield from self._read(job.thread_id)))
        return True

    def _read(self, thread_id: str) -> Program[Fold | None]:
        return self._backend.read(partial(submitting.read, self._backend, thread_id))


def on_a_loop(method: Callable[..., Coroutine[Any, Any, Any]], *args: Any) -> Request:
    """A method that is async only, for either driver."""

    def block(*args: Any) -> Any:
        if running_loop() is None:
            return asyncio.run(method(*args))
        with ThreadPoolExecutor(1) as other_thread:  # as in a notebook
            return other_thread.submit(asyncio.run, method(*args)).result()

    return Either(block, method, *args)
