"""The threads that the API knows: the journal's, with their metadata, and those that have not run yet."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import StrEnum
from itertools import islice
from time import time_ns
from typing import Any, NamedTuple

from retoma._common.containment import contains
from retoma._db import Database, Execute, Keys, marks
from retoma._db.tables import deletions
from retoma._io.drivers import Program
from retoma._journal.backend import Thread
from retoma._runs import tags as tagging
from retoma._runs.request import Ttl
from retoma._runs.tables import IN_HAND, KEEPS_BUSY, LEFT_OVER, OPEN, THREADS
from retoma._threads.catalog import Listed, stored_as
from retoma._threads.status import Status
from retoma._threads.views import status_of
from retoma.checkpoint._sql import THREAD, SqlBackend
from retoma.errors import ThreadBusyError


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
_MADE_OUTSIDE = "__made_outside"  # in stored metadata: the thread had records before it had a row
_IDS_PER_READ = 2000
_ALL = 2**31
_TAGS_PER_WRITE = 500
_HAS_RECORDS = "EXISTS (SELECT 1 FROM retoma_threads WHERE id = ? AND seq > 0)"
_UNUSED = "blank = 1 AND NOT EXISTS (SELECT 1 FROM retoma_threads WHERE id = t.id AND seq > 0)"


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
    ids: Sequence[str] | None = None
    metadata: Mapping[str, Any] = {}  # a part of it, at any depth
    status: ThreadStatus | None = None
    sort_by: str = "updated_at"  # or created_at, thread_id or status
    descending: bool = True
    allows: Callable[[Head], bool] | None = None  # one more condition, which is asked last

    @property
    def by_creation(self) -> bool:
        return self.sort_by == "created_at"


def now() -> int:
    return time_ns() // 1000


class ThreadTable:
    def __init__(self, sql: Database, backend: SqlBackend) -> None:
        self._sql, self._backend = sql, backend

    def get(self, thread_id: str) -> Head | None:
        return next(iter(self._heads([thread_id])), None)

    def has_tags(self) -> bool:
        return bool(self._sql.query("SELECT 1 FROM retoma_server_tags LIMIT 1"))

    def graph_name(self, thread_id: str) -> str | None:
        rows = self._sql.query("SELECT metadata FROM retoma_server_threads WHERE id = ?", [thread_id])
        name = _metadata(self._sql.keys, thread_id, rows[0][0]).get("graph_id") if rows else None
        return name if isinstance(name, str) else None

    def create(
        self, thread_id: str, metadata: Mapping[str, Any], ttl: Ttl | None = None
    ) -> Program[Head | None]:
        """None if the thread exists."""
        created = now()
        stored = self._sql.keys.seal(THREADS, "metadata", json.dumps(metadata), thread_id) if metadata else ""
        add = (
            f"INSERT INTO retoma_server_threads SELECT ?, ?, ?, 1 WHERE NOT {_HAS_RECORDS} "
            "ON CONFLICT DO NOTHING RETURNING 1"
        )

        def work(execute: Execute) -> bool:
            while not execute(add, [thread_id, stored, created, thread_id]):
                if not _forget_if_deleted(execute, thread_id):  # then this may be a repeat of our own commit
                    ours = "SELECT 1 FROM retoma_server_threads WHERE id = ? AND created = ?"
                    return bool(execute(ours, [thread_id, created]))
            _add_tags(execute, thread_id, metadata)
            if ttl:
                set_ttl(execute, thread_id, ttl)
            return True

        if not (yield from self._sql.writing(work)):
            return None
        return Head(thread_id, ThreadStatus.IDLE, created, created, dict(metadata), None)

    def update(
        self, thread_id: str, metadata: Mapping[str, Any], created: int, ttl: Ttl | None = None
    ) -> None:
        def work(execute: Execute) -> None:
            lock(execute, thread_id, created)
            merge_metadata(execute, self._sql.keys, thread_id, metadata)
            mark_if_used(execute, thread_id)
            if ttl:
                set_ttl(execute, thread_id, ttl)

        self._sql.write(work)

    def search(self, search: Search, limit: int = _ALL, offset: int = 0) -> list[Head]:
        return list(islice(self._matches(search, limit + offset), offset, offset + limit))

    def count(self, search: Search) -> int:
        if search != Search():
            return sum(1 for _ in self._matches(search, _ALL))
        used = self._backend.database.query("SELECT COUNT(*) FROM retoma_threads WHERE seq > 0")
        unused = self._sql.query(f"SELECT COUNT(*) FROM retoma_server_threads t WHERE {_UNUSED}")
        return sum(count for (count,) in [*used, *unused])

    def _matches(self, search: Search, expected: int) -> Iterator[Head]:
        """Tags only narrow a search. The metadata itself decides."""
        for head in self._candidates(search, expected):
            if contains(head.metadata, dict(search.metadata)) and (not search.allows or search.allows(head)):
                yield head

    def _candidates(self, search: Search, count: int) -> Iterator[Head]:
        """In order. The first `count` are read, and then ever more, for as long as more are taken."""
        tags = tagging.needed_for(search.metadata)
        known = search.ids if search.ids is not None else self._with_rarest(tags)
        if known is not None or search.sort_by in ("thread_id", "status"):  # no index has that order
            count = _ALL
        seen: set[str] = set()
        while True:
            found = self._heads(self._foremost(search, tags, count) if known is None else known)
            heads = [head for head in found if search.status in (None, head.status)]
            heads.sort(key=lambda head: _order(head, search), reverse=search.descending)
            yield from (head for head in heads[:count] if head.id not in seen)
            if len(heads) < count:
                return
            seen.update(head.id for head in heads[:count])
            count *= 4

    def _with_rarest(self, tags: Sequence[Sequence[str]]) -> list[str] | None:
        for choices in tags:
            sql = f"SELECT thread FROM retoma_server_tags WHERE tag IN {marks(choices)} LIMIT ?"
            if len(rows := self._sql.query(sql, [*choices, _RARE])) < _RARE:
                return [row[0] for row in rows]
        return None

    def _foremost(self, search: Search, tags: Sequence[Sequence[str]], count: int) -> list[str]:
        """Ids that include the first `count` matches, each read from an index in the order asked for."""
        found = []
        if search.status:  # its runs make a thread busy, whatever the journal says so far
            found = [
                row[0] for row in self._sql.query(f"SELECT thread FROM retoma_server_runs WHERE {IN_HAND}")
            ]
        count += len(found)
        way = "DESC" if search.descending else "ASC"
        has_one = " AND EXISTS (SELECT 1 FROM retoma_server_tags WHERE tag IN {} AND thread = t.id)"
        tagged = "".join(has_one.format(marks(choices)) for choices in tags)
        wanted = [tag for choices in tags for tag in choices]
        order = f"number {way}" if search.by_creation else f"updated {way}, number {way}"
        for status in _journal_statuses(search.status):
            where, args = ("status = ?", [status]) if status else ("seq > 0", [])
            if status == Status.DONE and search.by_creation:
                where = "status || '' = ?"  # most are done: walk them, rather than sort by that index
            most = _ALL if status == Status.RUNNING else count  # only their owners tell busy from crashed
            sql = f"SELECT id FROM retoma_threads t WHERE {where}{tagged} ORDER BY {order} LIMIT ?"
            found += [row[0] for row in self._backend.database.query(sql, [*args, *wanted, most])]
        sql = f"SELECT id FROM retoma_server_threads t WHERE {_UNUSED}{tagged} ORDER BY created {way} LIMIT ?"
        return found + [row[0] for row in self._sql.query(sql, [*wanted, count])]

    def _heads(self, thread_ids: Iterable[str]) -> list[Head]:
        wanted = list(dict.fromkeys(thread_ids))
        pages = (wanted[start : start + _IDS_PER_READ] for start in range(0, len(wanted), _IDS_PER_READ))
        return [head for page in pages for head in self._read(page)]

    def _read(self, page: list[str]) -> Iterable[Head]:
        # Runs first: one that ends meanwhile has by then left its outcome in the journal.
        among, query = marks(page), self._sql.query
        in_use = f"SELECT DISTINCT thread FROM retoma_server_runs WHERE {KEEPS_BUSY} AND thread IN {among}"
        busy = {row[0] for row in query(in_use, page)}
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
                is_served = row is not None and not metadata.pop(_MADE_OUTSIDE, False)
                yield Head(thread_id, status, created, updated, metadata, journal, is_served)

    def _listed(self, row: Thread) -> Listed:
        # Asking who holds a thread costs a query, and only a running one may turn out to have crashed.
        status = status_of(self._backend, row) if row.status == Status.RUNNING else Status(row.status)
        return Listed.of(row, status)


def _journal_statuses(status: ThreadStatus | None) -> Sequence[str | None]:
    return [stored_as(name) for name, shown in _STATUSES.items() if shown == status] or [None]


def _order(head: Head, search: Search) -> tuple[str, int, int]:
    first = {"thread_id": head.id, "status": head.status}.get(search.sort_by, "")
    if head.journal is None:
        return first, head.created, 0
    return first, head.journal.created if search.by_creation else head.updated, head.journal.row.number


def _metadata(keys: Keys, thread_id: str, stored: str) -> dict[str, Any]:
    """A new row has none."""
    return json.loads(keys.unseal(THREADS, "metadata", stored, thread_id)) if stored else {}


# Parts of a transaction, which the table of runs shares.


class Standing(NamedTuple):
    """A thread, as a transaction that has locked it finds it."""

    is_new: bool  # the lock has made its row
    is_blank: bool
    metadata: str  # as it is stored
    status: str | None  # the journal's, if it has records
    has_open_runs: bool
    latest_run: str | None
    has_the_run: bool  # the one that was asked about

    @property
    def exists(self) -> bool:
        return self.status is not None or (self.is_blank and not self.is_new)

    @property
    def is_at_rest(self) -> bool:
        """Whether it is plain, with no look at its records or its owner, that nothing keeps it busy."""
        return not self.has_open_runs and self.status in (None, Status.DONE)


def lock(execute: Execute, thread_id: str, created: int) -> None:
    """Make sure of the thread's row, and hold it until the transaction ends."""
    execute(
        "INSERT INTO retoma_server_threads VALUES (?, '', ?, 1) "
        "ON CONFLICT (id) DO UPDATE SET blank = retoma_server_threads.blank",
        [thread_id, created],
    )


def lock_for_run(execute: Execute, thread_id: str, run_id: str, created: int) -> Standing:
    # On Postgres, only a statement that begins after the lock sees all that its last holder wrote.
    # The lock returns nothing, so that the two share a round trip.
    # The `+ 0` keeps a plan that was made while one thread had all the runs from walking the whole table.
    facts = f"""SELECT created, blank, metadata,
        (SELECT status FROM retoma_threads WHERE id = ? AND seq > 0),
        EXISTS (SELECT 1 FROM retoma_server_runs WHERE thread = ? AND {OPEN}),
        (SELECT id FROM retoma_server_runs WHERE thread = ? ORDER BY number + 0 DESC LIMIT 1),
        EXISTS (SELECT 1 FROM retoma_server_runs WHERE id = ?)
        FROM retoma_server_threads WHERE id = ?"""

    def look() -> Standing:
        lock(execute, thread_id, created)
        args = [thread_id, thread_id, thread_id, run_id, thread_id]
        [(since, blank, metadata, *found)] = execute(facts, args)
        return Standing(since == created, bool(blank), metadata, *found)

    standing = look()
    if standing.is_blank or standing.status is not None:
        return standing
    _forget_if_deleted(execute, thread_id)
    return look()


def merge_metadata(
    execute: Execute, keys: Keys, thread_id: str, more: Mapping[str, Any], standing: Standing | None = None
) -> None:
    """A `standing` saves a read, if nothing has been merged since it was taken."""
    if standing:
        stored, has_records = standing.metadata, standing.status is not None
    else:
        sql = f"SELECT metadata, {_HAS_RECORDS} FROM retoma_server_threads WHERE id = ?"
        [(stored, has_records)] = execute(sql, [thread_id] * 2)
    old = _metadata(keys, thread_id, stored)
    metadata = {**old, **more}
    if not stored and has_records:
        metadata[_MADE_OUTSIDE] = True
    if (new := json.dumps(metadata)) != json.dumps(old):  # as text, since 1 == True
        sealed = keys.seal(THREADS, "metadata", new, thread_id)
        execute("UPDATE retoma_server_threads SET metadata = ? WHERE id = ?", [sealed, thread_id])
        if stored:
            execute("DELETE FROM retoma_server_tags WHERE thread = ?", [thread_id])
        _add_tags(execute, thread_id, metadata)


def _add_tags(execute: Execute, thread_id: str, metadata: Mapping[str, Any]) -> None:
    tags = iter(tagging.of(metadata))
    while rows := [(tag, thread_id) for tag in islice(tags, _TAGS_PER_WRITE)]:
        places = ", ".join(map(marks, rows))
        execute(f"INSERT INTO retoma_server_tags VALUES {places}", [value for row in rows for value in row])


def set_ttl(execute: Execute, thread_id: str, ttl: Ttl) -> None:
    """See `expiry.py`."""
    execute("DELETE FROM retoma_server_expiries WHERE thread = ?", [thread_id])
    row = [thread_id, ttl.strategy, float(ttl.minutes), now() + int(ttl.minutes * 6e7)]
    execute("INSERT INTO retoma_server_expiries VALUES (?, ?, ?, ?, 0)", row)


def clear_metadata(execute: Execute, thread_id: str) -> None:
    execute("UPDATE retoma_server_threads SET metadata = '' WHERE id = ?", [thread_id])
    execute("DELETE FROM retoma_server_tags WHERE thread = ?", [thread_id])


def own(execute: Execute, keys: Keys, thread_id: str, metadata: Mapping[str, Any], *, is_new: bool) -> None:
    """For a user's run on a thread that did not exist when that was allowed."""
    if is_new:
        merge_metadata(execute, keys, thread_id, metadata)
        return
    [(stored,)] = execute("SELECT metadata FROM retoma_server_threads WHERE id = ?", [thread_id])
    if not contains(_metadata(keys, thread_id, stored), dict(metadata)):
        raise ThreadBusyError(f"Thread {thread_id!r} was created by another request just now.")


def mark_used(execute: Execute, thread_id: str) -> None:
    execute("UPDATE retoma_server_threads SET blank = 0 WHERE id = ?", [thread_id])


def mark_if_used(execute: Execute, thread_id: str) -> None:
    execute(f"UPDATE retoma_server_threads SET blank = 0 WHERE id = ? AND {_HAS_RECORDS}", [thread_id] * 2)


def _forget_if_deleted(execute: Execute, thread_id: str) -> bool:
    """Rows are left if a run was open then, or an older release did it. A new thread must inherit nothing.

    Returns whether that has freed the id.
    """
    left = f"SELECT 1 FROM retoma_server_threads WHERE id = ? AND blank = 0 AND NOT {_HAS_RECORDS}"
    if not execute(left, [thread_id] * 2):
        return False
    for statement in deletions(LEFT_OVER):
        execute(statement, [thread_id] * statement.count("?"))
    return not execute(left, [thread_id] * 2)
