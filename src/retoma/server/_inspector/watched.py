"""The threads that are being looked at. Each is read whole once, and then only for its new records."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache

from retoma._journal.backend import Backend
from retoma._journal.reader import Reader
from retoma._journal.report import Report
from retoma._journal.report_trace import Trace
from retoma.server._errors import Refusal

_KEPT = 8


@dataclass
class _Slot:
    trace: Trace | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


class Watched:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._slot = lru_cache(_KEPT)(lambda *identity: _Slot())

    def reader(self, thread_id: str) -> Reader:
        if reader := Reader.open(self._backend, thread_id):
            return reader
        raise Refusal("not_found", f"Nothing has run on a thread with the id {thread_id!r}.")

    @contextmanager
    def open(self, thread_id: str) -> Iterator[tuple[Report, Trace]]:
        """The thread as it stands. The trace changes under other requests once the block is left."""
        reader = self.reader(thread_id)
        # A thread that was deleted and made again has another salt, and a pruned one another first record.
        first = [seq for seq, _ in self._backend.rows(reader.thread, 0, None, 1)]
        slot = self._slot(thread_id, reader.thread.salt, *first)
        with slot.lock:
            slot.trace = slot.trace or Trace(reader)
            yield Report(reader, slot.trace), slot.trace
