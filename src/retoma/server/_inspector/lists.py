"""Pages of threads, and the inbox. A page costs the same however many threads there are."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import lru_cache

from retoma._journal.backend import Thread
from retoma._journal.reader import Reader
from retoma._threads.report import entry
from retoma._threads.status import Status
from retoma._threads.views import Data, ThreadView, status_of
from retoma.errors import CorruptJournalError
from retoma.server._context import Context
from retoma.server._inspector.overview import asked, graph_of

THREADS_PER_PAGE = 40
INBOX_PER_PAGE = 20
_MOST_SCANNED = 1000  # running and crashed threads are stored alike, and told apart one by one
_MOST_COUNTED = 100


class Lists:
    def __init__(self, context: Context) -> None:
        self._context, self._backend = context, context.backend
        self._settled = lru_cache(4 * THREADS_PER_PAGE)(self._read)

    def threads(self, status: str | None, before: str | None) -> Data:
        page = self._page(status, before, THREADS_PER_PAGE, lambda row: {**row, "questions": []})
        return {**page, "waiting": len(self._backend.threads("paused", _MOST_COUNTED))}

    def inbox(self, before: str | None) -> Data:
        return self._page("paused", before, INBOX_PER_PAGE, lambda row: row)

    def _page(self, status: str | None, before: str | None, size: int, shown: Callable[[Data], Data]) -> Data:
        stored = "running" if status == "crashed" else status
        limit = _MOST_SCANNED if stored == "running" else size + 1
        candidates = self._backend.threads(stored, limit, _position(before))
        rows: list[Data] = []
        for thread in candidates:
            if (found := status_of(self._backend, thread)) == status or status is None:
                rows.append(shown(self._row(thread, found)))
            if len(rows) == size:
                break
        more = candidates and (len(candidates) == limit or thread is not candidates[-1])
        return {"threads": rows, "next": f"{thread.updated}.{thread.number}" if more else None}

    def _row(self, thread: Thread, status: Status) -> Data:
        """A thread's entry in the list changes when a run begins or ends, and not in between."""
        read = self._read if "running" in (thread.status, status) else self._settled
        return read(thread, status)

    def _read(self, thread: Thread, status: Status) -> Data:
        try:
            fold = Reader(self._backend, thread).fold_until()
        except CorruptJournalError:
            return {**entry(thread, status), "next": {}, "questions": [], "error": "Its journal is damaged."}
        standing = ThreadView(fold, status)
        return {
            **entry(thread, status),
            **graph_of(self._context, fold),
            **asked(standing),
            "next": Counter(standing.next()),
            "error": fold.end and fold.end.error and fold.end.error.get("class"),
        }


def _position(cursor: str | None) -> Thread | None:
    if cursor is None:
        return None
    updated, number = map(int, cursor.split("."))
    return Thread(number, "", "", "", 0, 0, updated)
