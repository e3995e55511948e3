"""One turn's chunks, in memory, each with its place among the journal's records.

A chunk's number grows through all the turns of its run, in whichever process they take place: its upper bits
are the record at which the turn took the thread. So a number is never used twice, even if a crash loses it.

A chunk also says which record was the last to be committed when it was made. Whoever has read up to a chunk
therefore has all that came before that record, and may show the record. A *mark* says only this.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from retoma._journal.log import Log
from retoma._runs.submitting import Job

MARK, END_OF_TURN, END_OF_RUN = "mark", "end of turn", "end of run"
"""The modes of marks. A turn's last chunk is one of the latter two."""
_COUNT_BITS = 32
_KEPT = 1000  # stored chunks stay in memory a while, for a follower that lags


class Chunk(NamedTuple):
    number: int
    after: int  # the last record that was committed when it was made
    at: int  # microseconds
    mode: str  # that a client asks for
    event: str  # its name for that client, with the namespace
    data: str  # JSON

    @property
    def count_in_turn(self) -> int:
        return self.number % (1 << _COUNT_BITS)


class Heard(NamedTuple):
    """What a follower can have for now."""

    chunks: list[Chunk]
    through: int  # no chunk is still to come before this record


class Tape:
    """Any thread may use it."""

    def __init__(self, on_begin: Callable[[Tape], None]) -> None:
        self.job: Job | None = None
        self.is_over = False
        self._on_begin = on_begin
        self._log: Log | None = None
        self._early: list[tuple[str, str, str]] = []  # made before the turn had its thread
        self._chunks: list[Chunk] = []
        self._dropped = 0  # the last number that is not in memory
        self._stored = 0
        self._latest = 0
        self._through = 0
        self._is_first = False
        self._lock = threading.RLock()

    def begin(self, job: Job, log: Log) -> None:
        """The turn has taken its thread."""
        with self._lock:
            self.job, self._log = job, log
            self._dropped = self._stored = self._latest = log.fold.seq << _COUNT_BITS
            self._is_first = log.fold.seq == job.seq
            self._through = job.seq
            for chunk in self._early:
                self.add(*chunk)
        self._on_begin(self)

    def add(self, mode: str, event: str, data: str) -> None:
        with self._lock:
            if self.job is None:
                self._early.append((mode, event, data))
            elif not self.is_over:  # a cancelled node's thread may go on
                self._latest += 1
                at = time.time_ns() // 1000
                self._chunks.append(Chunk(self._latest, self._committed(), at, mode, event, data))

    def end(self, *, with_its_run: bool) -> None:
        with self._lock:
            self.add(END_OF_RUN if with_its_run else END_OF_TURN, "", "")
            self.is_over, self._log = True, None

    def _committed(self) -> int:
        """A run's last step is streamed just before its commit, and its chunks must wait for that."""
        if log := self._log:
            last_step = None if log.fold.root.tasks else log.fold.root.checkpoint
            self._through = max(self._through, log.lease.next - 1, last_step.seq if last_step else 0)
        return self._through

    # For followers

    def after(self, number: int) -> Heard | None:
        """None if some of them are only in the table."""
        with self._lock:
            has_whole_run = self._is_first and self._dropped % (1 << _COUNT_BITS) == 0
            if self.job is None or not (number >= self._dropped or has_whole_run):
                return None
            return Heard(self._chunks[max(0, number - self._dropped) :], self._committed())

    @property
    def first_number(self) -> int:
        """What to ask for, to get all that is in memory."""
        return self._dropped

    # For the table

    def unstored(self) -> list[Chunk]:
        """With a mark, if the journal has moved on since the last chunk."""
        with self._lock:
            if not self._chunks or self._chunks[-1].after < self._committed():
                self.add(MARK, "", "")
            return self._chunks[self._stored - self._dropped :]

    def note_stored(self, number: int) -> None:
        with self._lock:
            self._stored = max(self._stored, number)
            if (spare := self._stored - self._dropped - _KEPT) > 0:
                del self._chunks[:spare]
                self._dropped += spare

    @property
    def is_spent(self) -> bool:
        return self.is_over and self._stored == self._latest
