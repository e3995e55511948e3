"""Group commit: writes that arrive while one transaction is syncing share the next.

A backend queues each write as a `Write`, and whoever waits on one sees to it that the queue is committed.
A sync caller does that itself, for everyone. A caller on an event loop leaves it to a worker thread, which
wakes it afterwards. Either way the writes are committed in the order in which they were queued.
"""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from retoma._common.locks import RLock
from retoma._io.drivers import Request
from retoma._io.requests import Mailbox
from retoma._io.threads import start_thread
from retoma._journal.backend import Lease
from retoma.errors import StorageError

if TYPE_CHECKING:
    import asyncio

_WOKEN_AT_ONCE = 64


class Write(Request):
    """One write. Waiting on it sees it through to the disk, or raises why it did not get there."""

    __slots__ = ("_commits", "_waiters", "after", "apply", "done", "error", "lease", "may_lag")

    def __init__(
        self, commits: Commits, lease: Lease, apply: Callable[[], None], after: Callable[[], None] | None
    ) -> None:
        self._commits = commits
        self.lease = lease
        self.apply = apply  # called inside the transaction
        self.after = after  # called when the transaction has ended, however that was
        self.may_lag = False  # see `Batch`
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

        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)  # before looking at `done`, so that the waking cannot be missed
        if not self.done:
            self._commits.hurry()
            await waiter
        if self.error:
            raise self.error


class Aside(Request):
    """A write that a blocking caller too leaves to the worker.

    That caller could otherwise not leave before it had had the lock, which a busy worker seldom lets go of.
    """

    __slots__ = ("_commits", "_ended", "_write")

    def __init__(self, commits: Commits, lease: Lease, apply: Callable[[], None]) -> None:
        self._commits, self._ended = commits, Mailbox()
        self._write = commits.submit(lease, apply, self._ended.put)

    def block(self) -> None:
        self._commits.hurry()
        self._ended.take()
        if self._write.error:
            raise self._write.error

    async def wait(self) -> None:
        await self._write.wait()


class Commits:
    def __init__(self, transact: Callable[[Sequence[Write]], None]) -> None:
        self._transact = transact
        self._queue: deque[Write] = deque()
        self.writing = RLock()
        """Held for a whole commit. It also guards the backend's connection for writing."""
        self._busy = False
        self._has_worker = False  # a race may start a second, which does no harm

    def submit(
        self, lease: Lease, apply: Callable[[], None], after: Callable[[], None] | None = None
    ) -> Write:
        write = Write(self, lease, apply, after)
        self._queue.append(write)
        return write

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
            # A write that was queued just now found a worker, and so did not start one.
            if not self._queue or self._has_worker:
                return
            self._has_worker = True

    def commit(self, needed: Write | None = None) -> None:
        """Commit all that is queued, unless another thread has meanwhile committed `needed`."""
        with self.writing:
            if self._busy:  # the collector closed a stream in the middle of this thread's own commit
                self.hurry()
            elif self._queue and not (needed and needed.done):
                self._commit()

    def _commit(self) -> None:
        # What the writes are told if Ctrl-C cuts the transaction short.
        failure: Exception | None = StorageError("A commit was interrupted. The thread can be resumed.")
        # They leave the queue only when they are done, so that Ctrl-C loses none.
        writes = [write for write in self._queue.copy() if not write.done]
        try:
            self._busy = True
            self._transact(writes)
            failure = None
        except Exception as error:
            failure = error
        finally:
            self._busy = False
            _finish(writes, failure)
            while self._queue and self._queue[0].done:
                self._queue.popleft()


def _finish(writes: list[Write], failure: Exception | None) -> None:
    woken: dict[Any, list[asyncio.Future[None]]] = {}
    for write in writes:
        if failure:
            write.lease.error = write.lease.error or failure
            write.error = write.lease.error
        if write.after:
            write.after()
        write.done = True
        for waiter in write._waiters:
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
