"""Where events are kept: in a table beside the journal's, or in this process."""

from __future__ import annotations

import os
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field

from retoma._common.locks import RLock
from retoma._db import Database, Execute, Schema, Table
from retoma._journal.events import Event, Events

_TABLES = (
    """CREATE TABLE retoma_events (
        thread TEXT NOT NULL, number BIGINT NOT NULL, name TEXT NOT NULL, key TEXT, nonce TEXT NOT NULL,
        sent BIGINT NOT NULL, payload {blob} NOT NULL, PRIMARY KEY (thread, number))""",
    "CREATE INDEX retoma_events_by_name ON retoma_events (thread, name, number)",
    "CREATE UNIQUE INDEX retoma_events_by_key ON retoma_events (thread, name, key)",
)
_EVENTS = Table(
    "retoma_events",
    key=("thread", "number"),
    sealed=("payload",),
    bound_to=("thread", "name", "number"),
    of_thread="thread = ?",
)
SCHEMA = Schema("events", [_TABLES], tables=[_EVENTS])

_LAST_NUMBER = "SELECT coalesce(max(number), 0) FROM retoma_events WHERE thread = ?"
# Two senders that choose the same number collide, so numbers are committed in order.
_ADD = """
    INSERT INTO retoma_events (thread, number, name, key, nonce, sent, payload)
    VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING number"""
_BY_KEY = "SELECT nonce FROM retoma_events WHERE thread = ? AND name = ? AND key = ?"
_BY_NONCE = "SELECT 1 FROM retoma_events WHERE thread = ? AND name = ? AND number > ? AND nonce = ?"


class SqlEvents(Events):
    """The table is made by the first sender, so a database with no events stays as it is."""

    def __init__(self, journal: Database) -> None:
        self._journal = journal
        self._reader: Database | None = None
        self._writer: Database | None = None

    def _for_reading(self) -> Database:
        self._reader = self._reader or self._journal.beside(SCHEMA, read_only=True)
        return self._reader

    def _for_writing(self) -> Database:
        if self._writer is None:
            self._journal.migrate()  # the trigger is on its table
            writer = self._journal.beside(SCHEMA)
            if self._writer is None:
                self._writer = writer
            else:  # another thread was quicker
                writer.close()
        return self._writer

    def migrate(self) -> None:
        self._for_writing()

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def add(self, thread_id: str, event: Event) -> bool:
        nonce = os.urandom(8).hex()  # to know our own row, if a commit's answer is lost and `work` repeats
        sent = int(event.sent * 1e6)
        before = self.count(thread_id)

        def work(execute: Execute) -> bool:
            while not execute(_BY_NONCE, [thread_id, event.name, before, nonce]):
                if event.key is not None and execute(_BY_KEY, [thread_id, event.name, event.key]):
                    return False
                number = execute(_LAST_NUMBER, [thread_id])[0][0] + 1
                payload = self._journal.keys.seal(
                    _EVENTS, "payload", event.payload, thread_id, event.name, number
                )
                if execute(_ADD, [thread_id, number, event.name, event.key, nonce, sent, payload]):
                    break
            return True

        return self._for_writing().write(work)

    def has_had(self, thread_id: str, name: str, key: str) -> bool:
        return bool(self._for_reading().query(_BY_KEY, [thread_id, name, key]))

    def count(self, thread_id: str) -> int:
        found = self._for_reading().query(_LAST_NUMBER, [thread_id])
        return int(found[0][0]) if found else 0

    def counts(self) -> dict[str, int]:
        return dict(
            self._for_reading().query("SELECT thread, max(number) FROM retoma_events GROUP BY thread")
        )

    def names(self, thread_id: str) -> Sequence[str]:
        sql = "SELECT DISTINCT name FROM retoma_events WHERE thread = ?"
        return [name for (name,) in self._for_reading().query(sql, [thread_id])]

    def after(self, thread_id: str, name: str, number: int, limit: int) -> Sequence[Event]:
        rows = self._for_reading().query(
            "SELECT key, payload, sent, number FROM retoma_events "
            "WHERE thread = ? AND name = ? AND number > ? ORDER BY number LIMIT ?",
            [thread_id, name, number, limit],
        )
        events = []
        for key, stored, sent, number in rows:
            payload = self._journal.keys.unseal(_EVENTS, "payload", stored, thread_id, name, number)
            events.append(Event(name, key, payload, sent / 1e6, number))
        return events


@dataclass(slots=True)
class _Sent:
    count: int = 0
    by_name: dict[str, list[Event]] = field(default_factory=dict)
    keys: set[tuple[str, str | None]] = field(default_factory=set)


class MemoryEvents(Events):
    def __init__(self) -> None:
        self._threads: dict[str, _Sent] = {}
        self._lock = RLock()

    def _sent(self, thread_id: str) -> _Sent:
        return self._threads.get(thread_id) or _Sent()

    def add(self, thread_id: str, event: Event) -> bool:
        with self._lock:
            if event.key is not None and self.has_had(thread_id, event.name, event.key):
                return False
            sent = self._threads.setdefault(thread_id, _Sent())
            sent.count += 1
            sent.keys.add((event.name, event.key))
            sent.by_name.setdefault(event.name, []).append(event._replace(number=sent.count))
            return True

    def has_had(self, thread_id: str, name: str, key: str) -> bool:
        return (name, key) in self._sent(thread_id).keys

    def count(self, thread_id: str) -> int:
        return self._sent(thread_id).count

    def counts(self) -> dict[str, int]:
        with self._lock:
            return {thread_id: sent.count for thread_id, sent in self._threads.items()}

    def names(self, thread_id: str) -> Sequence[str]:
        return list(self._sent(thread_id).by_name)

    def after(self, thread_id: str, name: str, number: int, limit: int) -> Sequence[Event]:
        events = self._sent(thread_id).by_name.get(name, [])
        start = bisect_right(events, number, key=lambda event: event.number)
        return events[start : start + limit]

    def drop(self, thread_id: str) -> None:
        with self._lock:
            self._threads.pop(thread_id, None)
