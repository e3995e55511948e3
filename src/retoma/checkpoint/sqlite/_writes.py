"""Leases and appends on SQLite, where a transaction has the whole file to itself."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from time import time_ns
from typing import Any

from retoma._journal.backend import Batch, BatchLost, Lease, Thread, busy, fenced
from retoma.checkpoint import _sql as sql
from retoma.checkpoint._commits import Job
from retoma.checkpoint._sql import LAST, SEQ_BITS, THREAD, SqlBackend
from retoma.errors import ThreadBusyError


class SqliteWrites(SqlBackend):
    def __init__(self) -> None:
        super().__init__()
        self._leaving: dict[int, Lease] = {}  # released in the open transaction, and still locked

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

    def _transact(self, jobs: Sequence[Job]) -> None:
        with self._transaction():
            for job in jobs:
                try:
                    if not job.lease.error:
                        job.write()
                except (ThreadBusyError, BatchLost) as error:  # it wrote nothing, so the others stand
                    job.lease.error = error
                job.error = job.lease.error

    def _acquire(self, lease: Lease) -> None:
        if lease.thread:  # Ctrl-C came before the job was marked as done
            return
        find = f"SELECT {THREAD}, epoch FROM retoma_threads WHERE id = ?"
        if not (found := self._execute(find, (lease.thread_id,))):
            now = time_ns() // 1000
            self._execute(sql.ADD_THREAD, (lease.thread_id, os.urandom(8).hex(), now, now))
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
        base = number << SEQ_BITS
        if batch.prune:
            self._clear(base, base + batch.first - 1)
        if batch.snapshots:
            self._execute(sql.DROP_PASSING_SNAPSHOTS, (base, base + LAST))
            snapshots = [(base + seq, int(lasting), data) for seq, data, lasting in batch.snapshots]
            self._execute_many(sql.ADD_SNAPSHOT, snapshots)
        self._execute_many(sql.ADD_RECORD, [*enumerate(batch.rows, base + batch.first)])
        if batch.status:
            self._execute(
                sql.SET_STATUS,
                (batch.status, batch.first + len(batch.rows) - 1, time_ns() // 1000, number),
            )

    def _release(self, lease: Lease, delete: bool) -> None:
        if lease.thread is None:
            return
        number = lease.thread.number
        self._leaving[number] = lease
        if delete:
            base = self._fence(lease) << SEQ_BITS
            self._clear(base, base + LAST)
            self._execute(sql.DROP_THREAD, (number,))
        elif not lease.thread.seq:
            self._execute(sql.DROP_EMPTY_THREAD, (number, lease.epoch))

    def _clear(self, first: int, last: int) -> None:
        self._execute(sql.DROP_RECORDS, (first, last))
        self._execute(sql.DROP_SNAPSHOTS, (first, last))
