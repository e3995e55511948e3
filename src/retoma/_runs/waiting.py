"""What a dispatcher makes of a thread that waits. There are two kinds, and they are woken differently.

A run that only sleeps or backs off is *asleep*: its submission stays open, and its thread busy. A server puts
it on the shelf, and on a fleet its workflow sets a timer.

A run that asks a question or waits for an event *pauses*, which ends it. If a time or an event can end the
pause, the thread *has an alarm*, and `waker.py` starts the run that continues it.
"""

from __future__ import annotations

from retoma._io.drivers import Program
from retoma._journal import ids
from retoma._journal.backend import Backend
from retoma._journal.fold import Fold
from retoma._journal.log import Log, holding
from retoma._journal.reader import Reader
from retoma._journal.records import End
from retoma._threads.status import Status
from retoma._threads.views import ThreadView
from retoma._threads.waits import is_fresh_copy
from retoma.errors import ResumeError

LONG_WAIT = 10.0
"""A run whose tasks all wait for longer than this many seconds gives back its thread, lease and slot."""


def sleeps_until(backend: Backend, fold: Fold) -> float | None:
    """When the thread's run wakes, if it is asleep and that is still to come. This may block."""
    thread = ThreadView(fold)
    due = thread.due if thread.status == Status.SLEEPING else None
    return due if due is not None and due > backend.now() else None


def has_alarm(fold: Fold) -> bool:
    if is_fresh_copy(fold):
        return False
    thread = ThreadView(fold)
    return thread.status == Status.PAUSED and (thread.due is not None or bool(thread.awaited))


def name_of_pause(fold: Fold) -> str:
    """The same for as long as the thread waits for the same things."""
    waits = [(wait["task"], wait["id"], wait["until"]) for wait in ThreadView(fold).waits()]
    return ids.digest(f"{fold.salt}:{waits}")


def check_still_waits(fold: Fold, pause: str) -> None:
    """A wake-up must not carry a thread past a breakpoint, a failure or a cancellation that came since."""
    if not (has_alarm(fold) and name_of_pause(fold) == pause):
        raise ResumeError(f"Thread {fold.thread_id!r} has moved on, so it did not have to be woken.")


def end_wait(backend: Backend, thread_id: str) -> Program[bool]:
    """Stop a thread that has an alarm, so that only a resume continues it. False if it has none."""

    def look() -> bool:
        reader = Reader.open(backend, thread_id)
        return reader is not None and has_alarm(reader.fold_until())

    def stop(log: Log) -> Program[bool]:
        yield from ()
        if waits := has_alarm(log.fold) and not log.fold.inbox.open:
            log.end(End(Status.STOPPED.value, verdict="cancelled"))
        return waits

    # First without the lease, which a run in another process may hold for long.
    return (yield from backend.read(look)) and (yield from holding(backend, thread_id, stop))
