"""Looking through the journal's threads by part of an id, by status, time and metadata, newest first.

SQL narrows the search as far as it can: by the journal's own columns, and by the tags of the metadata that a
server keeps. A thread that no server has tagged passes that test, and is left to the caller, which can read
its records.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from retoma._db import marks
from retoma._journal.backend import Backend, Thread
from retoma._runs import tags
from retoma._runs.thread_table import Head, Search, ThreadTable
from retoma._threads.catalog import Listed, stored_as
from retoma._threads.status import Status
from retoma._threads.views import status_of
from retoma.checkpoint._sql import THREAD, SqlBackend

Position = tuple[int, int]
"""A thread's place in the order: when it was updated, and its number."""
_Conditions = list[tuple[str, Sequence[Any]]]
_FIRST_BATCH, _LARGEST_BATCH = 64, 2000
_TAGS = "SELECT 1 FROM retoma_server_tags WHERE thread = t.id"


class Wanted(NamedTuple):
    status: str | None = None
    id_part: str = ""  # in any letter case
    since: int | None = None  # when it was last updated, in µs
    until: int | None = None
    metadata: Sequence[Sequence[Mapping[str, Any]]] = ()  # it holds one part of each group


def position_of(listed: Listed) -> Position:
    return listed.updated, listed.row.number


def find(
    backend: Backend, table: ThreadTable | None, wanted: Wanted, before: Position | None = None
) -> Iterator[tuple[Listed, Head | None]]:
    """With a `table`, each comes with what the server knows of it. The caller checks the metadata."""
    conditions = _conditions(wanted, has_tags=bool(table and wanted.metadata and table.has_tags()))
    size = _FIRST_BATCH
    while True:
        rows = _select(backend, wanted.status, conditions, before, size)
        heads = (
            {head.id: head for head in table.search(Search(ids=[row.id for row in rows]))} if table else {}
        )
        for row in rows:
            # Asking who holds a thread costs a query, and only a running one may turn out to have crashed.
            status = status_of(backend, row) if row.status == Status.RUNNING else Status(row.status)
            if wanted.status in (None, status):
                yield Listed.of(row, status), heads.get(row.id)
        if len(rows) < size:
            return
        before, size = (rows[-1].updated, rows[-1].number), min(size * 4, _LARGEST_BATCH)


def _select(
    backend: Backend, status: str | None, conditions: _Conditions, before: Position | None, size: int
) -> Sequence[Thread]:
    if not conditions:
        return backend.threads(
            stored_as(status), size, before and Thread(before[1], "", "", "", 0, 0, before[0])
        )
    assert isinstance(backend, SqlBackend)  # as any server's is
    given = [("seq > 0", ()), *conditions]
    given += [("status = ?", [stored_as(status)])] if status else []
    given += [("(updated, number) < (?, ?)", before)] if before else []
    where = " AND ".join(condition for condition, _ in given)
    sql = f"SELECT {THREAD} FROM retoma_threads t WHERE {where} ORDER BY updated DESC, number DESC LIMIT ?"
    found = backend.database.query(sql, [*(value for _, values in given for value in values), size])
    return [Thread(*row) for row in found]


def _conditions(wanted: Wanted, *, has_tags: bool) -> _Conditions:
    literal = wanted.id_part.replace("!", "!!").replace("%", "!%").replace("_", "!_")
    optional = {
        "LOWER(id) LIKE LOWER(?) ESCAPE '!'": f"%{literal}%" if literal else None,
        "updated >= ?": wanted.since,
        "updated < ?": wanted.until,
    }
    conditions: _Conditions = [
        (condition, [value]) for condition, value in optional.items() if value is not None
    ]
    for parts in wanted.metadata if has_tags else ():
        needed = [tags.needed_for(part) for part in parts]
        if all(needed):
            choices = [tag for groups in needed for tag in groups[0]]
            conditions.append(
                (f"(EXISTS ({_TAGS} AND tag IN {marks(choices)}) OR NOT EXISTS ({_TAGS}))", choices)
            )
    return conditions
