"""Pages of threads, and the inbox. A page costs the same however many threads there are."""

from __future__ import annotations

from collections import Counter
from functools import lru_cache

from retoma._threads.catalog import Listed
from retoma._threads.status import Status
from retoma._threads.views import Data
from retoma.errors import CorruptJournalError
from retoma.server._context import Context
from retoma.server._inspector.overview import asked, graph_of

THREADS_PER_PAGE = 40
INBOX_PER_PAGE = 20
_MOST_COUNTED = 100


class Lists:
    def __init__(self, context: Context) -> None:
        self._context, self._threads = context, context.threads
        self._settled = lru_cache(4 * THREADS_PER_PAGE)(self._read)

    def threads(self, status: str | None, before: str | None) -> Data:
        found, cursor = self._threads.page(status, before, THREADS_PER_PAGE)
        rows = [{**self._row(listed), "questions": []} for listed in found]
        return {"threads": rows, "next": cursor, "waiting": self._threads.count_paused(_MOST_COUNTED)}

    def inbox(self, before: str | None) -> Data:
        found, cursor = self._threads.page(Status.PAUSED, before, INBOX_PER_PAGE)
        return {"threads": [self._row(listed) for listed in found], "next": cursor}

    def _row(self, listed: Listed) -> Data:
        return self._settled(listed) if listed.is_settled else self._read(listed)

    def _read(self, listed: Listed) -> Data:
        try:
            thread = self._threads.read(listed)
        except CorruptJournalError:
            return {
                **listed.entry(),
                "next": {},
                "questions": [],
                "waits": [],
                "error": "Its journal is damaged.",
            }
        return {
            **listed.entry(),
            **graph_of(self._context, thread),
            **asked(thread),
            "next": Counter(thread.next()),
            "error": thread.error and thread.error.get("class"),
        }
