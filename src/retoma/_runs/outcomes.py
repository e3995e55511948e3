"""How a submission ended. It is read from the journal, so it needs neither a dispatcher nor the graph."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from retoma._io.drivers import Program, T
from retoma._io.requests import Sleep
from retoma._journal.backend import Backend, Thread
from retoma._journal.fold import Fold
from retoma._journal.reader import Reader
from retoma._runs.submitting import Closed, Job
from retoma._threads.replay import Gone as Gone
from retoma._threads.values import with_questions
from retoma._threads.views import ThreadView
from retoma.errors import CorruptJournalError, EncryptionKeyError, RetomaError, StorageError, ThreadBusyError


class DispatchError(RetomaError):
    """A call to whoever hands submissions to workers did not get through."""


class EndedRun(ThreadView):
    """A thread as a submission left it."""

    @property
    def cancelled(self) -> bool:
        return self.fold.end is not None and self.fold.end.verdict == Closed.CANCELLED

    def result(self) -> Any:
        """What `invoke` returned, if it did."""
        return with_questions(self.output(), self.interrupts())


def is_passing(error: BaseException) -> bool:
    """Whether it is a busy thread or an outage, so that the same may be tried again."""
    return isinstance(error, ThreadBusyError) or _is_outage(error)


def _is_outage(error: BaseException) -> bool:
    """A missing key counts: the run is kept for a process that has it."""
    return isinstance(error, StorageError) and not isinstance(error, CorruptJournalError)


def naps(job: Job, timeout: float | None) -> Iterator[Sleep]:
    """Pauses between looks at a thread, which grow to half a second."""
    deadline, nap = time.monotonic() + (float("inf") if timeout is None else timeout), 0.02
    while (left := deadline - time.monotonic()) > 0:
        yield Sleep(min(nap, left))
        nap = min(nap * 1.5, 0.5)
    raise TimeoutError(f"The run on thread {job.thread_id!r} had not ended after {timeout:g} s.")


def wait_for_end(backend: Backend, job: Job, timeout: float | None) -> Program[EndedRun]:
    return watch(backend, job, timeout, partial(if_ended, backend, job))


def watch(
    backend: Backend, job: Job, timeout: float | None, judge: Callable[[Fold | None], T | None]
) -> Program[T]:
    """The first thing that `judge` makes of the job's thread. An outage only makes the wait longer."""
    seen: Thread | None = None

    def look() -> T | None:
        nonlocal seen
        thread = backend.thread(job.thread_id)
        if thread and thread == seen:  # its entry changes whenever a run begins or ends
            return None
        found = judge(Reader(backend, thread).fold_until() if thread else None)
        seen = thread
        return found

    pauses = naps(job, timeout)
    while True:
        try:
            if found := (yield from backend.read(look)):
                return found
        except StorageError as error:
            if isinstance(error, EncryptionKeyError) or not _is_outage(error):
                raise
        yield next(pauses)


def if_ended(backend: Backend, job: Job, head: Fold | None) -> EndedRun | None:
    """None while it is open in `head`, the thread's latest fold. If the thread has moved on, this reads."""
    if not (head and (ticket := job.ticket(head))):
        raise Gone(f"Thread {job.thread_id!r} was deleted, and its run's outcome with it.")
    if not ticket.ended:
        return None
    if ticket.ended == head.seq:
        return EndedRun(head)
    reader = Reader.open(backend, job.thread_id)
    if reader and (past := reader.fold_until(ticket.ended)).seq:
        return EndedRun(past)
    if ticket == head.inbox.tickets[-1] and head.end:  # pruned, but nothing has been submitted since
        return EndedRun(head)
    raise Gone(f"The history of thread {job.thread_id!r} was pruned, and this outcome with it.")
