"""Which paused threads to look at, and when.

The database itself adds an alarm whenever a thread pauses or gets an event, in the same transaction. So it
does not matter which process did that, nor whether that process is still there a moment later. Such an alarm
is *unsorted*: any server or worker may read its thread, and replace it by one that names who has the graph
and when the thread is due.

An alarm is only a reason to look, so one too many is harmless. Rows are added and deleted, never changed, and
whoever deletes one has read its thread after reading the row. So none is lost, and no run waits on a lock.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from retoma._db import Execute, Only, Schema, Table, marks, trigger
from retoma.checkpoint._sql import SqlBackend

UNSORTED = ""
_ADD = "INSERT INTO retoma_alarms (thread, owner, due)"
_TABLES: Sequence[str | Only] = (
    """CREATE TABLE retoma_alarms (
        number {serial}, thread TEXT NOT NULL, owner TEXT NOT NULL, due BIGINT NOT NULL)""",
    "CREATE INDEX retoma_alarms_by_time ON retoma_alarms (owner, due)",
    "CREATE INDEX retoma_alarms_by_thread ON retoma_alarms (thread)",
    *trigger(
        "retoma_alarm_on_pause",
        "UPDATE OF status ON retoma_threads",
        "NEW.status = 'paused'",
        f"{_ADD} VALUES (NEW.id, '', 0)",
    ),
    *trigger(
        "retoma_alarm_on_event", "INSERT ON retoma_events", "TRUE", f"{_ADD} VALUES (NEW.thread, '', 0)"
    ),
    f"{_ADD} SELECT id, '', 0 FROM retoma_threads WHERE status = 'paused'",
)
SCHEMA = Schema("alarms", [_TABLES], tables=[Table("retoma_alarms", of_thread="thread = ?")])


class Alarm(NamedTuple):
    thread: str
    owner: str
    due: float  # by the journal's clock, or 0 for at once


class Alarms:
    """Every method blocks."""

    def __init__(self, backend: SqlBackend, *, read_only: bool = False) -> None:
        if not read_only:
            backend.events.migrate()  # the triggers are on its table, and on the journal's
        self._db = backend.database.beside(SCHEMA, read_only=read_only)

    def close(self) -> None:
        self._db.close()

    def due(self, owners: Sequence[str], now: float, most: int) -> dict[int, str]:
        """Their threads, by the alarms' numbers."""
        sql = f"SELECT number, thread FROM retoma_alarms WHERE owner IN {marks(owners)} AND due <= ? LIMIT ?"
        return dict(self._db.query(sql, [*owners, int(now * 1e6), most]))

    def replace(self, numbers: Sequence[int], alarms: Sequence[Alarm]) -> None:
        def work(execute: Execute) -> None:
            execute(f"DELETE FROM retoma_alarms WHERE number IN {marks(numbers)}", numbers)
            for thread, owner, due in alarms:
                row = [thread, owner, int(due * 1e6)]
                # One that is due already may be in another's hands, and about to be deleted.
                same = "SELECT 1 FROM retoma_alarms WHERE thread = ? AND owner = ? AND due = ? AND due > 0"
                if not execute(same, row):
                    execute(f"{_ADD} VALUES (?, ?, ?)", row)

        self._db.write(work)
