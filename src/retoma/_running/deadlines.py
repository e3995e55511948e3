"""Answering a question without a person: with an event, or because its time is up.

Either is an `Answered` record, written by the task itself while its run holds the thread. A person's answer
needs the thread too, so exactly one of them comes first. An event is taken only by the call that returns
it, so none is used up by a wait that a restart no longer makes.
"""

from __future__ import annotations

from typing import Any

from retoma._common.clock import Timeout
from retoma._journal.codec import encode, encode_for
from retoma._journal.log import Log
from retoma._journal.progress import Wait
from retoma._journal.records import Answered, Waiting
from retoma._running.scope import Scope
from retoma._threads.status import WaitKind
from retoma.types import UNSET


def settle(scope: Scope, log: Log, key: str, value: Any, timeout: Timeout | None, event: str | None) -> None:
    """Record a wait if it is new, and its answer if it has one by now."""
    task = scope.task
    if not (timeout or event or key in task.progress.waits):
        return
    now = log.backend.now()  # first, so that an event which was sent by then is seen
    with log.lock:
        if key not in task.progress.waits:
            task.run.note(_waiting(scope, key, value, timeout, event, now), task.progress)
        if answered := _answer(log, key, task.progress.waits[key], now):
            task.run.note(answered, task.progress)
    scope.commit_from_user_code()


def _waiting(
    scope: Scope, key: str, value: Any, timeout: Timeout | None, event: str | None, now: float
) -> Waiting:
    who, caller = f"Node {scope.task.name!r}", "wait_for()" if event else "interrupt()"
    kind = WaitKind.EVENT if event else WaitKind.QUESTION
    record = Waiting(*scope.task.place, key, kind, event=event, value=encode_for(value, who, caller))
    if timeout:
        record = record._replace(until=timeout.when.end(now))
        if timeout.default is not UNSET:
            record = record._replace(default=encode_for(timeout.default, who, f"the default of {caller}"))
    return record


def _answer(log: Log, key: str, wait: Wait, now: float) -> Answered | None:
    fold = log.fold
    if wait.event:
        for event in log.backend.events.untaken(fold.thread_id, fold.events_taken, wait.event):
            if wait.until is None or event.sent <= wait.until:  # a late one is left for a later wait
                return Answered(key, event.payload, wait.event, event.number, fold.salt)
    if wait.until is None or now < wait.until:
        return None
    if wait.default is None:
        return Answered(key, encode(None), wait.event, timed_out="error")
    return Answered(key, wait.default, wait.event, timed_out="default")
