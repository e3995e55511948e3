"""The threads that are being looked at. Each is read whole once, and then only for its new records."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache

from retoma._journal.backend import Backend
from retoma._journal.reader import Reader
from retoma._journal.records import Begin
from retoma._threads.report import Report
from retoma._threads.trace import Trace
from retoma._threads.views import Data
from retoma.server._errors import Refusal

_KEPT = 8


class Watch(Trace):
    _earlier: Data | None = None

    @property
    def scalars(self) -> Data:
        """What the journal has of the latest run's config. An edit begins like a run, but has none."""
        return self.fold.run.metadata or self._earlier or {}

    def _on_begin(self, record: Begin) -> None:
        super()._on_begin(record)
        self._earlier = None if record.fresh else self.scalars


@dataclass
class _Slot:
    trace: Watch | None = None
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
    def open(self, thread_id: str) -> Iterator[tuple[Report, Watch]]:
        """The thread as it stands. The trace changes under other requests once the block is left."""
        reader = self.reader(thread_id)
        # A thread that was deleted and made again has another salt, and a pruned one another first record.
        first = [seq for seq, _ in self._backend.rows(reader.thread, 0, None, 1)]
        slot = self._slot(thread_id, reader.thread.salt, *first)
        with slot.lock:
            slot.trace = slot.trace or Watch(reader)
            yield Report(reader, slot.trace), slot.trace
