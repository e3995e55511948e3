"""The crons that servers have accepted, each with the time of its next firing.

Every edit and every firing raises a row's revision, and applies only to the revision that it has read. So of
two servers that see the same firing one makes it, and a cron that has just been changed or deleted does not
fire as it was.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from retoma._db import Database, Execute, Schema, Table, marks

Json = dict[str, Any]

_TABLES = (
    # `due` is in seconds, and null if there is no next firing. `mirrored` says that Temporal is up to date.
    """CREATE TABLE retoma_crons (
        id TEXT PRIMARY KEY, graph TEXT NOT NULL, thread TEXT, created BIGINT NOT NULL,
        updated BIGINT NOT NULL, due BIGINT, revision BIGINT NOT NULL, mirrored INTEGER NOT NULL DEFAULT 0,
        history TEXT NOT NULL, definition TEXT NOT NULL)""",
    "CREATE INDEX retoma_due_crons ON retoma_crons (due)",
    "CREATE INDEX retoma_crons_by_thread ON retoma_crons (thread)",
    "CREATE INDEX retoma_crons_by_graph ON retoma_crons (graph, mirrored)",
)
_CRONS = Table(
    "retoma_crons", key=("id",), sealed=("definition", "history"), bound_to=("id",), of_thread="thread = ?"
)
SCHEMA = Schema("crons", [_TABLES], tables=[_CRONS])
_COLUMNS = "id, graph, thread, created, updated, due, revision, history, definition"


class Definition(NamedTuple):
    """What its maker asked for. The names here and in `History` are stored."""

    assistant_id: str
    schedule: str
    timezone: str | None
    end_time: float | None
    enabled: bool
    on_run_completed: str | None  # None on a thread
    payload: Json  # the body of each run
    metadata: Json
    user: Json | None


class History(NamedTuple):
    last_run: Json | None = None
    skipped: int = 0  # firings that made no run
    last_skip: Json | None = None


class Cron(NamedTuple):
    id: str
    graph: str
    thread: str | None
    created: int
    updated: int
    due: int | None
    revision: int
    history: History
    definition: Definition


class CronTable:
    """Every method blocks. Every write is safe to repeat."""

    def __init__(self, host: Database, *, read_only: bool = False) -> None:
        self._db = host.beside(SCHEMA, read_only=read_only)
        self.keys = host.keys

    def close(self) -> None:
        self._db.close()

    def get(self, cron_id: str) -> Cron | None:
        return next(iter(self._select("id = ?", [cron_id])), None)

    def all(self, thread_id: str | None = None) -> list[Cron]:
        """Or those of one thread. The newest first."""
        where, args = ("1 = 1", []) if thread_id is None else ("thread = ?", [thread_id])
        return self._select(f"{where} ORDER BY created DESC, id", args)

    def due(self, graphs: Sequence[str], moment: float) -> list[str]:
        sql = f"SELECT id FROM retoma_crons WHERE due <= ? AND graph IN {marks(graphs)} ORDER BY due"
        return [cron_id for (cron_id,) in self._db.query(sql, [int(moment), *graphs])]

    def add(self, cron: Cron) -> None:
        row = [*cron[:-2], self._sealed(cron, "history"), self._sealed(cron, "definition")]
        self._db.execute(
            f"INSERT INTO retoma_crons ({_COLUMNS}) VALUES {marks(row)} ON CONFLICT DO NOTHING", row
        )

    def edit(self, cron: Cron) -> bool:
        """False if the row has changed since it was read."""
        values = {"updated": cron.updated, "definition": self._sealed(cron, "definition"), "mirrored": 0}
        return _revise(self._db.execute, cron, values)

    def move_on(self, cron: Cron, execute: Execute | None = None) -> bool:
        """Store its due time and history, in the given transaction if any. False if the row has changed."""
        return _revise(execute or self._db.execute, cron, {"history": self._sealed(cron, "history")})

    def delete(self, cron_id: str) -> None:
        self._db.execute("DELETE FROM retoma_crons WHERE id = ?", [cron_id])

    # For a fleet

    def has_any(self, graph: str) -> bool:
        return bool(self._db.query("SELECT 1 FROM retoma_crons WHERE graph = ? LIMIT 1", [graph]))

    def unmirrored(self, graph: str) -> list[Cron]:
        return self._select("graph = ? AND mirrored = 0", [graph])

    def note_mirrored(self, cron: Cron) -> None:
        """If it has been edited since, this copy may have replaced a newer one, so it is mirrored again."""
        sql = "UPDATE retoma_crons SET mirrored = CASE updated WHEN ? THEN 1 ELSE 0 END WHERE id = ?"
        self._db.execute(sql, [cron.updated, cron.id])

    def _sealed(self, cron: Cron, column: str) -> str:
        return self.keys.seal(_CRONS, column, json.dumps(getattr(cron, column)._asdict()), cron.id)

    def _select(self, where: str, args: Sequence[Any]) -> list[Cron]:
        rows = self._db.query(f"SELECT {_COLUMNS} FROM retoma_crons WHERE {where}", args)
        return [self._as_cron(Cron(*row)) for row in rows]

    def _as_cron(self, stored: Any) -> Cron:
        def opened(column: str) -> Any:
            return json.loads(self.keys.unseal(_CRONS, column, getattr(stored, column), stored.id))

        return Cron._make([*stored[:-2], History(**opened("history")), Definition(**opened("definition"))])


def _revise(execute: Execute, cron: Cron, values: Json) -> bool:
    changes = "".join(f"{name} = ?, " for name in values)
    sql = f"""UPDATE retoma_crons SET {changes} due = ?, revision = revision + 1
        WHERE id = ? AND revision = ? RETURNING 1"""
    return bool(execute(sql, [*values.values(), cron.due, cron.id, cron.revision]))
