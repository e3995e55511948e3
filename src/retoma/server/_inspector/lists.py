"""Pages of threads, and the inbox. A page costs the same however many threads there are."""

from __future__ import annotations

from collections import Counter
from functools import lru_cache

from retoma._runs.thread_table import Head, Search
from retoma._threads.catalog import Listed
from retoma._threads.status import Status
from retoma._threads.views import Data
from retoma.errors import CorruptJournalError
from retoma.server._context import Context
from retoma.server._inspector.overview import asked, graph_of
from retoma.server._service import Service

THREADS_PER_PAGE = 40
INBOX_PER_PAGE = 20
_MOST_COUNTED = 100


class Lists:
    def __init__(self, context: Context) -> None:
        self._context, self._threads = context, context.threads
        self._settled = lru_cache(4 * THREADS_PER_PAGE)(self._read)

    def threads(self, service: Service | None, status: str | None, before: str | None) -> Data:
        found, cursor = self._page(service, status, before, THREADS_PER_PAGE)
        rows = [{**self._row(listed), "questions": []} for listed in found]
        waiting, _ = self._page(service, Status.PAUSED, None, _MOST_COUNTED)
        return {"threads": rows, "next": cursor, "waiting": len(waiting)}

    def inbox(self, service: Service | None, before: str | None) -> Data:
        found, cursor = self._page(service, Status.PAUSED, before, INBOX_PER_PAGE)
        return {"threads": [self._row(listed) for listed in found], "next": cursor}

    def _page(
        self, service: Service | None, status: str | None, before: str | None, size: int
    ) -> tuple[list[Listed], str | None]:
        """A user's threads are found by their metadata, and the operator's in the journal."""
        if service is None:
            return self._threads.page(status, before, size)
        access = service.access
        last = tuple(map(int, before.split("."))) if before else None

        def is_listed(head: Head) -> bool:
            if not (head.journal and access.sees_thread(head) and status in (None, head.journal.status)):
                return False
            return last is None or head.position < last

        heads = service.threads.search(Search(metadata=access.searched({}), allows=is_listed), size + 1)
        found = [head.journal for head in heads[:size] if head.journal]
        return found, ".".join(map(str, heads[size - 1].position)) if len(heads) > size else None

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
