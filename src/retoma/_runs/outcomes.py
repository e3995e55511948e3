"""How a submission ended. It is read from the journal, so it needs neither a dispatcher nor the graph."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from retoma._io.drivers import Program
from retoma._io.requests import Sleep
from retoma._journal import ids
from retoma._journal.backend import Backend, Thread
from retoma._journal.codec import decode, decode_plain
from retoma._journal.fold import Fold
from retoma._journal.frame import Frame
from retoma._journal.reader import Reader
from retoma._journal.records import Turn
from retoma._runs.submitting import Job
from retoma._threads.replay import Gone as Gone
from retoma._threads.values import WHOLE_STATE
from retoma.errors import CorruptJournalError, SerializationError, StorageError, ThreadBusyError
from retoma.types import Interrupt


def is_passing(error: BaseException) -> bool:
    """Whether it is a busy thread or an outage, so that the same may be tried again."""
    return isinstance(error, ThreadBusyError) or _is_outage(error)


def _is_outage(error: BaseException) -> bool:
    return isinstance(error, StorageError) and not isinstance(error, CorruptJournalError)


def naps(job: Job, timeout: float | None) -> Iterator[Sleep]:
    """Pauses between looks at a thread, which grow to half a second."""
    deadline, nap = time.monotonic() + (float("inf") if timeout is None else timeout), 0.02
    while (left := deadline - time.monotonic()) > 0:
        yield Sleep(min(nap, left))
        nap = min(nap * 1.5, 0.5)
    raise TimeoutError(f"The run on thread {job.thread_id!r} had not ended after {timeout:g} s.")


def wait_for_end(backend: Backend, job: Job, timeout: float | None) -> Program[Fold]:
    """The thread as the submission left it. An outage of the database only makes the wait longer."""
    watch, pauses = _Watch(backend, job), naps(job, timeout)
    while True:
        try:
            if fold := (yield from backend.read(watch.look)):
                return fold
        except StorageError as error:
            if not _is_outage(error):
                raise
        yield next(pauses)


def as_it_ended(backend: Backend, job: Job) -> Fold | None:
    """The thread as the submission left it, unless it is still open, or gone."""
    try:
        return _Watch(backend, job).look()
    except Gone:
        return None


class _Watch:
    def __init__(self, backend: Backend, job: Job) -> None:
        self._backend, self._job = backend, job
        self._seen: Thread | None = None

    def look(self) -> Fold | None:
        job, thread = self._job, self._backend.thread(self._job.thread_id)
        if thread and thread == self._seen:  # its entry changes whenever a run begins or ends
            return None
        head = Reader(self._backend, thread).fold_until() if thread else None
        if not (thread and head and (ticket := job.ticket(head))):
            raise Gone(f"Thread {job.thread_id!r} was deleted, and its run's outcome with it.")
        if not ticket.ended:
            self._seen = thread
            return None
        if ticket.ended == head.seq:
            return head
        if (past := Reader(self._backend, thread).fold_until(ticket.ended)).seq:
            return past
        if ticket == head.inbox.tickets[-1] and head.end:
            return head
        raise Gone(f"The history of thread {job.thread_id!r} was pruned, and this outcome with it.")


def was_cancelled(fold: Fold) -> bool:
    return fold.end is not None and fold.end.verdict == "cancelled"


def interrupts_of(fold: Fold) -> list[Interrupt]:
    return [
        Interrupt(_load(asked), ids.public_id(fold.seed, key), response_schema=_load(schema))
        for task in fold.root.tasks.values()
        for key, asked, schema in fold.open_questions(task)
    ]


def output_keys(fold: Fold) -> str | Sequence[str]:
    return Turn(*fold.run.turn).outputs if fold.run.turn else state_keys(fold.root)


def state_keys(frame: Frame) -> str | Sequence[str]:
    """The one key that holds a whole state, or else all of them."""
    return next((key for key in WHOLE_STATE if key in frame.values), list(frame.values))


def output_of(fold: Fold) -> Any:
    values, keys = fold.root.values, output_keys(fold)
    if isinstance(keys, str):
        return _load(values[keys]) if keys in values else None
    return {key: _load(values[key]) for key in keys if key in values}


def _load(data: Any) -> Any:
    """A value whose classes this process has not loaded is given as plain data."""
    with suppress(SerializationError):
        return decode(data)
    return decode_plain(data)
