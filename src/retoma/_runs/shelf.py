"""The runs of the queue that have long to wait. They hold no thread of a process, no lease and no slot.

    scheduled   it is to begin at its `due` time, and leaves its thread to others until then
    sleeping    it has begun, and none of its tasks has anything to do before its `due` time
    behind      its thread's run sleeps. It has no due time until that one has ended

Nobody reads the shelf as a whole. Each server asks an index for the runs of its graphs that are due, and
takes as many in hand as it has room for. So the shelf needs no handing over when a server dies.

Every change locks the thread's row first, which keeps a run from being left behind one that has ended.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import StrEnum

from retoma._db import Database, Execute, marks
from retoma._runs import thread_table as threads
from retoma._runs.submitting import Job
from retoma._runs.thread_table import now

_HEAD_START = 5_000_000  # µs for which a due run is left to the server that has its secrets in memory
_DUE = "due <= ? AND (server IN ('', ?) OR due <= ?)"
_SLEEPER = "SELECT 1 FROM retoma_server_runs WHERE thread = ? AND status = 'sleeping'"


class Shelved(StrEnum):
    """Stored in the place of a row's status. Clients see pending or running."""

    SCHEDULED = "scheduled"
    SLEEPING = "sleeping"
    BEHIND = "behind"


class Shelf:
    """As one server uses it. Every method blocks. Due times are stored in µs, by the journal's `clock`."""

    def __init__(
        self, database: Database, clock: Callable[[], float], server: str, graphs: Sequence[str]
    ) -> None:
        self._db, self._clock, self._server, self._graphs = database, clock, server, graphs

    def put_to_sleep(self, run_id: str, job: Job, seq: int, until: float, *, has_secrets: bool) -> bool:
        """False if the run has been cancelled, or its thread has moved on from record `seq`."""
        # An update, for its lock: whoever moves the thread on after this finds the row asleep, and rouses it.
        unchanged = "UPDATE retoma_threads SET seq = seq WHERE id = ? AND salt = ? AND seq <= ? RETURNING 1"
        change = "status = 'sleeping', due = ?, server = ?, salt = ?, seq = ?, share = NULL"
        where = "id = ? AND status IN ('running', 'sleeping') AND cancelled = 0"
        args = [int(until * 1e6), keeper(self._server, has_secrets=has_secrets), job.salt, job.seq, run_id]

        def work(execute: Execute) -> bool:
            threads.lock(execute, job.thread_id, now())
            if not execute(unchanged, [job.thread_id, job.salt, seq]):
                return False
            sleeps = execute(f"UPDATE retoma_server_runs SET {change} WHERE {where} RETURNING 1", args)
            hold_those_behind(execute, job.thread_id)
            return bool(sleeps)

        return self._db.write(work)

    def has_due(self) -> bool:
        where = f"graph IN {marks(self._graphs)} AND {_DUE}"
        args = [*self._graphs, *self._due_arguments()]
        return bool(self._db.query(f"SELECT 1 FROM retoma_server_runs WHERE {where} LIMIT 1", args))

    def take_due(self, most: int) -> set[str]:
        """Take in hand the runs that have been due the longest. Returns their threads."""
        args = self._due_arguments()
        # One query for each graph, so that the index gives the order and the rest is never read.
        sql = (
            f"SELECT due, thread, id FROM retoma_server_runs WHERE graph = ? AND {_DUE} ORDER BY due LIMIT ?"
        )
        rows = [tuple(row) for graph in self._graphs for row in self._db.query(sql, [graph, *args, most])]
        due = [(thread_id, run_id) for _, thread_id, run_id in sorted(rows)[:most]]

        def work(execute: Execute) -> None:
            for thread_id, run_id in sorted(due):  # in one order, so that two servers cannot deadlock
                threads.lock(execute, thread_id, now())
                if execute(f"SELECT 1 FROM retoma_server_runs WHERE id = ? AND {_DUE}", [run_id, *args]):
                    take_off(execute, [run_id], self._server)
                    hold_those_behind(execute, thread_id)

        if due:
            self._db.write(work)
        return {thread_id for thread_id, _ in due}

    def _due_arguments(self) -> list[object]:
        moment = int(self._clock() * 1e6)
        return [moment, self._server, moment - _HEAD_START]


def keeper(server: str, *, has_secrets: bool) -> str:
    """The server that a shelved row names. With none, it is for whichever looks first."""
    return server if has_secrets else ""


# Parts of a transaction, which the queue shares.


def take_off(execute: Execute, run_ids: Sequence[str], server: str) -> None:
    change = "status = CASE status WHEN 'sleeping' THEN 'running' ELSE 'pending' END, due = NULL, server = ?"
    where = f"id IN {marks(run_ids)} AND status IN ('scheduled', 'sleeping', 'behind')"
    execute(f"UPDATE retoma_server_runs SET {change} WHERE {where}", [server, *run_ids])


def hold_those_behind(execute: Execute, thread_id: str) -> None:
    where = f"thread = ? AND status = 'pending' AND cancelled = 0 AND EXISTS ({_SLEEPER})"
    execute(f"UPDATE retoma_server_runs SET status = 'behind' WHERE {where}", [thread_id] * 2)


def release_those_behind(execute: Execute, thread_id: str) -> None:
    """Once a run has ended. They go back to their own servers, or to whoever takes over from those."""
    where = f"thread = ? AND status = 'behind' AND NOT EXISTS ({_SLEEPER})"
    execute(f"UPDATE retoma_server_runs SET status = 'pending' WHERE {where}", [thread_id] * 2)
