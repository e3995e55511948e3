"""Leases and appends on SQLite, where a transaction has the whole file to itself."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from operator import attrgetter
from time import time_ns
from typing import Any

from retoma._db import Database, Execute, Rider, Schema
from retoma._db.sqlite import SqliteDatabase
from retoma._db.sqlite.opening import failure
from retoma._db.sqlite.owners import Owners
from retoma._io import process
from retoma._io.drivers import Program, T
from retoma._journal.backend import Batch, Lease, Thread, busy, fenced
from retoma._journal.rows import LARGE_BYTES
from retoma.checkpoint import _sql as sql
from retoma.checkpoint._commits import Aside, Write
from retoma.checkpoint._sql import LAST, SEQ_BITS, THREAD, SqlBackend
from retoma.errors import StorageError, ThreadBusyError

_may_lag = attrgetter("may_lag")


class SqliteWrites(SqlBackend):
    _conn: sqlite3.Connection  # that of the open transaction

    def __init__(self, reader: SqliteDatabase, writer: SqliteDatabase, owners: Owners) -> None:
        super().__init__(reader)
        self._writer = writer
        self._owners = owners
        self._leaving: dict[int, Lease] = {}  # released in the open transaction, and still locked
        self._up_to_date: set[str] = set()  # the components whose format that transaction has looked at

    def acquire(self, lease: Lease) -> Write:
        write = self._commits.submit(lease, partial(self._acquire, lease))
        write.may_lag = lease.may_lag
        return write

    def append(self, lease: Lease, batch: Batch) -> Write:
        write = self._commits.submit(lease, partial(self._append, lease, batch))
        write.may_lag = batch.may_lag
        return write

    def catch_up(self, lease: Lease) -> Write:
        return self._commits.submit(lease, lambda: None)

    def release(self, lease: Lease, *, delete: bool = False) -> Write:
        def unlock() -> None:
            if lease.thread:
                self._owners.give_up(lease.thread.number, lease)

        return self._commits.submit(lease, partial(self._release, lease, delete), unlock)

    def busy_tables(self, schema: Schema, *, read_only: bool) -> Database:
        """They share the journal's commits. With their own, each would wait for the other's syncs."""
        if not read_only:
            self._writer.let_wal_grow()
        return self.database.beside(schema, read_only=read_only, through=self._in_a_commit)

    def _in_a_commit(self, schema: Schema, work: Callable[[Execute], T]) -> Program[T]:
        lease = Lease("")  # of no thread: it only carries the error
        results: list[T] = []

        def apply() -> None:
            lease.error = self._apart(schema, lambda: results.append(work(self._execute)))

        yield Aside(self._commits, lease, apply)
        return results[-1]

    def _take_along(self, rider: Rider) -> None:
        def work() -> None:
            rider.rows = [row for statement in rider.statements() for row in self._execute(*statement)]

        with suppress(StorageError):  # its tables are newer than this release
            self._apart(rider.schema, work)

    def _apart(self, schema: Schema, work: Callable[[], None]) -> Exception | None:
        """If the work fails, it alone is undone, and its error is returned."""
        self._upgrade(schema)
        self._execute("SAVEPOINT aside", ())
        try:
            work()
        except Exception as error:
            if not self._conn.in_transaction:  # as on a full disk, where SQLite has undone everyone's
                raise
            self._execute("ROLLBACK TO aside", ())
            return (
                failure("write to", self._writer.path, error) if isinstance(error, sqlite3.Error) else error
            )
        return None

    def _upgrade(self, schema: Schema) -> None:
        """Migrate older tables, or refuse newer ones."""
        if schema.component not in self._up_to_date:
            schema.migrate(self._execute, self._writer.dialect, self._writer.name)
            self._up_to_date.add(schema.component)

    def _transact(self, writes: Sequence[Write]) -> None:
        self._writer.transact(partial(self._write_all, writes), all(map(_may_lag, writes)))

    def _write_all(self, writes: Sequence[Write], conn: sqlite3.Connection) -> None:
        self._conn = conn
        self._leaving.clear()
        self._up_to_date.clear()
        for write in writes:
            try:
                write.apply()
            except (ThreadBusyError, StorageError) as error:  # it wrote nothing, so the others stand
                write.lease.error = error
            write.error = write.lease.error

    def _execute(self, sql: str, args: Sequence[Any]) -> list[Any]:
        return self._conn.execute(sql, args).fetchall()

    def _acquire(self, lease: Lease) -> None:
        if lease.error or lease.thread:  # Ctrl-C came before the write was marked as done
            return
        self._upgrade(self._writer.schema)
        found = self._execute(f"SELECT {THREAD}, epoch FROM retoma_threads WHERE id = ?", (lease.thread_id,))
        if not found:
            now = time_ns() // 1000
            new = (lease.thread_id, os.urandom(8).hex(), now, now)
            found = self._execute(f"{sql.ADD_THREAD} RETURNING {THREAD}, epoch", new)
        *columns, epoch = found[0]
        thread = Thread(*columns)
        lease.thread = thread
        lease.epoch = epoch + 2  # which tells us from an older release: see `_backend.SCHEMA`
        if not self._owners.take(thread.number, lease, instead_of=self._leaving.get(thread.number)):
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
        if lease.error:
            return
        number = self._fence(lease)
        lease.admit(batch)
        self._owners.keep(number)
        if self.database.keys.all:
            batch = self._sealed(lease.thread, batch)
        lease.next += len(batch.rows)
        base = number << SEQ_BITS
        if batch.prune:
            self._clear(base, base + batch.first - 1)
        if batch.snapshots:
            self._execute(sql.DROP_PASSING_SNAPSHOTS, (base, base + LAST))
            snapshots = [(base + seq, int(lasting), data) for seq, data, lasting in batch.snapshots]
            self._conn.executemany(sql.ADD_SNAPSHOT, snapshots)
        records = [*enumerate(batch.rows, base + batch.first)]
        if max(map(len, batch.rows), default=0) < LARGE_BYTES:
            self._conn.executemany(sql.ADD_RECORD, records)
        else:
            self._add_large(records)
        if batch.status:
            self._execute(
                sql.SET_STATUS,
                (batch.status, batch.first + len(batch.rows) - 1, time_ns() // 1000, number),
            )

    def _add_large(self, records: Sequence[tuple[int, bytes]]) -> None:
        """SQLite copies a bound value twice. Through a blob's handle it goes straight to the pages."""
        for place, row in records:
            self._execute("INSERT INTO retoma_records VALUES (?, zeroblob(?))", (place, len(row)))
            with self._conn.blobopen("retoma_records", "data", place) as blob:
                blob.write(row)

    def _release(self, lease: Lease, delete: bool) -> None:
        if lease.thread is None or lease.pid != process.pid:
            return
        number = lease.thread.number
        self._leaving[number] = lease
        if lease.error:
            return
        if delete:
            base = self._fence(lease) << SEQ_BITS
            self._clear(base, base + LAST)
            self._execute(sql.MARK_DELETED, (number,))
            self._execute(sql.DROP_THREAD, (number,))
        elif not lease.thread.seq:
            self._execute(sql.DROP_EMPTY_THREAD, (number, lease.epoch))
        if lease.rider:
            self._take_along(lease.rider)

    def _clear(self, first: int, last: int) -> None:
        self._execute(sql.DROP_RECORDS, (first, last))
        self._execute(sql.DROP_SNAPSHOTS, (first, last))
