"""The runs that servers have accepted, in the order of their turns.

A row is written when its run is accepted, when its turn comes, and when it has ended. A run that can begin at
once is accepted as running, which saves one of those.

    pending   it waits behind another on its thread, or for room on its server
    running   it has been started. Whether the journal has it yet is the journal's to say
    success, error, interrupted   a copy of how it ended. Its input is dropped, since the journal has it

A pending or running row is *in hand*: its server looks at it every second. One that has long to wait is put
on the shelf, which `shelf.py` describes. Accepting a run needs no lease, so it works while any process runs
the thread.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from retoma._db import Database, Execute, Keys, Rider, marks
from retoma._io.drivers import Program
from retoma._runs import notices, shelf
from retoma._runs import thread_table as threads
from retoma._runs.queued_run import (
    COLUMNS,
    SHOWN_AS,
    Cancel,
    Json,
    QueuedRun,
    RunStatus,
    as_input,
    as_run,
    sealed,
    stored_input,
    stored_settings,
)
from retoma._runs.request import WorkRequest
from retoma._runs.shelf import Shelved
from retoma._runs.tables import IN_HAND, KEEPS_BUSY, OPEN, RUNS
from retoma._runs.thread_table import now

Also = Callable[[Execute], None] | None
"""More for a commit to write."""


AT_REST = "at rest"
"""For `Queue.add`, in the place of the run to follow."""


class _NotAtRest(Exception):
    """It undoes the transaction, whose lock may have made a row."""


class Entry(NamedTuple):
    """What a dispatcher needs to choose among its runs. The oldest sorts first."""

    number: int
    id: str
    thread: str
    is_first: bool  # on its thread
    is_running: bool
    cancelled: bool
    deaths: int  # see `crashes.py`


class Load(NamedTuple):
    """The open runs of one graph that have one stored status."""

    graph: str
    status: str
    runs: int = 0
    waiting: int = 0  # those that are pending, or past their due time
    since: int = 0  # when the first of those began to wait


class Queue:
    """Every method but `add` blocks. Every write is safe to repeat."""

    def __init__(self, database: Database) -> None:
        self._db = database
        self._keys = database.keys

    def _select(self, where: str, args: Sequence[Any]) -> list[QueuedRun]:
        rows = self._db.query(f"SELECT {COLUMNS} FROM retoma_server_runs WHERE {where}", args)
        return [as_run(self._keys, row) for row in rows]

    def get(self, run_id: str) -> QueuedRun | None:
        return next(iter(self._select("id = ?", [run_id])), None)

    def input_of(self, run_id: str) -> Any:
        """Raises `KeyError` once the run has ended."""
        rows = self._db.query("SELECT given, thread, id FROM retoma_server_runs WHERE id = ?", [run_id])
        if not (rows and rows[0][0]):
            raise KeyError(run_id)
        return as_input(**json.loads(self._keys.unseal(RUNS, "given", *rows[0])))

    def of_thread(self, thread_id: str, status: str | None, limit: int, offset: int = 0) -> list[QueuedRun]:
        """Newest first."""
        stored = [status, *(name for name, shown in SHOWN_AS.items() if shown == status)] if status else []
        where = f"thread = ? AND status IN {marks(stored)}" if status else "thread = ?"
        return self._select(
            f"{where} AND cancelled < {Cancel.ROLLED_BACK:d} ORDER BY number DESC LIMIT ? OFFSET ?",
            [thread_id, *stored, limit, offset],
        )

    def latest_id(self, thread_id: str) -> str:
        """Empty if the thread has no run."""
        return _latest_id(self._db.query, thread_id)

    def last_begun(self, thread_id: str) -> QueuedRun | None:
        """The newest that got into the journal, and was not rolled back."""
        where = f"thread = ? AND salt IS NOT NULL AND cancelled < {Cancel.ROLLBACK:d}"
        return next(iter(self._select(f"{where} ORDER BY number DESC LIMIT 1", [thread_id])), None)

    def open_on(self, thread_id: str) -> list[QueuedRun]:
        """Those that have not ended, oldest first."""
        return self._select(f"thread = ? AND {OPEN} ORDER BY number", [thread_id])

    def all_open(self) -> list[QueuedRun]:
        """Of every thread, oldest first."""
        return self._select(f"{OPEN} ORDER BY number", [])

    def first_on(self, thread_id: str) -> QueuedRun | None:
        """The run that keeps the thread busy."""
        where = f"thread = ? AND {KEEPS_BUSY} ORDER BY status IN ('pending', 'behind'), number LIMIT 1"
        return next(iter(self._select(where, [thread_id])), None)

    def load(self) -> list[Load]:
        """Each part is read from an index, so that ended runs cost nothing."""
        asleep = "SELECT thread FROM retoma_server_runs WHERE due IS NOT NULL AND status = 'sleeping'"
        parts = {
            IN_HAND: "CASE WHEN status = 'pending' THEN updated END",
            f"due IS NOT NULL AND NOT ({IN_HAND})": f"CASE WHEN due BETWEEN 1 AND {now()} THEN due END",
            f"status = 'behind' AND thread IN ({asleep})": "due",  # they have none
        }
        return [
            Load(*row)
            for where, since in parts.items()
            for row in self._db.query(
                f"SELECT graph, status, COUNT(*), COUNT({since}), COALESCE(MIN({since}), 0) "
                f"FROM retoma_server_runs WHERE {where} GROUP BY graph, status"
            )
        ]

    def entries(self, server: str) -> list[Entry]:
        """The runs that a server has in hand, oldest first."""
        return self._entries(server, IN_HAND, [])

    def outline(self, server: str) -> list[tuple[str, str, int]]:
        """Of the same runs in no order, only the id, the thread and `cancelled`, which costs far less."""
        sql = f"SELECT id, thread, cancelled FROM retoma_server_runs WHERE {IN_HAND} AND server = ?"
        return self._db.query(sql, [server])

    def entries_to_act_on(self, server: str, thread_ids: Sequence[str]) -> list[Entry]:
        """Those on some threads, without the many that may only be waiting behind another."""
        on_them = f"thread IN {marks(thread_ids)} AND {IN_HAND}"
        oldest = f"SELECT MIN(number) FROM retoma_server_runs WHERE {on_them} GROUP BY thread"
        where = f"{on_them} AND (status = 'running' OR cancelled > 0 OR number IN ({oldest}))"
        return self._entries(server, where, [*thread_ids, *thread_ids])

    def _entries(self, server: str, where: str, args: Sequence[Any]) -> list[Entry]:
        columns = "number, id, thread, status, server, cancelled, deaths"
        # Sorted here, since for an ORDER BY the database may walk all the runs in hand.
        rows = sorted(self._db.query(f"SELECT {columns} FROM retoma_server_runs WHERE {where}", args))
        running = {run_id: thread for _, run_id, thread, status, *_ in rows if status == RunStatus.RUNNING}
        first = {thread: run_id for _, run_id, thread, *_ in reversed(rows)}
        # One that was scheduled is older than those that have begun meanwhile, and yet waits for them.
        first |= {thread: run_id for run_id, thread in running.items()}
        return [
            Entry(number, run_id, thread, first[thread] == run_id, run_id in running, bool(cancelled), deaths)
            for number, run_id, thread, _, whose, cancelled, deaths in rows
            if whose == server
        ]

    def add(
        self,
        run: QueuedRun,
        input: Any,
        server: str,
        *,
        follows: str | None,
        due: float | None = None,
        rider: Rider | None = None,
    ) -> Program[bool]:
        """Only if `follows` is still the thread's `latest_id`. With None, it is added anyway.

        With `AT_REST` the caller has read nothing, and it is added only to a thread that plainly can take it.
        With a `due` time it goes straight to the shelf. The runs that its strategy displaces are cancelled in
        the same commit.
        """
        values = {
            "id": run.id,
            "thread": run.thread,
            "graph": run.graph,
            "server": server,
            "created": run.created,
            "updated": run.updated,
            "status": run.status.value,
            "settings": sealed(self._keys, run, "settings", stored_settings(run)),
            "given": sealed(self._keys, run, "given", stored_input(input)),
        }
        if due is not None:
            keeper = shelf.keeper(server, has_secrets=bool(run.request.withheld))
            values |= {"status": Shelved.SCHEDULED.value, "due": int(due * 1e6), "server": keeper}

        def work(execute: Execute) -> bool:
            request = run.request
            thread = threads.lock_for_run(execute, run.thread, run.id, run.created)
            if thread.has_the_run:
                return True
            if follows == AT_REST and not (thread.is_at_rest and (thread.exists or request.create_thread)):
                raise _NotAtRest
            if (owned := request.thread_metadata) is not None:
                threads.own(execute, self._keys, run.thread, owned, is_new=thread.is_new)
            if follows not in (None, AT_REST) and thread.latest_run not in (None, follows):
                return False
            if request.claim:
                request.claim(execute, request)
            if how := displacement(request.when_busy) if follows is None else None:
                others = execute(
                    f"SELECT id FROM retoma_server_runs WHERE thread = ? AND {OPEN}", [run.thread]
                )
                _cancel(execute, [run_id for (run_id,) in others], server, how)
            if request.ttl and not thread.exists:  # one that exists keeps its own
                threads.set_ttl(execute, run.thread, request.ttl)
            row = list(values.values())
            execute(f"INSERT INTO retoma_server_runs ({', '.join(values)}) VALUES {marks(row)}", row)
            may_have_merged = request.claim or owned is not None
            threads.merge_metadata(
                execute, self._keys, run.thread, request.labels, None if may_have_merged else thread
            )
            if run.status == RunStatus.PENDING and thread.has_open_runs:
                shelf.hold_those_behind(execute, run.thread)
            return True

        try:
            return (yield from self._db.writing(work, rider))
        except _NotAtRest:
            return False

    def start(self, run: QueuedRun) -> QueuedRun:
        """Mark it as running, and note its submission if it has one."""
        run = run._replace(status=RunStatus.RUNNING, updated=now())
        self._db.write(lambda execute: _update(execute, self._keys, run))
        return run

    def end(self, run: QueuedRun, owed: Mapping[str, Json] | None, also: Also = None) -> bool:
        """Whether this call ended it. The notices that are `owed`, by id, share its commit."""

        def work(execute: Execute) -> bool:
            if also:
                also(execute)
            threads.mark_if_used(execute, run.thread)
            ended = _update(execute, self._keys, run)
            if ended and run.error:
                _empty_if_deleted(execute, self._keys, run)
            shelf.release_those_behind(execute, run.thread)
            if ended and owed:
                notices.owe(execute, self._keys, owed, run.updated)
            return ended

        return self._db.write(work)

    def end_quietly(self, execute: Execute, run: QueuedRun) -> None:
        """What `end` does for a run that has records, no error and no notices, which takes no read.

        Its statements return a row if they ended the run.
        """
        threads.mark_used(execute, run.thread)
        _update(execute, self._keys, run)
        shelf.release_those_behind(execute, run.thread)

    def cancel(self, run_ids: Sequence[str], server: str, how: Cancel = Cancel.INTERRUPT) -> None:
        """Those that were on the shelf become this server's to end."""
        self._db.write(lambda execute: _cancel(execute, run_ids, server, how))

    def delete(self, run: QueuedRun) -> None:
        """Forget one that has ended, with the notices that are still owed for it."""

        def work(execute: Execute) -> None:
            notices.forget(execute, run.id)
            execute(f"DELETE FROM retoma_server_runs WHERE id = ? AND NOT ({OPEN})", [run.id])

        self._db.write(work)

    def leave(self, run: QueuedRun, server: str) -> None:
        """Make it nobody's, so that a server which has not tried it yet takes it over as from a dead one."""
        status = RunStatus.RUNNING if run.job else RunStatus.PENDING
        change = "server = '', status = ?, left_by = left_by || ?"
        self._db.execute(
            f"UPDATE retoma_server_runs SET {change} WHERE id = ? AND server = ? AND {IN_HAND}",
            [status.value, f"{server} ", run.id, server],
        )

    def note_deaths(self, run_id: str, deaths: int) -> None:
        self._db.execute("UPDATE retoma_server_runs SET deaths = ? WHERE id = ?", [deaths, run_id])

    # Servers

    def servers(self) -> set[str]:
        """Those that have runs in hand."""
        sql = f"SELECT DISTINCT server FROM retoma_server_runs WHERE {IN_HAND}"
        return {server for (server,) in self._db.query(sql)}

    def leases(self, prefix: str) -> list[str]:
        sql = "SELECT id FROM retoma_threads WHERE status = 'new' AND id LIKE ?"
        return [name for (name,) in self._db.query(sql, [f"{prefix}%"])]

    def take_over(self, dead: str, server: str, graphs: Sequence[str]) -> set[str]:
        """A dead server's runs of these graphs, and any of its runs that only waits to be cancelled."""
        can_run = f"graph IN {marks(graphs)} AND left_by NOT LIKE ?"
        where = f"{IN_HAND} AND server = ? AND (({can_run}) OR cancelled > 0)"
        args = [dead, *graphs, f"%{server} %"]
        if runs := self._select(where, args):
            self._db.execute(f"UPDATE retoma_server_runs SET server = ? WHERE {where}", [server, *args])
        return {run.id for run in runs}


def _update(execute: Execute, keys: Keys, run: QueuedRun) -> bool:
    """False if the row has ended already, is gone, or has a rollback to come that `run` knows nothing of."""
    salt, seq = (run.job.salt, run.job.seq) if run.job else (None, None)
    change = (
        "status = ?, due = NULL, error = ?, updated = ?, salt = COALESCE(?, salt), seq = COALESCE(?, seq)"
    )
    if not run.active:
        change += ", given = NULL"
    args = [
        run.status.value,
        run.error and sealed(keys, run, "error", run.error),
        run.updated,
        salt,
        seq,
        run.id,
    ]
    where = f"id = ? AND {OPEN}"
    if run.cancelled >= Cancel.ROLLBACK:
        change += f", cancelled = {run.cancelled:d}"
    elif not run.active:
        where += f" AND cancelled < {Cancel.ROLLBACK:d}"
    return bool(execute(f"UPDATE retoma_server_runs SET {change} WHERE {where} RETURNING 1", args))


def displacement(action: str) -> Cancel:
    """What a strategy, or a cancellation's action, does to a run that is in the way."""
    return {"interrupt": Cancel.INTERRUPT, "rollback": Cancel.ROLLBACK}.get(action, Cancel.NO)


def _cancel(execute: Execute, run_ids: Sequence[str], server: str, how: Cancel) -> None:
    for run_id in run_ids:
        where = f"id = ? AND {OPEN} AND cancelled < {how:d}"
        execute(f"UPDATE retoma_server_runs SET cancelled = {how:d} WHERE {where}", [run_id])
        shelf.take_off(execute, [run_id], server)


def _empty_if_deleted(execute: Execute, keys: Keys, run: QueuedRun) -> None:
    """A run whose thread was deleted under it stays, to tell its client so, and keeps nothing else."""
    exists = "SELECT 1 FROM retoma_threads WHERE id = ? AND salt = ?"
    if run.job is None or execute(exists, [run.thread, run.job.salt]):
        return
    bare = stored_settings(run._replace(request=WorkRequest(run.thread, None)))
    settings = sealed(keys, run, "settings", bare)
    execute("UPDATE retoma_server_runs SET settings = ? WHERE id = ?", [settings, run.id])
    # Otherwise the id has a new thread, and that is its metadata.
    if _latest_id(execute, run.thread) == run.id:
        threads.clear_metadata(execute, run.thread)


def _latest_id(execute: Execute, thread_id: str) -> str:
    rows = execute(
        "SELECT id FROM retoma_server_runs WHERE thread = ? ORDER BY number DESC LIMIT 1", [thread_id]
    )
    return str(rows[0][0]) if rows else ""
