"""Creating a component's tables, and refusing those of another format."""

from __future__ import annotations

import sqlite3
from collections.abc import Sequence
from typing import NamedTuple

from retoma._db.sqlite.opening import file_of
from retoma.errors import StorageError


class Schema(NamedTuple):
    component: str
    version: int
    statements: Sequence[str]

    def is_current(self, conn: sqlite3.Connection) -> bool:
        if not conn.execute("SELECT 1 FROM sqlite_master WHERE name = 'retoma_formats'").fetchall():
            return False
        find = "SELECT version FROM retoma_formats WHERE component = ?"
        rows = conn.execute(find, (self.component,)).fetchall()
        if rows and (found := rows[0][0]) != self.version:
            is_newer = found > self.version
            advice = "Upgrade retoma." if is_newer else "Open it with the release that wrote it."
            raise StorageError(
                f"The {self.component} in {file_of(conn)!r} has format {found}, "
                f"{'newer' if is_newer else 'older'} than format {self.version}, which this release reads. "
                f"Nothing was changed. {advice}"
            )
        return bool(rows)

    def create(self, conn: sqlite3.Connection) -> None:
        """To be called inside a transaction."""
        if self.is_current(conn):  # another process got the lock first
            return
        conn.execute(
            "CREATE TABLE IF NOT EXISTS retoma_formats (component TEXT PRIMARY KEY, version INTEGER NOT NULL)"
        )
        for statement in self.statements:
            conn.execute(statement)
        conn.execute("INSERT INTO retoma_formats VALUES (?, ?)", (self.component, self.version))
