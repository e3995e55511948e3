"""The threads that are being looked at. Each is read whole once, and then only for its new records."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache

from retoma._journal.backend import Backend
from retoma._journal.reader import Reader
from retoma._threads.report import Report
from retoma._threads.trace import Trace

_KEPT = 8


@dataclass
class _Slot:
    trace: Trace | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


class Watched:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._slot = lru_cache(_KEPT)(lambda *identity: _Slot())

    @contextmanager
    def open(self, thread_id: str) -> Iterator[tuple[Report, Trace] | None]:
        """The thread as it stands, if there is one. Other readers may change the trace after the block."""
        reader = Reader.open(self._backend, thread_id)
        if reader is None:
            yield None
            return
        # A thread that was deleted and made again has another salt, and a pruned one another first record.
        first = [seq for seq, _ in self._backend.rows(reader.thread, 0, None, 1)]
        slot = self._slot(thread_id, reader.thread.salt, *first)
        with slot.lock:
            slot.trace = slot.trace or Trace(reader)
            yield Report(reader, slot.trace), slot.trace
