"""Running many programs side by side."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Generic

from retoma._common.locks import RLock
from retoma._io.drivers import Emit, Program, T
from retoma._io.requests import Cancel, Mailbox, Spawn

DEFAULT_THREADS = 64
"""How many jobs that need a thread run at once. They wait on networks, so cores do not matter."""

_FIRST_TASKS = 64
_ALL_DONE = object()


class Crew(Generic[T]):
    """Runs `work(job)` for each job, `width` at a time, in order of starting.

    `work` returns False to have no further job started. The first `width` jobs always start, so what
    a failure leaves behind does not depend on timing. Workers are added only when all are busy, so a
    thousand jobs that never wait cost a few. Threads are added one by one. asyncio tasks are cheaper, and
    come in two lots: the first few, and then all the rest.
    """

    def __init__(self, jobs: Sequence[T], work: Callable[[T], Program[bool]], width: int) -> None:
        self._jobs, self._work, self._width = jobs, work, width
        self._lock = RLock()
        self._taken, self._allowed = 0, len(jobs)
        self._workers = self._starting = 0
        self._handles: list[Any] = []
        self._crash: BaseException | None = None

    def run(self, mailbox: Mailbox, *, threads: bool) -> Program[None]:
        """Do all the jobs, and meanwhile emit whatever else arrives in `mailbox`."""
        self._mailbox, self._lot = mailbox, 1 if threads else self._width
        first = self._workers = self._starting = max(1, min(self._lot, len(self._jobs), _FIRST_TASKS))
        try:
            for _ in range(first):
                self._handles.append((yield Spawn(self._worker())))
            while (item := (yield mailbox) if mailbox.empty() else mailbox.take()) is not _ALL_DONE:
                yield Emit(item)
        except BaseException:
            self._allowed = 0
            yield Cancel(self._handles)
            raise
        if self._crash:
            raise self._crash

    def wait(self) -> Program[None]:
        """After `run` was stopped: wait for the threads that are still at work."""
        while (yield self._mailbox) is not _ALL_DONE:
            pass

    def _worker(self) -> Program[None]:
        fresh = True
        try:
            while True:
                with self._lock:
                    if fresh:
                        self._starting, fresh = self._starting - 1, False
                    if (index := self._taken) >= self._allowed:
                        return
                    self._taken += 1
                    wanted = 0
                    if not self._starting:
                        left = max(0, self._allowed - self._taken)
                        wanted = min(self._lot, self._width - self._workers, left)
                        self._workers, self._starting = self._workers + wanted, wanted
                for _ in range(wanted):
                    yield from self._hire()
                if not (yield from self._work(self._jobs[index])):
                    self._allowed = min(self._allowed, self._width)
        except BaseException as error:
            self._allowed = 0
            self._crash = self._crash or error
        finally:
            self._leave()

    def _hire(self) -> Program[None]:
        try:
            self._handles.append((yield Spawn(self._worker())))
        except RuntimeError:  # the system has no thread to give, so go on with those at work
            self._leave()

    def _leave(self) -> None:
        with self._lock:
            self._workers -= 1
            if not self._workers:
                self._mailbox.put(_ALL_DONE)
