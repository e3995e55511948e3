"""Shared rate limits as rows of a table, timed by the database's clock.

Those who must wait find that out by reading, so a call costs one write however many compete for it.
"""

from __future__ import annotations

import math
import time
from functools import partial

from retoma._db import Database, Execute, Schema
from retoma._io.drivers import Program
from retoma._io.requests import Blocking
from retoma._journal.limits import Answer, Rule, SharedLimits, Slot

SCHEMA = Schema(
    "table of rate limits",
    [
        [
            """CREATE TABLE retoma_limits (
                name TEXT PRIMARY KEY, next_start DOUBLE PRECISION NOT NULL,
                gap DOUBLE PRECISION NOT NULL, changed DOUBLE PRECISION NOT NULL)"""
        ]
    ],
)
_NOW = {
    "sqlite": "(julianday('now') - 2440587.5) * 86400",  # that Julian day is the start of 1970
    "postgres": "extract(epoch FROM clock_timestamp())::float8",
}
# The update changes nothing. It locks the row, which Postgres's other writers then wait for.
_LOCK = "INSERT INTO retoma_limits VALUES (?, 0, 0, 0) ON CONFLICT (name) DO UPDATE SET name = excluded.name"
_SAVE = "UPDATE retoma_limits SET next_start = ?, gap = ?, changed = ? WHERE name = ?"
_LONGEST_SILENCE = (
    1.0  # seconds between looks, so that one who is cancelled as it asks delays nobody for long
)


class SqlLimits(SharedLimits):
    def __init__(self, journal: Database) -> None:
        super().__init__()
        self._journal = journal
        self._table: Database | None = None
        self._read = (
            f"SELECT next_start, gap, changed, {_NOW[journal.dialect.name]} FROM retoma_limits WHERE name = ?"
        )
        self._ask_at: dict[str, float] = {}  # by name, on this process's monotonic clock
        self._taken_until: dict[str, float] = {}  # likewise; what the table said when it was last asked

    def open(self) -> Database:
        """The table is created by the first limit that is used, so most databases never have it."""
        if self._table is None:
            opened = self._journal.beside(SCHEMA)  # outside the lock, which an event loop also takes
            with self._lock:
                self._table = self._table or opened
            if self._table is not opened:
                opened.close()
        return self._table

    def close(self) -> None:
        if self._table:
            self._table.close()

    def take(self, name: str, gap: float) -> Program[Answer]:
        """One task asks for the whole process. The others, of which there may be thousands, wait here."""
        with self._lock:
            now = time.monotonic()
            if (wait := self._ask_at.get(name, -math.inf) - now) > 0:
                return Answer(max(wait, self._taken_until.get(name, now) - now))
            self._ask_at[name] = now + min(gap, _LONGEST_SILENCE)
        answer = yield from super().take(name, gap)
        self._taken_until[name] = time.monotonic() + (answer.wait or gap)
        if answer.wait:
            self._ask_at[name] = time.monotonic() + min(answer.wait, _LONGEST_SILENCE)
        return answer

    def _apply(self, name: str, rule: Rule) -> Program[Answer]:
        answer: Answer = yield Blocking(partial(self._decide, name, rule))
        return answer

    def _decide(self, name: str, rule: Rule) -> Answer:
        table = self.open()
        if rows := table.query(self._read, [name]):
            slot, answer = _judge(rule, *rows[0])
            if slot == rows[0][:3]:
                return answer
        return table.write(partial(self._change, name, rule))

    def _change(self, name: str, rule: Rule, execute: Execute) -> Answer:
        """If this is repeated after it has committed, one turn goes unused."""
        execute(_LOCK, [name])
        [row] = execute(self._read, [name])
        slot, answer = _judge(rule, *row)
        execute(_SAVE, [*slot, name])
        return answer


def _judge(rule: Rule, next_start: float, gap: float, changed: float, now: float) -> tuple[Slot, Answer]:
    if now < changed:  # the clock was set back, which must not lengthen the wait
        next_start, changed = now + (next_start - changed), now
    return rule(Slot(next_start, gap, changed), now)
