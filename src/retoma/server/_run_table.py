"""The runs that the server has accepted, in the order of their turns, and the notices that it owes."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from retoma._db import Database, Execute, marks
from retoma._runs.submitting import Job
from retoma.server import _thread_table as threads
from retoma.server._sql import ACTIVE
from retoma.server._thread_table import now

Json = dict[str, Any]
_COLUMNS = (
    "id, thread, graph, owner, created, updated, settings, status, salt, seq, error, cancelled, strikes"
)


class Run(NamedTuple):
    id: str
    thread: str
    graph: str
    owner: str  # the server that sees it through
    created: int
    updated: int
    settings: Json  # the request, without its input and its secrets
    status: str = "pending"
    job: Job | None = None  # its submission in the journal, once its turn has come
    error: Json | None = None
    cancelled: bool = False
    strikes: int = 0  # how many times in a row the server died while this run was on probation

    @property
    def active(self) -> bool:
        return self.status in ("pending", "running")


class Notice(NamedTuple):
    id: str
    body: str
    attempts: int


class RunTable:
    def __init__(self, sql: Database) -> None:
        self._sql = sql

    def _select(self, where: str, args: Sequence[Any]) -> list[Run]:
        rows = self._sql.query(f"SELECT {_COLUMNS} FROM retoma_server_runs r WHERE {where}", args)
        return [_as_run(*row) for row in rows]

    def get(self, run_id: str) -> Run | None:
        return next(iter(self._select("id = ?", [run_id])), None)

    def given(self, run_id: str) -> Json | None:
        """The `input` and `command` of a run, until it ends."""
        rows = self._sql.query("SELECT given FROM retoma_server_runs WHERE id = ?", [run_id])
        return json.loads(rows[0][0]) if rows and rows[0][0] else None

    def of_thread(self, thread_id: str, status: str | None, limit: int, offset: int = 0) -> list[Run]:
        """Newest first."""
        where, args = ("thread = ? AND status = ?", [status]) if status else ("thread = ?", [])
        return self._select(
            f"{where} ORDER BY number DESC LIMIT ? OFFSET ?", [thread_id, *args, limit, offset]
        )

    def last_begun(self, thread_id: str) -> Run | None:
        """The newest that has had its turn."""
        where = "thread = ? AND salt IS NOT NULL ORDER BY number DESC LIMIT 1"
        return next(iter(self._select(where, [thread_id])), None)

    def active(self, thread_id: str) -> list[Run]:
        """Oldest first."""
        return self._select(f"thread = ? AND {ACTIVE} ORDER BY number", [thread_id])

    def due(self, owner: str) -> list[tuple[str, bool]]:
        """A server's runs that are first on their thread or cancelled, as an id and whether cancelled."""
        sql = f"SELECT id, thread, owner, cancelled FROM retoma_server_runs WHERE {ACTIVE} ORDER BY number"
        first: dict[str, str] = {}
        return [
            (run_id, bool(cancelled))
            for run_id, thread, whose, cancelled in self._sql.query(sql)
            if (first.setdefault(thread, run_id) == run_id or cancelled) and whose == owner
        ]

    def add(self, run: Run, given: Json, metadata: Mapping[str, Any], *, follows: str | None) -> bool:
        """With `follows`, only if that is still the id of the thread's latest run, or "" for none."""

        def work(execute: Execute) -> bool:
            threads.forget_if_deleted(execute, run.thread)
            threads.lock(execute, run.thread, run.created)
            if execute("SELECT 1 FROM retoma_server_runs WHERE id = ?", [run.id]):
                return True
            newest = "SELECT id FROM retoma_server_runs WHERE thread = ? ORDER BY number DESC LIMIT 1"
            if follows is not None and execute(newest, [run.thread]) not in ([], [(follows,)]):
                return False
            row = [*run[:6], json.dumps(run.settings), run.status, json.dumps(given)]
            columns = "id, thread, graph, owner, created, updated, settings, status, given"
            execute(f"INSERT INTO retoma_server_runs ({columns}) VALUES {marks(row)}", row)
            threads.merge_metadata(execute, run.thread, metadata)
            return True

        return self._sql.write(work)

    def begin(self, run: Run, job: Job) -> Run:
        run = run._replace(status="running", job=job, updated=now())

        def work(execute: Execute) -> None:
            threads.mark_if_used(execute, run.thread)
            change = "status = 'running', salt = ?, seq = ?, updated = ?"
            args = [job.salt, job.seq, run.updated, run.id]
            execute(f"UPDATE retoma_server_runs SET {change} WHERE id = ? AND {ACTIVE}", args)

        self._sql.write(work)
        return run

    def end(self, run: Run, notice: Json | None) -> None:
        """The notice is owed from the same commit on, so that no crash can come between the two."""

        def work(execute: Execute) -> None:
            change = "status = ?, error = ?, updated = ?, given = NULL"
            args = [run.status, run.error and json.dumps(run.error), run.updated, run.id]
            ended = execute(
                f"UPDATE retoma_server_runs SET {change} WHERE id = ? AND {ACTIVE} RETURNING 1", args
            )
            if ended and notice:
                row = [run.id, json.dumps(notice), run.updated]
                execute("INSERT INTO retoma_server_notices VALUES (?, ?, 0, ?)", row)

        self._sql.write(work)

    def cancel(self, run_ids: Sequence[str]) -> None:
        where = f"id IN {marks(run_ids)} AND {ACTIVE}"
        self._sql.execute(f"UPDATE retoma_server_runs SET cancelled = 1 WHERE {where}", run_ids)

    def set_strikes(self, run_id: str, strikes: int) -> None:
        self._sql.execute("UPDATE retoma_server_runs SET strikes = ? WHERE id = ?", [strikes, run_id])

    def owners(self) -> set[str]:
        return {
            row[0] for row in self._sql.query(f"SELECT DISTINCT owner FROM retoma_server_runs WHERE {ACTIVE}")
        }

    def take_over(self, dead: str, owner: str, graphs: Sequence[str]) -> list[Run]:
        """A dead server's runs of these graphs, and any of its runs that only waits to be cancelled."""
        where = f"{ACTIVE} AND owner = ? AND (graph IN {marks(graphs)} OR cancelled = 1)"
        if runs := self._select(f"{where} ORDER BY number", [dead, *graphs]):
            self._sql.execute(
                f"UPDATE retoma_server_runs SET owner = ? WHERE {where}", [owner, dead, *graphs]
            )
            mine = {run_id for run_id, _ in self.due(owner)}
            return [run._replace(owner=owner) for run in runs if run.id in mine]
        return []

    def due_notices(self, limit: int) -> list[Notice]:
        sql = "SELECT id, body, attempts FROM retoma_server_notices WHERE due <= ? ORDER BY due LIMIT ?"
        return [Notice(*row) for row in self._sql.query(sql, [now(), limit])]

    def postpone(self, notice: Notice, seconds: float) -> None:
        args = [notice.attempts + 1, now() + int(seconds * 1e6), notice.id]
        self._sql.execute("UPDATE retoma_server_notices SET attempts = ?, due = ? WHERE id = ?", args)

    def delivered(self, notice: Notice) -> None:
        self._sql.execute("DELETE FROM retoma_server_notices WHERE id = ?", [notice.id])


def _as_run(*row: Any) -> Run:
    run_id, thread, graph, owner, created, updated, settings, status, salt, seq, error, cancelled, strikes = (
        row
    )
    job = Job(thread, salt, seq) if salt else None
    outcome = error and json.loads(error)
    return Run(
        run_id,
        thread,
        graph,
        owner,
        created,
        updated,
        json.loads(settings),
        status,
        job,
        outcome,
        bool(cancelled),
        strikes,
    )
