"""A checkpointer for tests and notebooks."""

from __future__ import annotations

import heapq
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from time import time_ns

from retoma._common.locks import RLock
from retoma._journal.backend import Backend, Batch, Lease, Snapshot, Thread, busy
from retoma.checkpoint._events import MemoryEvents
from retoma.checkpoint.base import BaseCheckpointSaver
from retoma.checkpoint.serde.encrypted import EncryptedSerializer

__all__ = ["InMemorySaver", "MemorySaver"]


class InMemorySaver(BaseCheckpointSaver):
    """Keeps journals in this process, in the same encoded form as on disk."""

    def __init__(self, *, serde: EncryptedSerializer | None = None) -> None:
        super().__init__(serde=serde)
        self._backend = MemoryBackend()


MemorySaver = InMemorySaver


@dataclass(slots=True)
class _Journal:
    thread: Thread
    owner: Lease | None = None
    first: int = 1
    rows: list[bytes] = field(default_factory=list)
    snapshots: list[Snapshot] = field(default_factory=list)


class MemoryBackend(Backend):
    """A lease here cannot outlive its owner, so there is nobody to fence out."""

    blocking = False
    events: MemoryEvents

    def __init__(self) -> None:
        super().__init__()
        self.events = MemoryEvents()
        self._journals: dict[str, _Journal] = {}
        self._numbers = count(1)
        self._lock = RLock()  # the collector may close an abandoned stream at any point

    def acquire(self, lease: Lease) -> None:
        with self._lock:
            journal = self._journals.get(lease.thread_id)
            if journal is None:
                now = time_ns() // 1000
                thread = Thread(next(self._numbers), lease.thread_id, os.urandom(8).hex(), "new", 0, now, now)
                journal = self._journals[lease.thread_id] = _Journal(thread)
            elif journal.owner is not None:
                raise busy(lease.thread_id)
            journal.owner, lease.thread = lease, journal.thread

    def append(self, lease: Lease, batch: Batch) -> None:
        """Only the owner appends, and each change but a fresh start is one that readers may see at once."""
        journal, rows = self._journals[lease.thread_id], batch.rows
        lease.admit(batch)
        if batch.prune or not journal.rows:
            with self._lock:
                journal.first, journal.rows, journal.snapshots = batch.first, rows[:], [*batch.snapshots]
        else:
            journal.rows += rows
            if batch.snapshots:
                journal.snapshots = [*(kept for kept in journal.snapshots if kept.lasting), *batch.snapshots]
        lease.next += len(rows)
        if batch.status:
            number, id, salt, _, _, created, _ = journal.thread
            journal.thread = Thread(
                number, id, salt, batch.status, lease.next - 1, created, time_ns() // 1000
            )

    def release(self, lease: Lease, *, delete: bool = False) -> None:
        with self._lock:
            if (journal := self._journals.get(lease.thread_id)) and journal.owner is lease:
                journal.owner = None
                if delete or not journal.rows:
                    del self._journals[lease.thread_id]
                if delete:
                    self.events.drop(lease.thread_id)

    def thread(self, thread_id: str) -> Thread | None:
        journal = self._journals.get(thread_id)
        return journal.thread if journal else None

    def threads(self, status: str | None, limit: int, before: Thread | None = None) -> Sequence[Thread]:
        def age(thread: Thread) -> tuple[int, int]:
            return thread.updated, thread.number

        found = [
            thread
            for journal in list(self._journals.values())
            if (thread := journal.thread).seq and status in (None, thread.status)
            if before is None or age(thread) < age(before)
        ]
        return heapq.nlargest(limit, found, key=age)

    def is_owned(self, thread: Thread) -> bool:
        return self._journal(thread).owner is not None

    def rows(self, thread: Thread, after: int, until: int | None, limit: int) -> Sequence[tuple[int, bytes]]:
        with self._lock:
            journal = self._journal(thread)
            start = max(after + 1, journal.first)
            stop = start + limit if until is None else max(start, min(start + limit, until + 1))
            return list(enumerate(journal.rows[start - journal.first : stop - journal.first], start))

    def snapshot(self, thread: Thread, until: int | None) -> tuple[int, bytes] | None:
        found = (s[:2] for s in reversed(self._journal(thread).snapshots) if until is None or s.seq <= until)
        return next(found, None)

    def _journal(self, thread: Thread) -> _Journal:
        journal = self._journals.get(thread.id)
        return journal if journal and journal.thread.number == thread.number else _Journal(thread)
