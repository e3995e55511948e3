"""The threads of one database: listing them, opening one, and the upkeep that needs no graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from retoma._io.drivers import Program, Request, run
from retoma._journal import travel
from retoma._journal.backend import Backend, Lease, Thread
from retoma._journal.log import Log, holding
from retoma._journal.reader import Reader
from retoma._threads import configs, events, reopening, revisions
from retoma._threads.accounts import Amounts, accounts_of
from retoma._threads.events import EventData
from retoma._threads.prompts import ModelRequest, model_request, model_requests
from retoma._threads.report import Report
from retoma._threads.status import Status
from retoma._threads.views import CheckpointView, Data, ThreadView, status_of
from retoma.errors import ThreadBusyError

_DELETED_PER_COMMIT = 200


class Listed(NamedTuple):
    """All that is known of a thread without reading its records. Times are in µs."""

    id: str
    status: Status
    created: int
    updated: int
    row: Thread  # for the inner layers

    @classmethod
    def of(cls, row: Thread, status: Status) -> Listed:
        return cls(row.id, status, row.created, row.updated, row)

    @property
    def is_settled(self) -> bool:
        """Whether its records stay as they are for as long as this entry does."""
        return Status.RUNNING not in (self.status, self.row.status)

    @property
    def is_queued(self) -> bool:
        """Also while a worker holds it, and has yet to begin."""
        return self.row.status == Status.QUEUED

    def entry(self) -> Data:
        """Its line in a list."""
        times = {"created": configs.timestamp(self.created), "updated": configs.timestamp(self.updated)}
        return {"thread": self.id, "status": self.status, **times}


def stored_as(status: str | None) -> str | None:
    return Status.RUNNING if status == Status.CRASHED else status


class Threads:
    """Lists have the most recently updated first, and read no records."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def find(self, thread_id: str) -> Listed | None:
        """None if nothing has been recorded under this id."""
        row = self._backend.thread(thread_id)
        return self._listed(row) if row and row.seq else None

    def each(self, status: str | None = None) -> Iterator[Listed]:
        for row in self._backend.all_threads(stored_as(status)):
            listed = self._listed(row)
            if status in (None, listed.status):
                yield listed

    def count_paused(self, most: int) -> int:
        return len(self._backend.threads(Status.PAUSED, most))

    def _listed(self, row: Thread) -> Listed:
        return Listed.of(row, status_of(self._backend, row))

    def read(self, listed: Listed) -> ThreadView:
        return ThreadView(Reader(self._backend, listed.row).fold_until(), listed.status)

    def open(self, thread_id: str) -> ThreadView | None:
        listed = self.find(thread_id)
        return self.read(listed) if listed else None

    def report(self, thread_id: str, *, until: int | None = None) -> Report | None:
        """This reads all of a thread's records, or those `until` the `seq` of an earlier view."""
        return Report.open(self._backend, thread_id, until=until)

    def accounts(self, listed: Listed) -> Amounts:
        return accounts_of(Reader(self._backend, listed.row))

    def model_requests(self, listed: Listed) -> Iterator[ModelRequest]:
        return model_requests(Reader(self._backend, listed.row))

    def model_request(self, listed: Listed, seq: int) -> ModelRequest | None:
        return model_request(Reader(self._backend, listed.row), seq)

    def at(self, thread_id: str, checkpoint_id: str) -> CheckpointView:
        """Raises `ResumeError` if the thread has no such checkpoint."""
        return CheckpointView(configs.named(self._backend, thread_id, checkpoint_id))

    def checkpoint(self, thread_id: str, **place: Any) -> CheckpointView | None:
        """As `at` if `place` has a `checkpoint_id`, and otherwise the latest in its `checkpoint_ns`."""
        view = configs.locate(self._backend, _config(thread_id=thread_id, **place))
        return CheckpointView(view) if view else None

    def history(
        self,
        thread_id: str,
        *,
        before: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        limit: int | None = None,
        **place: Any,
    ) -> Iterator[CheckpointView]:
        """Newest first. `place` is as for `checkpoint`."""
        config, older_than = _config(thread_id=thread_id, **place), _config(checkpoint_id=before)
        return map(CheckpointView, configs.history(self._backend, config, metadata, older_than, limit))

    def send(self, thread_id: str, name: str, payload: Any, key: str | None = None) -> bool:
        """Returns once the event is on disk. False if it repeats a name and a key, and was ignored."""
        return events.send(self._backend, thread_id, name, payload, key)

    def events(self, thread_id: str) -> list[EventData]:
        """Those that the thread has not taken, oldest first. It need not have run."""
        return events.untaken(self._backend, thread_id)

    def events_sent(self) -> dict[str, int]:
        """How many each thread has ever been sent, if any. Some of those threads may not exist yet."""
        return self._backend.events.counts()

    def count_untaken(self, thread: ThreadView) -> int:
        return self._backend.events.count(thread.id) - thread.fold.events_taken.total

    def can_go_on(self, thread: ThreadView) -> bool:
        """Whether a time or an event that it waits for has come."""
        return (thread.due is not None and thread.due <= self._backend.now()) or self.has_event(thread)

    def has_event(self, thread: ThreadView) -> bool:
        """Whether one that it waits for is there."""
        stored, taken = self._backend.events, thread.fold.events_taken
        return any(stored.untaken(thread.id, taken, name) for name in thread.awaited)

    def fork(self, thread_id: str, checkpoint_id: str | None, new_id: str) -> None:
        run(travel.fork(self._backend, thread_id, checkpoint_id, new_id))

    def reopen(self, thread_id: str, seen: str | None) -> None:
        """Take back the answers that a node failed on."""

        def write(log: Log) -> Program[None]:
            yield from ()
            revisions.check(log.fold, seen)
            reopening.reopen(log)

        run(holding(self._backend, thread_id, write))

    def done(self) -> Iterator[Listed]:
        """Those whose last run ended in full, whether or not another has taken hold of them since."""
        return (Listed.of(row, Status.DONE) for row in self._backend.all_threads(Status.DONE))

    def is_in_use(self, listed: Listed) -> bool:
        return self._backend.is_owned(listed.row)

    def delete_unchanged(self, threads: Sequence[Listed]) -> list[str]:
        """Delete the threads that, once leased, are still as they were listed. Returns their ids."""
        rows, gone = [listed.row for listed in threads], []
        for start in range(0, len(rows), _DELETED_PER_COMMIT):
            gone += _delete_together(self._backend, rows[start : start + _DELETED_PER_COMMIT])
        if gone:
            self._backend.compact()
        return gone


def _config(**configurable: Any) -> dict[str, Any]:
    return {"configurable": configurable}


def _delete_together(backend: Backend, threads: Sequence[Thread]) -> list[str]:
    leases, unchanged = [Lease(thread.id) for thread in threads], set[str]()
    try:
        _write_each(leases, backend.acquire)
        unchanged = {t.id for t, lease in zip(threads, leases, strict=True) if lease.thread == t}
    finally:
        _write_each(leases, lambda lease: backend.release(lease, delete=lease.thread_id in unchanged))
    return [lease.thread_id for lease in leases if lease.thread_id in unchanged and not lease.error]


def _write_each(leases: Sequence[Lease], write: Callable[[Lease], Request | None]) -> None:
    """Send all before waiting on any, so that they share a commit. A busy thread is passed over."""
    requests = []
    for lease in leases:
        with suppress(ThreadBusyError):
            requests.append(write(lease))
    for request in filter(None, requests):
        with suppress(ThreadBusyError):
            request.block()
