"""Postgres's side of the journal: one connection writes for every run and renews their leases.

Each queued write becomes a `_Change`. A commit sends all of them to the stored procedure in one call, along
with the renewals that are due, and the procedure answers for each lease that it granted or refused. While
nothing is being committed, a thread of ours sends the renewals.

A lease runs out by the server's clock, and an effect starts as soon as its commit is acknowledged. So a
commit whose answer is late, or whose process was frozen, is acknowledged only after a fresh renewal.

A server *reserves* a thread in the commit that accepts its run. That is a lease which nobody renews until a
run has acquired it, so one that is forgotten runs out by itself.
"""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any, Literal, NamedTuple

from retoma._common import clock
from retoma._db import Execute, Rider
from retoma._db.postgres.address import Address
from retoma._db.postgres.connections import Connection, Pool, Session, random_key
from retoma._db.postgres.database import PostgresDatabase, Unreachable
from retoma._io.drivers import Program, Request, arun, run
from retoma._journal.backend import Batch, Lease, Moment, Thread, busy, fenced
from retoma.checkpoint._commits import Commits, Write
from retoma.checkpoint._sql import SqlBackend
from retoma.checkpoint.postgres._procedure import LEASE_SECONDS, OWNED, SCHEMA, call, call_within
from retoma.errors import StorageError, ThreadBusyError

RENEW_SECONDS = 2.0
TRUST_SECONDS = LEASE_SECONDS - 3.0
"""How long a renewal is relied on. The rest of the lease is the time that an effect has to start in."""
_CONFIRMATIONS = 5
_READERS = 3
_BYTES_PER_COMMIT = 64 << 20  # Postgres takes no message over 1 GB
_LONGEST_ID = 2000  # in bytes; an index entry has to fit in a third of a page


class _Change(NamedTuple):
    """One entry of a call to the procedure."""

    kind: Literal["acquire", "renew", "append", "release", "delete"]
    lease: Lease
    details: dict[str, Any] | None = None
    blobs: Sequence[bytes] = ()
    routine: bool = False  # a renewal that nobody waits on
    rider: Rider | None = None

    def entry(self, first_blob: int) -> dict[str, Any]:
        """Bytes travel beside the JSON, and an entry says where its own begin."""
        lease = self.lease
        entry = {"kind": self.kind, "thread": lease.thread_id, "epoch": lease.epoch, "blob": first_blob}
        return entry | self.details if self.details else entry


def _acquisition(lease: Lease) -> _Change:
    return _Change("acquire", lease, {"salt": os.urandom(8).hex(), "format": SCHEMA.format})


class _Reservation(Rider):
    schema = SCHEMA

    def __init__(self, thread_id: str, lock_key: int | None) -> None:
        # The server counts the lease from some time after this.
        self.lease = Lease(thread_id, epoch=random_key(), renewed=Moment.now())
        self._lock_key = lock_key

    def write(self, execute: Execute) -> None:
        call_within(execute, self._lock_key, [_acquisition(self.lease).entry(0)])

    def thread(self) -> Thread | None:
        """None if it was left out, or the thread was busy."""
        granted = [answer for (answers,) in self.rows for _, answer in answers if answer != "busy"]
        return Thread(*granted[0]) if granted else None


class _Confirmed(Request):
    """A commit, after which its waiter can be sure that the thread is still its own."""

    __slots__ = ("_confirm", "_write")

    def __init__(self, write: Write, confirm: Callable[[Lease], Program[None]]) -> None:
        self._write = write
        self._confirm = confirm

    # The waiter itself looks at the clock, last of all, since it may wake long after the answer came.

    def block(self) -> None:
        self._write.block()
        if not _is_fresh(self._write.lease):
            run(self._confirm(self._write.lease))

    async def wait(self) -> None:
        await self._write.wait()
        if not _is_fresh(self._write.lease):
            await arun(self._confirm(self._write.lease))


class PostgresBackend(SqlBackend):
    """An epoch is random rather than counted: it stays unique when a failover forgets the last few."""

    def __init__(self, address: Address) -> None:
        super().__init__(PostgresDatabase(Pool(address, _READERS), SCHEMA))
        self._session = Session(address)
        self._writer = PostgresDatabase(self._session, SCHEMA)
        self._closed = threading.Event()
        self._start_afresh()
        _OPEN.add(self)

    def _start_afresh(self) -> None:
        """Also in a forked child, which owns nothing of its parent's."""
        self._commits = Commits(self._transact)
        self._changes: list[_Change] = []  # of the commit that is being put together
        # These three know a lease by its epoch.
        self._held: dict[int, Lease] = {}
        self._to_release: dict[int, Lease] = {}  # let go here, which the database may not have heard
        self._with_records: set[int] = set()  # so that an empty thread there means lost commits
        self._reserved: dict[str, Lease] = {}  # by thread
        self._renew_at = 0.0
        self._renewer: threading.Thread | None = None

    def open(self) -> None:
        with self._commits.writing:
            self._writer.open()

    def migrate(self) -> None:
        with self._commits.writing:
            self._writer.migrate()

    def close(self) -> None:
        self.events.close()
        self._commits.commit()
        with self._commits.writing:
            self._closed.set()
            self._to_release |= self._held
            self._held.clear()
            self.keep_up_leases()
            self.limits.close()
            self._writer.close()
            self.database.close()

    def thread(self, thread_id: str) -> Thread | None:
        return super().thread(thread_id) if _is_storable(thread_id) else None

    def is_owned(self, thread: Thread) -> bool:
        return bool(
            self.database.query(f"SELECT 1 FROM retoma_threads WHERE number = ? AND {OWNED}", [thread.number])
        )

    def now(self) -> float:
        ((seconds,),) = self.database.query("SELECT extract(epoch FROM clock_timestamp())")
        return float(seconds) + clock.skipped()

    def check_id(self, thread_id: str) -> None:
        if not _is_storable(thread_id):
            raise ValueError(
                f"Postgres cannot store the thread id {thread_id[:80]!r}. Choose one of at most "
                f"{_LONGEST_ID} bytes, with no NUL or lone surrogate."
            )

    def reservation(self, thread_id: str) -> Rider:
        return _Reservation(thread_id, self._session.lock_key)

    def keep_reservation(self, reservation: Rider) -> None:
        assert isinstance(reservation, _Reservation)
        if thread := reservation.thread():
            self._reserved[thread.id] = replace(reservation.lease, thread=thread)

    def drop_reservation(self, thread_id: str) -> None:
        if reserved := self._reserved.pop(thread_id, None):
            self.release(reserved)
            self.hurry()

    def acquire(self, lease: Lease) -> Write | None:
        self.check_id(lease.thread_id)
        reserved = self._reserved.pop(lease.thread_id, None)
        lease.epoch = reserved.epoch if reserved else random_key()
        if reserved and reserved.thread and _is_fresh(reserved):
            lease.renewed = reserved.renewed
            self._hold(lease, reserved.thread)
            return None
        change = _acquisition(lease)
        return self._commits.submit(lease, lambda: self._changes.append(change))

    def append(self, lease: Lease, batch: Batch) -> Request:
        return _Confirmed(self._commits.submit(lease, partial(self._append, lease, batch)), self._confirm)

    def _confirm(self, lease: Lease) -> Program[None]:
        """Renew a lease that may have run out, or fail because it has been taken."""
        for _ in range(_CONFIRMATIONS):
            if lease.error:
                raise lease.error
            if lease.epoch not in self._held:  # its run has ended, and starts nothing more
                return
            yield self._commits.submit(lease, lambda: self._changes.append(_Change("renew", lease)))
            if _is_fresh(lease):
                return
        lease.error = StorageError(
            f"The database answers too slowly to keep the lease on thread {lease.thread_id!r}, so another "
            "run may have taken it. The thread can be resumed."
        )
        raise lease.error

    def release(self, lease: Lease, *, delete: bool = False) -> Write:
        def after() -> None:
            if lease.epoch in self._held:  # Ctrl-C cut the commit short
                self._let_go(lease)

        return self._commits.submit(lease, partial(self._release, lease, delete), after)

    def _release(self, lease: Lease, delete: bool) -> None:
        if lease.epoch and lease.pid == os.getpid():
            self._let_go(lease)
            may_delete = delete and not lease.error
            rider = None if lease.error else lease.rider
            self._changes.append(_Change("delete" if may_delete else "release", lease, rider=rider))

    def _let_go(self, lease: Lease) -> None:
        self._to_release[lease.epoch] = lease
        self._held.pop(lease.epoch, None)
        self._with_records.discard(lease.epoch)

    def _append(self, lease: Lease, batch: Batch) -> None:
        if lease.error:
            return
        lease.admit(batch)
        if self.database.keys.all:
            batch = self._sealed(lease.thread, batch)
        lease.next += len(batch.rows)
        details: dict[str, Any] = {"first": batch.first, "count": len(batch.rows)}
        details["follows"] = lease.epoch in self._with_records
        self._with_records.add(lease.epoch)
        if batch.status or batch.prune:
            details |= {"status": batch.status, "prune": batch.prune}
        if batch.snapshots:
            details["snapshots"] = [(seq, int(lasting)) for seq, _, lasting in batch.snapshots]
        blobs = [*batch.rows, *(snapshot.data for snapshot in batch.snapshots)]
        self._changes.append(_Change("append", lease, details, blobs))

    def _transact(self, writes: Sequence[Write]) -> None:
        self._changes = []
        releases = self._releases()
        for write in writes:
            try:
                write.apply()
            except (ThreadBusyError, StorageError) as error:
                write.lease.error = error
        changes = self._changes
        self._changes = []
        for group in _in_groups([*releases, *self._renewals(), *changes]):
            self._commit(group)
        for write in writes:
            write.error = write.lease.error

    def _releases(self) -> list[_Change]:
        return [_Change("release", lease) for lease in self._to_release.values()]

    def _renewals(self) -> list[_Change]:
        now = time.monotonic()
        if now < self._renew_at:
            return []
        self._renew_at = now + RENEW_SECONDS
        return [_Change("renew", lease, routine=True) for lease in self._held.copy().values()]

    def keep_up_leases(self) -> None:
        """Renew the leases if it is time, and free those that were let go. A failure is left for later."""
        with self._commits.writing, suppress(StorageError):
            for group in _in_groups([*self._releases(), *self._renewals()]):
                self._send(group, patient=False)

    def _commit(self, changes: list[_Change]) -> None:
        try:
            # A run that has failed does not wait out an outage just to let go.
            is_awaited = any(not change.routine and not change.lease.error for change in changes)
            self._send(changes, patient=is_awaited)
        except StorageError as error:
            threads = _by_thread(changes)
            if len(threads) > 1 and not isinstance(error, Unreachable):  # find the one that is to blame
                for alone in threads:
                    self._commit(alone)
                return
            for change in changes:
                if not change.routine:
                    change.lease.error = change.lease.error or error

    def _send(self, changes: list[_Change], *, patient: bool) -> None:
        entries = []
        blobs: list[bytes] = []
        for change in changes:
            entries.append(change.entry(len(blobs)))
            blobs += change.blobs
        riders = [change.rider for change in changes if change.rider]
        sent = Moment.now()  # the server counts the lease from some time after this
        answers = self._writer.run("write to", partial(self._call, entries, blobs, riders), patient=patient)
        leases = {change.lease.epoch: change.lease for change in changes}
        for epoch, answer in answers:
            self._take_answer(leases[epoch], answer)
        for change in changes:
            if change.kind in ("release", "delete"):
                self._to_release.pop(change.lease.epoch, None)
            elif change.kind in ("acquire", "renew") and change.lease.epoch in self._held:
                change.lease.renewed = sent

    def _call(self, entries: list[Any], blobs: list[bytes], riders: list[Rider], conn: Connection) -> Any:
        if any(entry["kind"] == "acquire" for entry in entries):
            self._writer.upgrade(conn)
        return call(conn, self._session.lock_key, entries, blobs, riders)

    def _take_answer(self, lease: Lease, answer: str | list[Any]) -> None:
        """The answer is why the lease was refused, or the thread that it was granted."""
        if isinstance(answer, str):
            lease.error = lease.error or _REFUSALS[answer](lease.thread_id)
            self._held.pop(lease.epoch, None)
            if answer == "busy":  # it never had the thread, so there is nothing to release
                self._to_release.pop(lease.epoch, None)
                lease.epoch = 0
            return
        self._hold(lease, Thread(*answer))

    def _hold(self, lease: Lease, thread: Thread) -> None:
        """With a reservation, this may be called in the middle of another thread's commit."""
        lease.thread = thread
        if lease.epoch in self._to_release:  # its run was cancelled while it waited
            return
        self._held[lease.epoch] = lease
        if thread.seq:
            self._with_records.add(lease.epoch)
        if self._renewer is None:
            args = (weakref.ref(self), self._closed)
            self._renewer = threading.Thread(target=_renew, args=args, name="retoma-leases", daemon=True)
            self._renewer.start()


def _is_fresh(lease: Lease) -> bool:
    """Whether nobody else can have been given the thread for want of a renewal."""
    return lease.renewed is not None and lease.renewed.age() < TRUST_SECONDS and not lease.error


def _renew(reference: weakref.ref[PostgresBackend], closed: threading.Event) -> None:
    """It holds the backend only while it works, so that one which nobody uses can be collected."""
    while not closed.wait(RENEW_SECONDS / 2):
        backend = reference()
        if backend is None:
            return
        backend.keep_up_leases()
        del backend


def _by_thread(changes: list[_Change]) -> list[list[_Change]]:
    """Every process locks threads in this order, so none deadlock."""
    ordered = sorted(changes, key=lambda change: change.lease.thread_id)
    return [list(same) for _, same in groupby(ordered, lambda change: change.lease.thread_id)]


def _in_groups(changes: list[_Change]) -> Iterator[list[_Change]]:
    """Calls of a size that Postgres takes. The changes of one thread stay together."""
    if len(changes) == 1:
        yield changes
        return
    group: list[_Change] = []
    size = 0
    for same in _by_thread(changes):
        group += same
        size += sum(len(blob) for change in same for blob in change.blobs)
        if size > _BYTES_PER_COMMIT:
            yield group
            group = []
            size = 0
    if group:
        yield group


def _is_storable(thread_id: str) -> bool:
    try:
        return "\0" not in thread_id and len(thread_id.encode()) <= _LONGEST_ID
    except UnicodeError:
        return False


def _gap(thread_id: str) -> StorageError:
    return StorageError(
        f"The database has lost commits to thread {thread_id!r} that it had acknowledged, as after a "
        "failover to a replica that was behind. The thread can be resumed from what is left."
    )


_REFUSALS = {"busy": busy, "fenced": fenced, "gap": _gap}
_OPEN: weakref.WeakSet[PostgresBackend] = weakref.WeakSet()


def _after_fork() -> None:
    for backend in _OPEN:
        backend._closed = threading.Event()
        backend._start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
