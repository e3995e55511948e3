"""What webhooks are still to be told of runs that have ended.

A notice is owed from the commit that ends its run's row, until it is delivered or that run is deleted.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from retoma._db import Database, Execute, Keys
from retoma._runs.tables import NOTICES, OWN_WEBHOOK
from retoma._runs.thread_table import now


class Notice(NamedTuple):
    id: str
    body: str
    attempts: int


class Notices:
    """Every method blocks, and every write is safe to repeat."""

    def __init__(self, database: Database) -> None:
        self._db = database

    def due(self, limit: int, *, own: bool) -> list[Notice]:
        """Those for the operator's webhook, or those for the runs' `own`."""
        where = f"due <= ? AND id {'' if own else 'NOT'} LIKE '%{OWN_WEBHOOK}'"
        sql = f"SELECT id, body, attempts FROM retoma_server_notices WHERE {where} ORDER BY due LIMIT ?"
        return [
            Notice(name, self._db.keys.unseal(NOTICES, "body", body, name), attempts)
            for name, body, attempts in self._db.query(sql, [now(), limit])
        ]

    def postpone(self, notice: Notice, seconds: float) -> None:
        args = [notice.attempts + 1, now() + int(seconds * 1e6), notice.id]
        self._db.execute("UPDATE retoma_server_notices SET attempts = ?, due = ? WHERE id = ?", args)

    def delivered(self, notice: Notice) -> None:
        self._db.execute("DELETE FROM retoma_server_notices WHERE id = ?", [notice.id])


# Parts of a transaction, which the queue shares.


def owe(execute: Execute, keys: Keys, bodies: Mapping[str, Any], due: int) -> None:
    """The bodies are by their notices' ids."""
    for name, body in bodies.items():
        row = [name, keys.seal(NOTICES, "body", json.dumps(body), name), due]
        execute("INSERT INTO retoma_server_notices VALUES (?, ?, 0, ?)", row)


def forget(execute: Execute, run_id: str) -> None:
    execute("DELETE FROM retoma_server_notices WHERE id IN (?, ?)", [run_id, run_id + OWN_WEBHOOK])
