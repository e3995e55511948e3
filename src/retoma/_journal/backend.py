"""What the journal needs from a place to keep it: append, read and lease."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from time import monotonic, time
from typing import NamedTuple, TypeVar

from retoma._common import clock
from retoma._db import Database, Rider
from retoma._io import process
from retoma._io.drivers import Program, Request
from retoma._io.requests import Blocking
from retoma._journal.events import Events
from retoma._journal.limits import SharedLimits
from retoma._journal.recent import RecentThreads
from retoma._journal.unimported import UnimportedThreads
from retoma.errors import StorageError, ThreadBusyError

T = TypeVar("T")

_THREADS_PER_READ = 200


class BatchLost(StorageError):
    """What one lease did not write, which is no reason to fail the others in its transaction."""


class Thread(NamedTuple):
    """A thread's entry in the list of threads."""

    number: int
    id: str
    salt: str
    status: str  # new, running, paused, stopped, failed or done; "running" may have crashed
    seq: int  # it has at least this many records
    created: int
    updated: int


class Snapshot(NamedTuple):
    seq: int
    data: bytes
    lasting: bool  # otherwise the next one replaces it


class Moment(NamedTuple):
    """A time by both clocks: the monotonic one stops while the machine sleeps, and the other can be set."""

    monotonic: float
    wall: float

    @classmethod
    def now(cls) -> Moment:
        return cls(monotonic(), time())

    def age(self) -> float:
        return max(monotonic() - self.monotonic, time() - self.wall)


@dataclass(slots=True)
class Lease:
    """The right to write to a thread. `Backend.acquire` fills it in."""

    thread_id: str
    thread: Thread | None = None
    epoch: int = 0
    error: Exception | None = None  # once a write has failed, none may follow it
    next: int = 0  # the sequence number that the next batch must start at
    may_lag: bool = False  # taking it need not wait for the disk, since every effect waits for a later commit
    renewed: Moment | None = None  # where leases run out: when its last renewal was sent
    rider: Rider | None = None  # for the commit that releases it, if none of its writes has failed
    pid: int = field(default_factory=lambda: process.pid)

    def admit(self, batch: Batch) -> None:
        """Refuse a batch that would leave a gap, as when Ctrl-C has lost the one before it."""
        if self.pid != process.pid:
            raise fenced(self.thread_id)
        if batch.first != self.next:
            raise BatchLost(f"A commit to thread {self.thread_id!r} was interrupted. It can be resumed.")


class Batch:
    """What one append writes, all or nothing."""

    __slots__ = ("first", "may_lag", "prune", "rows", "snapshots", "status")

    def __init__(self, first: int, rows: list[bytes]) -> None:
        self.first = first  # the sequence number of its first row
        self.rows = rows
        self.snapshots: Sequence[Snapshot] = ()
        self.status: str | None = None  # the thread's new status
        self.prune = False  # remove everything that came before
        self.may_lag = False  # it has to outlive a kill at once, but a power cut only a moment later


class Backend(ABC):
    """Writes take effect in the order of their calls. Each returns what to wait on, or None if done."""

    blocking = True
    """Whether reads touch a disk or a network."""
    database: Database | None = None
    """Where it is in SQL: what the journal is read through. It is written through a connection of its own."""
    unimported: UnimportedThreads | None = None
    """LangGraph's threads, where they could share this journal's database."""
    events: Events

    def __init__(self) -> None:
        self.abandoned: set[str] = set()
        """Threads whose run has lost its consumer, and is about to let go."""
        self.limits = SharedLimits()
        self.recent = RecentThreads()

    @abstractmethod
    def acquire(self, lease: Lease) -> Request | None:
        """Take the thread, creating it if it is new, or fail with `ThreadBusyError`."""

    @abstractmethod
    def append(self, lease: Lease, batch: Batch) -> Request | None:
        """Write if the lease's epoch is still the thread's."""

    @abstractmethod
    def release(self, lease: Lease, *, delete: bool = False) -> Request | None:
        """Let go of the thread, if this lease still has it. A thread with no records is not kept."""

    def catch_up(self, lease: Lease) -> Request | None:
        """Bring to the disk what was allowed to lag. None if nothing ever does."""
        return None

    def now(self) -> float:
        """The time by the clock that all the users of this journal share. This may block."""
        return clock.local_now()

    def check_id(self, thread_id: str) -> None:  # noqa: B027
        """Raise `ValueError` if a thread cannot have this id here."""

    def check_keys(self) -> Request | None:
        """Fail with `EncryptionKeyError` if the journal is encrypted with a key that this process lacks."""
        return None

    def hurry(self) -> None:  # noqa: B027
        """Carry out the writes so far, although nobody waits on them."""

    @abstractmethod
    def thread(self, thread_id: str) -> Thread | None: ...

    @abstractmethod
    def threads(self, status: str | None, limit: int, before: Thread | None = None) -> Sequence[Thread]:
        """A page of threads, most recently updated first."""

    def all_threads(self, status: str | None = None) -> Iterator[Thread]:
        page = self.threads(status, _THREADS_PER_READ)
        while page:
            yield from page
            page = self.threads(status, _THREADS_PER_READ, page[-1])

    @abstractmethod
    def is_owned(self, thread: Thread) -> bool:
        """Whether a living process holds the thread."""

    @abstractmethod
    def rows(self, thread: Thread, after: int, until: int | None, limit: int) -> Sequence[tuple[int, bytes]]:
        """Rows in order, with `after < seq <= until`."""

    @abstractmethod
    def snapshot(self, thread: Thread, until: int | None) -> tuple[int, bytes] | None:
        """The newest snapshot with `seq <= until`."""

    def compact(self) -> None:  # noqa: B027
        """Give freed space back to the system."""

    def close(self) -> None:  # noqa: B027
        """Finish the writes so far and free the connections."""

    def read(self, call: Callable[[], T]) -> Program[T]:
        """Run a function that reads from this backend, off the event loop if it has to wait."""
        return (yield Blocking(call)) if self.blocking else call()


def busy(thread_id: str) -> ThreadBusyError:
    return ThreadBusyError(
        f"Thread {thread_id!r} is being run by someone else, or by a stream that is still open. "
        "Wait for that run to end, close the stream, or use another thread."
    )


def fenced(thread_id: str) -> ThreadBusyError:
    return ThreadBusyError(
        f"Another run has taken over thread {thread_id!r}, so this one may no longer write."
    )
