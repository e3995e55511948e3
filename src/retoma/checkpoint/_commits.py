"""Group commit: writes that arrive while one transaction is syncing share the next."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from retoma._io.drivers import Request
from retoma._io.threads import start_thread
from retoma._journal.backend import Lease
from retoma._locks import RLock
from retoma.errors import StorageError

if TYPE_CHECKING:
    import asyncio

_WOKEN_AT_ONCE = 64


class Job(Request):
    """One write. Waiting on it sees it through to the disk, or raises why it did not get there."""

    __slots__ = ("_commits", "_waiters", "after", "done", "error", "lease", "write")

    def __init__(
        self, commits: Commits, lease: Lease, write: Callable[[], None], after: Callable[[], None] | None
    ) -> None:
        self._commits, self.lease, self.write, self.after = commits, lease, write, after
        self.done = False
        self.error: Exception | None = None
        self._waiters: list[asyncio.Future[None]] = []

    def block(self) -> None:
        if not self.done:
            self._commits.commit(self)
        if self.error:
            raise self.error

    async def wait(self) -> None:
        import asyncio

        self._waiters.append(waiter := asyncio.get_running_loop().create_future())
        if not self.done:
            self._commits.hurry()
            await waiter
        if self.error:
            raise self.error


class Commits:
    """A sync caller commits for everyone itself; for the others, a worker thread does."""

    def __init__(self, transact: Callable[[Sequence[Job]], None]) -> None:
        self._transact = transact
        self._queue: deque[Job] = deque()
        self.writing = RLock()
        self._busy = False
        self._has_worker = False  # a race may start a second, which does no harm

    def submit(self, lease: Lease, write: Callable[[], None], after: Callable[[], None] | None = None) -> Job:
        self._queue.append(job := Job(self, lease, write, after))
        return job

    def hurry(self) -> None:
        # While the interpreter shuts down, starting a thread would never return.
        if not self._has_worker and not sys.is_finalizing():
            try:
                self._has_worker = True
                start_thread(self._work)
            except BaseException:
                self._has_worker = False
                raise

    def _work(self) -> None:
        while True:
            try:
                self.commit()
            finally:
                self._has_worker = False
            if not self._queue or self._has_worker:
                return
            self._has_worker = True

    def commit(self, needed: Job | None = None) -> None:
        """Commit all that is queued, unless another thread has meanwhile committed `needed`."""
        with self.writing:
            if self._busy:  # the collector closed a stream in the middle of this thread's own commit
                self.hurry()
            elif self._queue and not (needed and needed.done):
                self._commit()

    def _commit(self) -> None:
        failure: Exception | None = StorageError("A commit was interrupted. The thread can be resumed.")
        jobs = [job for job in self._queue.copy() if not job.done]  # they leave the queue only when done
        try:
            self._busy = True
            self._transact(jobs)
            failure = None
        except Exception as error:
            failure = error
        finally:
            self._busy = False
            _finish(jobs, failure)
            while self._queue and self._queue[0].done:
                self._queue.popleft()


def _finish(jobs: list[Job], failure: Exception | None) -> None:
    woken: dict[Any, list[asyncio.Future[None]]] = {}
    for job in jobs:
        if failure:
            job.error = job.lease.error = job.lease.error or failure
        if job.after:
            job.after()
        job.done = True
        for waiter in job._waiters:
            woken.setdefault(waiter.get_loop(), []).append(waiter)
    for loop, waiters in woken.items():
        with suppress(RuntimeError):  # that loop is closed
            loop.call_soon_threadsafe(_wake, waiters)


def _wake(waiters: list[asyncio.Future[None]]) -> None:
    """A few in each turn of the loop, which a thousand runs going on together would hold up."""
    for waiter in waiters[:_WOKEN_AT_ONCE]:
        if not waiter.done():
            waiter.set_result(None)
    if rest := waiters[_WOKEN_AT_ONCE:]:
        rest[0].get_loop().call_soon(_wake, rest)
