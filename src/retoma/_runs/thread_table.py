"""The threads that the API knows: the journal's, with their metadata, and those that have not run yet."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from time import time_ns
from typing import Any, NamedTuple

from retoma._db import Database, Execute, Keys, marks
from retoma._db.tables import deletions
from retoma._journal import ids
from retoma._journal.backend import Thread
from retoma._runs.tables import IN_HAND, KEEPS_BUSY, SCHEMA, THREADS
from retoma._threads.catalog import Listed, stored_as
from retoma._threads.status import Status
from retoma._threads.views import status_of
from retoma.checkpoint._sql import THREAD, SqlBackend


class ThreadStatus(StrEnum):
    """In the protocol's words."""

    IDLE = "idle"
    BUSY = "busy"
    INTERRUPTED = "interrupted"
    ERROR = "error"


_STATUSES = {
    Status.DONE: ThreadStatus.IDLE,
    Status.QUEUED: ThreadStatus.BUSY,
    Status.RUNNING: ThreadStatus.BUSY,
    Status.SLEEPING: ThreadStatus.BUSY,
    Status.PAUSED: ThreadStatus.INTERRUPTED,
    Status.STOPPED: ThreadStatus.INTERRUPTED,
    Status.FAILED: ThreadStatus.ERROR,
    Status.CRASHED: ThreadStatus.ERROR,
}
_RARE = 2000  # a tag on fewer threads is looked up; for a common one, the newest threads are walked
_IDS_PER_READ = 2000


class Head(NamedTuple):
    """All that is known of a thread without reading its records."""

    id: str
    status: ThreadStatus
    created: int
    updated: int
    metadata: dict[str, Any]
    journal: Listed | None
    is_served: bool = True  # False if it was made outside a server

    @property
    def is_busy(self) -> bool:
        return self.status == ThreadStatus.BUSY


class Search(NamedTuple):
    ids: Sequence[str] | None
    metadata: Mapping[str, Any]
    status: ThreadStatus | None
    by_creation: bool
    descending: bool


def now() -> int:
    return time_ns() // 1000


class ThreadTable:
    def __init__(self, sql: Database, backend: SqlBackend) -> None:
        self._sql, self._backend = sql, backend

    def get(self, thread_id: str) -> Head | None:
        return next(iter(self._heads([thread_id])), None)

    def graph_name(self, thread_id: str) -> str | None:
        rows = self._sql.query("SELECT metadata FROM retoma_server_threads WHERE id = ?", [thread_id])
        name = _metadata(self._sql.keys, thread_id, rows[0][0]).get("graph_id") if rows else None
        return name if isinstance(name, str) else None

    def create(self, thread_id: str, metadata: Mapping[str, Any]) -> bool:
        """False if the thread exists."""
        created = now()

        def work(execute: Execute) -> bool:
            if execute("SELECT 1 FROM retoma_threads WHERE id = ? AND seq > 0", [thread_id]):
                return False
            forget_if_deleted(execute, thread_id)
            if lock(execute, thread_id, created) != created:
                return False
            merge_metadata(execute, self._sql.keys, thread_id, metadata)
            return True

        return self._sql.write(work)

    def update(self, thread_id: str, metadata: Mapping[str, Any], created: int) -> None:
        def work(execute: Execute) -> None:
            lock(execute, thread_id, created)
            merge_metadata(execute, self._sql.keys, thread_id, metadata)
            mark_if_used(execute, thread_id)

        self._sql.write(work)

    def search(self, search: Search, limit: int, offset: int) -> list[Head]:
        tags = [_tag(name, value) for name, value in search.metadata.items()]
        candidates = search.ids if search.ids is not None else self._with_rarest(tags)
        if candidates is None:
            candidates = self._foremost(search, tags, limit + offset)
        heads = [
            head
            for head in self._heads(candidates)
            if search.status in (None, head.status)
            and all(_tag(name, head.metadata.get(name, ...)) in tags for name in search.metadata)
        ]
        heads.sort(key=lambda head: _order(head, search.by_creation), reverse=search.descending)
        return heads[offset : offset + limit]

    def _with_rarest(self, tags: Sequence[str]) -> list[str] | None:
        for tag in tags:
            rows = self._sql.query(
                "SELECT thread FROM retoma_server_tags WHERE tag = ? LIMIT ?", [tag, _RARE]
            )
            if len(rows) < _RARE:
                return [row[0] for row in rows]
        return None

    def _foremost(self, search: Search, tags: Sequence[str], count: int) -> list[str]:
        """Ids that include the first `count` matches, each read from an index in the order asked for."""
        found = []
        if search.status:  # its runs make a thread busy, whatever the journal says so far
            found = [
                row[0] for row in self._sql.query(f"SELECT thread FROM retoma_server_runs WHERE {IN_HAND}")
            ]
        count += len(found)
        way = "DESC" if search.descending else "ASC"
        tagged = " AND EXISTS (SELECT 1 FROM retoma_server_tags WHERE tag = ? AND thread = t.id)" * len(tags)
        order = f"number {way}" if search.by_creation else f"updated {way}, number {way}"
        for status in _journal_statuses(search.status):
            where, args = ("status = ?", [status]) if status else ("seq > 0", [])
            if status == Status.DONE and search.by_creation:
                where = "status || '' = ?"  # most are done: walk them, rather than sort by that index
            most = 2**31 if status == Status.RUNNING else count  # only their owners tell busy from crashed
            sql = f"SELECT id FROM retoma_threads t WHERE {where}{tagged} ORDER BY {order} LIMIT ?"
            found += [row[0] for row in self._backend.database.query(sql, [*args, *tags, most])]
        unused = "blank = 1 AND NOT EXISTS (SELECT 1 FROM retoma_threads WHERE id = t.id AND seq > 0)"
        sql = f"SELECT id FROM retoma_server_threads t WHERE {unused}{tagged} ORDER BY created {way} LIMIT ?"
        return found + [row[0] for row in self._sql.query(sql, [*tags, count])]

    def _heads(self, thread_ids: Iterable[str]) -> list[Head]:
        wanted = list(dict.fromkeys(thread_ids))
        pages = (wanted[start : start + _IDS_PER_READ] for start in range(0, len(wanted), _IDS_PER_READ))
        return [head for page in pages for head in self._read(page)]

    def _read(self, page: list[str]) -> Iterable[Head]:
        # Runs first: one that ends meanwhile has by then left its outcome in the journal.
        among, query = marks(page), self._sql.query
        busy = {
            row[0]
            for row in query(
                f"SELECT thread FROM retoma_server_runs WHERE {KEEPS_BUSY} AND thread IN {among}", page
            )
        }
        own = f"SELECT id, metadata, created, blank FROM retoma_server_threads WHERE id IN {among}"
        rows = {row[0]: row[1:] for row in query(own, page)}
        found = self._backend.database.query(f"SELECT {THREAD} FROM retoma_threads WHERE id IN {among}", page)
        journals = {thread.id: self._listed(thread) for thread in map(Thread._make, found) if thread.seq}
        for thread_id in page:
            journal, row = journals.get(thread_id), rows.get(thread_id)
            stored, created, blank = row or ("", journal.created if journal else now(), False)
            if journal or blank or thread_id in busy:
                at_rest = _STATUSES[journal.status if journal else Status.DONE]
                status = ThreadStatus.BUSY if thread_id in busy else at_rest
                updated = journal.updated if journal else created
                metadata = _metadata(self._sql.keys, thread_id, stored)
                yield Head(thread_id, status, created, updated, metadata, journal, row is not None)

    def _listed(self, row: Thread) -> Listed:
        # Asking who holds a thread costs a query, and only a running one may turn out to have crashed.
        status = status_of(self._backend, row) if row.status == Status.RUNNING else Status(row.status)
        return Listed.of(row, status)


def _journal_statuses(status: ThreadStatus | None) -> Sequence[str | None]:
    return [stored_as(name) for name, shown in _STATUSES.items() if shown == status] or [None]


def _order(head: Head, by_creation: bool) -> tuple[int, int]:
    if head.journal is None:
        return head.created, 0
    return head.journal.created if by_creation else head.updated, head.journal.row.number


def _metadata(keys: Keys, thread_id: str, stored: str) -> dict[str, Any]:
    """A new row has none."""
    return json.loads(keys.unseal(THREADS, "metadata", stored, thread_id)) if stored else {}


def _tag(name: str, value: Any) -> str:
    return "" if value is ... else ids.digest(json.dumps([name, value], sort_keys=True))


# Parts of a transaction, which the table of runs shares.


def lock(execute: Execute, thread_id: str, created: int) -> int:
    """Make sure of the thread's row, hold it until the transaction ends, and say when it was created."""
    upsert = (
        "INSERT INTO retoma_server_threads VALUES (?, '', ?, 1) "
        "ON CONFLICT (id) DO UPDATE SET blank = retoma_server_threads.blank RETURNING created"
    )
    return int(execute(upsert, [thread_id, created])[0][0])


def merge_metadata(execute: Execute, keys: Keys, thread_id: str, more: Mapping[str, Any]) -> None:
    [(stored,)] = execute("SELECT metadata FROM retoma_server_threads WHERE id = ?", [thread_id])
    old = _metadata(keys, thread_id, stored)
    metadata = {**old, **more}
    if (new := json.dumps(metadata)) != json.dumps(old):  # as text, since 1 == True
        stored = keys.seal(THREADS, "metadata", new, thread_id)
        execute("UPDATE retoma_server_threads SET metadata = ? WHERE id = ?", [stored, thread_id])
        execute("DELETE FROM retoma_server_tags WHERE thread = ?", [thread_id])
        for name, value in metadata.items():
            execute("INSERT INTO retoma_server_tags VALUES (?, ?)", [_tag(name, value), thread_id])


def clear_metadata(execute: Execute, thread_id: str) -> None:
    execute("UPDATE retoma_server_threads SET metadata = '' WHERE id = ?", [thread_id])
    execute("DELETE FROM retoma_server_tags WHERE thread = ?", [thread_id])


def mark_if_used(execute: Execute, thread_id: str) -> None:
    used = "EXISTS (SELECT 1 FROM retoma_threads WHERE id = ? AND seq > 0)"
    execute(f"UPDATE retoma_server_threads SET blank = 0 WHERE id = ? AND {used}", [thread_id] * 2)


def forget_if_deleted(execute: Execute, thread_id: str) -> None:
    """Rows are left if a run was open then, or an older release did it. A new thread must inherit nothing."""
    gone = "NOT EXISTS (SELECT 1 FROM retoma_threads WHERE id = ? AND seq > 0)"
    if execute(f"SELECT 1 FROM retoma_server_threads WHERE id = ? AND blank = 0 AND {gone}", [thread_id] * 2):
        for statement in deletions(SCHEMA.tables):
            execute(statement, [thread_id] * statement.count("?"))
