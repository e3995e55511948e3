"""Skipping ahead to a paused thread's deadline, for runs that nobody is there to answer."""

from __future__ import annotations

from retoma._common.clock import Clock
from retoma._journal.backend import Backend
from retoma._journal.fold import Fold
from retoma._journal.reader import Reader
from retoma._journal.records import Answered
from retoma._threads import rules, waits

MOST_TIMEOUTS = 20
"""A graph may remind for ever. After so many deadlines it is left paused."""


def can_time_out(backend: Backend, thread_id: str) -> bool:
    return _deadline(backend, thread_id) is not None


def skip_to_deadline(clock: Clock, backend: Backend, thread_id: str) -> bool:
    """Whether the thread was paused with a deadline, which has now passed."""
    due = _deadline(backend, thread_id)
    if due is not None:
        clock.advance(max(0.0, due - backend.now()) + 0.001)  # and not just short of it, by rounding
    return due is not None


def _deadline(backend: Backend, thread_id: str) -> float | None:
    reader = Reader.open(backend, thread_id)
    if reader is None:
        return None
    fold = reader.fold_until()
    due = waits.due(fold) if rules.is_paused(fold) else None
    return due if due is not None and _timeouts(reader) < MOST_TIMEOUTS else None


def _timeouts(reader: Reader) -> int:
    records = (entry.record for entry in reader.entries(Fold(reader.thread.id, reader.thread.salt)))
    return sum(isinstance(record, Answered) and record.timed_out is not None for record in records)
