"""The journal in SQL. A dialect adds connections, transactions and its way to notice a dead owner."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from time import time_ns
from typing import Any

from retoma._journal.backend import Backend, Batch, BatchLost, Lease, Thread, busy, fenced
from retoma.checkpoint._commits import Commits, Job
from retoma.errors import ThreadBusyError

# A record's `place` is its thread's number and its own in one integer, so that a thread is a range of
# the primary key and a commit touches one b-tree.
_SEQ_BITS = 32
_LAST = (1 << _SEQ_BITS) - 1

SCHEMA = (
    """CREATE TABLE retoma_threads (
        number {serial}, id TEXT NOT NULL UNIQUE, salt TEXT NOT NULL, status TEXT NOT NULL,
        seq BIGINT NOT NULL, created BIGINT NOT NULL, updated BIGINT NOT NULL, epoch BIGINT NOT NULL)""",
    "CREATE INDEX retoma_threads_by_time ON retoma_threads (updated, number)",
    "CREATE INDEX retoma_threads_by_status ON retoma_threads (status, updated, number)",
    "CREATE TABLE retoma_records (place {key}, data {blob} NOT NULL)",
    "CREATE TABLE retoma_snapshots (place {key}, lasting INTEGER NOT NULL, data {blob} NOT NULL)",
)
_THREAD = "number, id, salt, status, seq, created, updated"


class SqlBackend(Backend):
    def __init__(self) -> None:
        super().__init__()
        self._commits = Commits(self._transact)
        self._leaving: dict[int, Lease] = {}  # released in the open transaction, and still locked

    @abstractmethod
    def _query(self, sql: str, args: Sequence[Any]) -> list[Any]:
        """Read, outside any transaction."""

    @abstractmethod
    def _transaction(self) -> AbstractContextManager[None]: ...

    @abstractmethod
    def _execute(self, sql: str, args: Sequence[Any]) -> list[Any]:
        """Read or write, inside the transaction."""

    @abstractmethod
    def _execute_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None: ...

    @abstractmethod
    def _lock(self, number: int) -> bool:
        """Mark a thread as owned for as long as this process lives, unless it is already."""

    @abstractmethod
    def _unlock(self, number: int) -> None: ...

    def acquire(self, lease: Lease) -> Job:
        return self._commits.submit(lease, partial(self._acquire, lease))

    def append(self, lease: Lease, batch: Batch) -> Job:
        return self._commits.submit(lease, partial(self._append, lease, batch))

    def release(self, lease: Lease, *, delete: bool = False) -> Job:
        def unlock() -> None:
            if lease.thread:
                self._leaving.pop(lease.thread.number, None)
                if not lease.passed_on:
                    self._unlock(lease.thread.number)

        return self._commits.submit(lease, partial(self._release, lease, delete), unlock)

    def hurry(self) -> None:
        self._commits.hurry()

    def _transact(self, jobs: Sequence[Job]) -> None:
        with self._transaction():
            for job in jobs:
                try:
                    if not job.lease.error:
                        job.write()
                except (
                    ThreadBusyError,
                    BatchLost,
                ) as error:  # raised before it wrote anything, so the others stand
                    job.lease.error = error
                job.error = job.lease.error

    def _acquire(self, lease: Lease) -> None:
        if lease.thread:  # Ctrl-C came before the job was marked as done
            return
        find = f"SELECT {_THREAD}, epoch FROM retoma_threads WHERE id = ?"
        if not (found := self._execute(find, (lease.thread_id,))):
            now = time_ns() // 1000
            self._execute(
                "INSERT INTO retoma_threads (id, salt, status, seq, created, updated, epoch) "
                "VALUES (?, ?, 'new', 0, ?, ?, 0)",
                (lease.thread_id, os.urandom(8).hex(), now, now),
            )
            found = self._execute(find, (lease.thread_id,))
        *columns, epoch = found[0]
        thread = Thread(*columns)
        lease.thread, lease.epoch = thread, epoch + 1
        if previous := self._leaving.pop(thread.number, None):
            previous.passed_on = True
        elif not self._lock(thread.number):
            lease.thread = None
            raise busy(lease.thread_id)
        self._execute("UPDATE retoma_threads SET epoch = ? WHERE number = ?", (lease.epoch, thread.number))

    def _fence(self, lease: Lease) -> int:
        """The number of a thread that this lease still holds."""
        assert lease.thread is not None
        number = lease.thread.number
        if not self._execute(
            "SELECT 1 FROM retoma_threads WHERE number = ? AND epoch = ?", (number, lease.epoch)
        ):
            raise fenced(lease.thread_id)
        return number

    def _append(self, lease: Lease, batch: Batch) -> None:
        number = self._fence(lease)
        lease.admit(batch)
        lease.next += len(batch.rows)
        base = number << _SEQ_BITS
        if batch.prune:
            self._clear(base, base + batch.first - 1)
        if batch.snapshots:
            self._execute(
                "DELETE FROM retoma_snapshots WHERE place BETWEEN ? AND ? AND lasting = 0",
                (base, base + _LAST),
            )
            snapshots = [(base + seq, int(lasting), data) for seq, data, lasting in batch.snapshots]
            self._execute_many("INSERT INTO retoma_snapshots VALUES (?, ?, ?)", snapshots)
        self._execute_many(
            "INSERT INTO retoma_records VALUES (?, ?)", [*enumerate(batch.rows, base + batch.first)]
        )
        if batch.status:
            self._execute(
                "UPDATE retoma_threads SET status = ?, seq = ?, updated = ? WHERE number = ?",
                (batch.status, batch.first + len(batch.rows) - 1, time_ns() // 1000, number),
            )

    def _release(self, lease: Lease, delete: bool) -> None:
        if lease.thread is None:
            return
        number = lease.thread.number
        self._leaving[number] = lease
        if delete:
            base = self._fence(lease) << _SEQ_BITS
            self._clear(base, base + _LAST)
            self._execute("DELETE FROM retoma_threads WHERE number = ?", (number,))
        elif not lease.thread.seq:
            self._execute(
                "DELETE FROM retoma_threads WHERE number = ? AND epoch = ? AND seq = 0", (number, lease.epoch)
            )

    def _clear(self, first: int, last: int) -> None:
        for table in ("retoma_records", "retoma_snapshots"):
            self._execute(f"DELETE FROM {table} WHERE place BETWEEN ? AND ?", (first, last))

    def thread(self, thread_id: str) -> Thread | None:
        found = self._query(f"SELECT {_THREAD} FROM retoma_threads WHERE id = ?", (thread_id,))
        return Thread(*found[0]) if found else None

    def threads(self, status: str | None, limit: int, before: Thread | None = None) -> Sequence[Thread]:
        where, args = "seq > 0", list[Any]()
        if status:
            where, args = f"{where} AND status = ?", [status]
        if before:
            where, args = f"{where} AND (updated, number) < (?, ?)", [*args, before.updated, before.number]
        order = "ORDER BY updated DESC, number DESC"
        sql = f"SELECT {_THREAD} FROM retoma_threads WHERE {where} {order} LIMIT ?"
        return [Thread(*row) for row in self._query(sql, [*args, limit])]

    def rows(self, thread: Thread, after: int, until: int | None, limit: int) -> Sequence[tuple[int, bytes]]:
        base = thread.number << _SEQ_BITS
        return self._query(
            "SELECT place - ?, data FROM retoma_records WHERE place > ? AND place <= ? "
            "ORDER BY place LIMIT ?",
            (base, base + after, base + (_LAST if until is None else min(until, _LAST)), limit),
        )

    def snapshot(self, thread: Thread, until: int | None) -> tuple[int, bytes] | None:
        base = thread.number << _SEQ_BITS
        found = self._query(
            "SELECT place - ?, data FROM retoma_snapshots WHERE place > ? AND place <= ? "
            "ORDER BY place DESC LIMIT 1",
            (base, base, base + (_LAST if until is None else min(until, _LAST))),
        )
        return found[0] if found else None
