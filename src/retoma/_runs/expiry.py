"""Threads with a time to live: when it is up they are deleted, or lose their history.

A thread expires only when nothing is to come on it: no run, no wake-up, no firing of a cron and no notice
that is owed. Until then it is looked at again every little while. Any number of servers may sweep, since the
thread's lease decides.
"""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import NamedTuple

from retoma._db import Database
from retoma._runs.live import off_loop
from retoma._runs.request import Ttl
from retoma._runs.tables import NOTICES, OPEN
from retoma._runs.thread_table import Head, ThreadTable, now
from retoma._runs.upkeep import again_and_again, logging_errors
from retoma._threads.catalog import Threads
from retoma._threads.status import Status
from retoma.checkpoint._inside import backend_of
from retoma.checkpoint.base import BaseCheckpointSaver
from retoma.errors import ThreadBusyError

_TICK = 1.0  # seconds between sweeps
_AT_ONCE = 200
_LONGEST_DELAY = 60_000_000  # µs until a thread that is in use is looked at again
_GRACE = 5_000_000  # µs for which the outcome of a temporary thread's run can still be fetched
_COLUMNS = "thread, strategy, minutes, due, pruned_at"


class Expiry(NamedTuple):
    thread: str
    strategy: str
    minutes: float
    due: int
    pruned_at: int  # the thread's last record when it was last pruned


class Sweeper:
    def __init__(self, database: Database, threads: ThreadTable, saver: BaseCheckpointSaver) -> None:
        self._db, self._threads, self._saver = database, threads, saver
        self._catalog = Threads(backend_of(saver))

    def expiry_of(self, thread_id: str) -> Expiry | None:
        rows = self._db.query(f"SELECT {_COLUMNS} FROM retoma_server_expiries WHERE thread = ?", [thread_id])
        return Expiry(*rows[0]) if rows else None

    async def keep_sweeping(self) -> None:
        await again_and_again(partial(off_loop, self._sweep), _TICK, "Cannot look for expired threads")

    def discard(self, thread_id: str) -> None:
        """Delete a temporary thread now, since its caller has had the outcome."""
        if (expiry := self.expiry_of(thread_id)) and expiry.strategy == Ttl.TEMPORARY:
            self._try(expiry, grace=0)

    def _sweep(self) -> bool:
        sql = f"SELECT {_COLUMNS} FROM retoma_server_expiries WHERE due <= ? ORDER BY due LIMIT ?"
        rows = self._db.query(sql, [now(), _AT_ONCE])
        for row in rows:
            self._try(Expiry(*row), _GRACE)
        return len(rows) == _AT_ONCE

    def _try(self, expiry: Expiry, grace: int) -> None:
        head = None
        # One damaged thread must not keep the others.
        with logging_errors(f"Cannot expire thread {expiry.thread!r}"), suppress(ThreadBusyError):
            head = self._threads.get(expiry.thread)
            if not (head and self._is_needed(head, expiry, grace)):
                self._expire(expiry, head)
                return
        # The longer it has stood still, the less often it is looked at.
        self._put_off(expiry, min(now() - head.updated, _LONGEST_DELAY) if head else _LONGEST_DELAY)

    def _is_needed(self, head: Head, expiry: Expiry, grace: int) -> bool:
        runs = f"SELECT 1 FROM retoma_server_runs WHERE thread = ? AND {OPEN}"
        notices = f"SELECT 1 FROM retoma_server_notices WHERE {NOTICES.of_thread}"
        if head.is_busy or any(self._db.query(sql, [head.id] * sql.count("?")) for sql in (runs, notices)):
            return True
        paused = head.journal if head.journal and head.journal.status == Status.PAUSED else None
        if expiry.strategy == Ttl.TEMPORARY:  # a run that waits for an answer is not complete
            return paused is not None or now() - head.updated < grace
        if expiry.strategy == Ttl.KEEP_LATEST:
            return False
        if self._db.query("SELECT 1 FROM retoma_crons WHERE thread = ? AND due IS NOT NULL", [head.id]):
            return True
        if paused is None:
            return False
        thread = self._catalog.read(paused)
        return thread.due is not None or bool(thread.awaited)

    def _expire(self, expiry: Expiry, head: Head | None) -> None:
        if self.expiry_of(expiry.thread) != expiry:  # it has just been given more time
            return
        if head and expiry.strategy == Ttl.KEEP_LATEST:
            if head.journal and head.journal.row.seq != expiry.pruned_at:
                self._saver.prune([head.id])
            pruned = self._catalog.find(head.id)
            self._put_off(
                expiry._replace(pruned_at=pruned.row.seq if pruned else 0), int(expiry.minutes * 6e7)
            )
        elif head and head.journal:
            if not self._catalog.delete_unchanged([head.journal]):
                raise ThreadBusyError(head.id)
        else:
            self._saver.delete_thread(expiry.thread)
            self._put_off(expiry, _LONGEST_DELAY)  # its row is left if a run has just begun

    def _put_off(self, expiry: Expiry, delay: int) -> None:
        sql = "UPDATE retoma_server_expiries SET due = ?, pruned_at = ? WHERE thread = ? AND due = ?"
        due = now() + max(delay, int(_TICK * 1e6))
        self._db.execute(sql, [due, expiry.pruned_at, expiry.thread, expiry.due])
