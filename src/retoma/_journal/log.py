"""Writing a thread: a lease, a fold kept up to date, and the rows on their way to the backend.

Appending a record applies it to the fold at once, and puts its row in a batch. Nothing is durable until
`flush` has sent that batch and its result has been waited on. The caller chooses when to do each, which
is all that the durability modes are. One lock orders the appends of a run's parallel tasks.

Snapshots are only a cache. One is taken when the rows since the last outweigh it, so that reading a
thread and snapshotting it both cost in proportion to its size.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from time import time_ns
from typing import TypeVar

from retoma._common.current import about_to_use
from retoma._common.locks import RLock
from retoma._io.drivers import Program, Request
from retoma._io.requests import Sleep, running_loop
from retoma._journal.backend import Backend, Batch, Lease, Snapshot
from retoma._journal.fold import Fold
from retoma._journal.reader import ROW_WEIGHT, Entry, Reader
from retoma._journal.recent import Recent
from retoma._journal.records import Begin, Done, End, Record, Restored, Started, Step
from retoma._journal.rows import LARGE_BYTES, pack, seal, to_row
from retoma._journal.templates import Templates
from retoma.errors import RetomaError, ThreadBusyError

T = TypeVar("T")

_MIN_SNAPSHOT_WEIGHT = 64 << 10
_GRACE_TURNS = 5000  # of a millisecond each


class RunOver(RetomaError):
    """Raised in a thread that tries to record something after its run has ended."""


class _Grace(Sleep):
    """A moment for the event loop to close a stream that its consumer has dropped."""

    __slots__ = ("_thread_id",)

    def __init__(self, thread_id: str) -> None:
        super().__init__(0.001)
        self._thread_id = thread_id

    def block(self) -> None:
        if running_loop():
            raise ThreadBusyError(
                f"Thread {self._thread_id!r} is held by a stream that was left open, which the event loop "
                "cannot close during a blocking call. Use the async method, or contextlib.aclosing."
            )
        super().block()


class Log:
    """Records are folded at once, and reach the backend at the next `flush`. Safe across threads."""

    fold: Fold
    reader: Reader
    templates: Templates | None = None  # only if this process ran the thread lately, and so may again

    def __init__(self, backend: Backend, thread_id: str) -> None:
        self.backend = backend
        self.lease = Lease(thread_id)
        self.starts: dict[tuple[int, int], int] = {}
        """When tasks began, by frame and number, until a record says so. It never costs a commit."""
        self.lock = RLock()
        self._sent: Request | None = None
        self._lags = False
        self._closed = False
        self._released = False

    def open(self, *, load: bool = True, to_delete: bool = False) -> Program[None]:
        """Take the thread. Whatever happens here, `close` must follow; `hold` sees to that.

        Without `load`, what the thread held does not matter: it is about to be deleted or imported.
        One that is taken `to_delete` needs no key.
        """
        about_to_use("another thread")
        for _ in range(_GRACE_TURNS):
            if self.lease.thread_id not in self.backend.abandoned:
                break
            yield _Grace(self.lease.thread_id)
        if request := self.backend.acquire(self.lease):
            yield request
        thread = self.lease.thread
        assert thread is not None
        if not to_delete and (request := self.backend.check_keys()):
            yield request
        unimported = self.backend.unimported
        if load and not thread.seq and unimported and unimported.are_possible:
            yield from self.backend.read(lambda: unimported.refuse(thread.id))
        self.reader = reader = Reader(self.backend, thread)
        recent = self.backend.recent.take(thread.id)
        self.templates = recent.templates if recent else None
        if thread.seq and load:
            self.fold = yield from self.backend.read(lambda: reader.fold_again(recent))
        else:
            self.fold = Fold(thread.id, thread.salt)
        self.first_seq = self.lease.next = self.fold.seq + 1
        self._batch = Batch(self.first_seq, [])
        self._weight = reader.weight  # of the rows since the latest snapshot
        self._unkept = reader.unkept_weight  # of those before it, since the latest that lasts
        self._snapshot_size = reader.snapshot_size
        self._due = max(_MIN_SNAPSHOT_WEIGHT, reader.snapshot_size)  # the weight that calls for the next

    def append(self, record: Record, at: int | None = None) -> None:
        with self.lock:
            if self._closed or self.lease.error:
                raise self.lease.error or RunOver(f"The run on thread {self.lease.thread_id!r} has ended.")
            if self.starts and type(record) is not Done:  # which has taken its own, and may not be the last
                self._record_starts()
            fold = self.fold
            seq = fold.seq + 1
            at = at or time_ns() // 1000
            row = to_row(seq, at, record)
            try:
                fold.apply(seq, at, record)
                self._batch.rows.append(row)
            except BaseException:  # Ctrl-C between the two: the fold no longer matches the rows
                self._closed = True
                raise
            self._weight += len(row) + ROW_WEIGHT
            if self._weight > self._due and type(record) is Step:  # between steps, the state is smallest
                self._take_snapshot()

    def _record_starts(self) -> None:
        starts = []
        for place in list(self.starts):  # tasks add theirs without the lock
            if started := self.starts.pop(place, None):
                starts.append((*place, started))
        self.append(Started(starts))

    def begin(self, record: Begin) -> None:
        self.append(record)
        self._batch.status = "running"

    def end(self, record: End, at: int | None = None) -> None:
        with self.lock:
            self.append(record, at)
            self._batch.status = record.status
            if self._weight > max(_MIN_SNAPSHOT_WEIGHT / 4, self._due / 8):  # a read is likely to come next
                self._take_snapshot()

    def copy_from(self, source: Reader, until: int | None) -> None:
        self.repeat(source.entries(self.fold, until))

    def repeat(self, entries: Iterable[Entry]) -> None:
        """Append another thread's records to this empty one."""
        if self.fold.seq:
            raise ValueError(f"Thread {self.lease.thread_id!r} already exists. Copy to a new thread id.")
        for seq, at, record, _ in entries:
            if not self.fold.seq:  # a pruned thread does not start at 1
                self.fold.seq, self._batch.first, self.lease.next = seq - 1, seq, seq
            self.append(record, at)
        self._batch.status = self.fold.end.status if self.fold.end else "running"

    def forget_past(self) -> None:
        """Replace all records by one that holds their outcome."""
        self.append(Restored(self.fold.dump(), None), self.fold.at)
        self._batch.prune = True

    def _take_snapshot(self) -> None:
        size = self.fold.size()
        if size > LARGE_BYTES and self._snapshot_size + self._weight < size * 1.25:
            self._due = size * 5 // 4 - self._snapshot_size  # until then, the rows are as quick to read
            return
        state = self.fold.dump()
        self._snapshot_size = len(state)
        self._unkept += self._weight
        lasting = self._unkept > 4 * len(state)  # cheap enough to keep, for reading old history
        if lasting:
            self._unkept = 0
        seq, batch = self.fold.seq, self._batch
        kept = [snapshot for snapshot in batch.snapshots if snapshot.lasting]
        state = pack((self._unkept, state))
        batch.snapshots = [*kept, Snapshot(seq, seal(seq, state), lasting)]
        self._weight = 0
        self._due = max(_MIN_SNAPSHOT_WEIGHT, self._snapshot_size)

    def flush(self, may_lag: bool = False) -> Request | None:
        """Send what was appended. Once the result has been waited on, all of it is durable.

        If it `may_lag`, that is against a kill. Against a power cut it is so a moment later.
        """
        with self.lock:
            if (batch := self._batch).rows:
                if self.starts and not (self._closed or self.lease.error):
                    self._record_starts()
                self._batch = Batch(batch.first + len(batch.rows), [])
                self._lags = batch.may_lag = may_lag
                self._sent = self.backend.append(self.lease, batch)
            elif self._lags and not may_lag:  # another task has sent the caller's rows along with its own
                self._sent = self.backend.catch_up(self.lease) or self._sent
                self._lags = False
            return self._sent

    def close(self, *, keep: bool, delete: bool = False) -> Program[None]:
        """Let go of the thread, after sending or dropping the rows that are left."""
        sent = None
        try:
            with self.lock:
                is_sound = not self._closed  # or Ctrl-C may have cut an append in two
                self._closed = True
                if keep and is_sound and not delete:
                    self._keep_for_next_run()
                sent = self.flush() if keep else None
        finally:
            yield from self._release(delete)
        if sent:
            yield sent

    def _keep_for_next_run(self) -> None:
        """A thread with no snapshot is quick to read. One with tasks left may have code still at them."""
        rows, frames = self._batch.rows, self.fold.frames.values()
        if rows and self._snapshot_size and not any(frame.tasks for frame in frames):
            templates = self.templates or Templates()
            self.backend.recent.keep(
                Recent(self.fold, rows[-1], self._snapshot_size, self._weight, self._unkept, templates)
            )

    def hold(self, program: Program[T]) -> Program[T]:
        """Run a program that opens and closes this log. If it fails to close it, the lease ends here.

        Ctrl-C can land anywhere, also in the middle of `close`. It cannot land both there and here, and
        every backend's `release` finishes what an earlier one left half done.
        """
        try:
            return (yield from program)
        except GeneratorExit:  # its driver is gone, so nobody can wait
            self._start_releasing()
            raise
        except BaseException:
            if request := self._start_releasing():
                with suppress(Exception):  # the first error is the one to tell
                    yield request
            raise

    def _release(self, delete: bool) -> Program[None]:
        try:
            if request := self.backend.release(self.lease, delete=delete):
                yield request
        except Exception:  # a release that fails has let go all the same
            self._released = True
            raise
        finally:
            self.backend.abandoned.discard(self.lease.thread_id)
        self._released = True

    def _start_releasing(self) -> Request | None:
        if self._released:
            return None
        self._closed = True
        request = self.backend.release(self.lease)
        self.backend.abandoned.discard(self.lease.thread_id)
        self.backend.hurry()  # so that a second Ctrl-C stops only the waiting
        return request


def holding(
    backend: Backend,
    thread_id: str,
    work: Callable[[Log], Program[T]],
    *,
    load: bool = True,
    delete: bool = False,
) -> Program[T]:
    """Do `work` as the thread's only writer. Its records are kept only if it succeeds."""
    log = Log(backend, thread_id)

    def program() -> Program[T]:
        try:
            yield from log.open(load=load, to_delete=delete)
            result = yield from work(log)
        except BaseException:
            with suppress(Exception):  # Ctrl-C must arrive as itself
                yield from log.close(keep=False)
            raise
        yield from log.close(keep=True, delete=delete)
        return result

    return (yield from log.hold(program()))
