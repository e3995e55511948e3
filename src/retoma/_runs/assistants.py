"""Assistants: served graphs with saved settings, in numbered versions of which one is current.

Each served graph has an assistant of its own, which is stored only once it is changed. A version never
changes. Everything but the ids is sealed, so searches read the assistants and filter them here.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from retoma._db import Database, Execute, Schema, Table
from retoma._runs.graphs import assistant_id
from retoma._runs.request import WorkRequest
from retoma._runs.thread_table import now

Json = dict[str, Any]

_TABLES = (
    "CREATE TABLE retoma_assistants (id TEXT PRIMARY KEY, version BIGINT NOT NULL, created BIGINT NOT NULL)",
    """CREATE TABLE retoma_assistant_versions (
        assistant TEXT NOT NULL, version BIGINT NOT NULL, created BIGINT NOT NULL, settings TEXT NOT NULL,
        PRIMARY KEY (assistant, version))""",
)
_VERSION = ("assistant", "version")
VERSIONS = Table("retoma_assistant_versions", key=_VERSION, sealed=("settings",), bound_to=_VERSION)
SCHEMA = Schema("assistants", [_TABLES], tables=[VERSIONS])

_SELECT = """SELECT a.id, v.version, a.created, v.created, v.settings
    FROM retoma_assistants a JOIN retoma_assistant_versions v ON v.assistant = a.id"""
_CURRENT = f"{_SELECT} AND v.version = a.version"
_SETTINGS = ("graph", "name", "description", "config", "context", "metadata")  # these names are stored


class Assistant(NamedTuple):
    """At one of its versions."""

    id: str
    graph: str
    name: str
    description: str | None = None
    config: Mapping[str, Any] = {}
    context: Mapping[str, Any] = {}
    metadata: Mapping[str, Any] = {}
    version: int = 1
    created: int = 0
    updated: int = 0  # when this version was made

    @property
    def is_a_graphs_own(self) -> bool:
        return self.id == assistant_id(self.graph)

    @property
    def for_a_run(self) -> Json:
        """What a run keeps of it, so that no later change reaches that run."""
        return {"id": self.id, "version": self.version, "config": self.config, "context": self.context}

    def request(self, thread_id: str) -> WorkRequest:
        """One that has only its settings."""
        return WorkRequest(thread_id, None, self.graph, assistant=self.for_a_run)


class Assistants:
    """Every method blocks, and every write is safe to repeat."""

    def __init__(self, host: Database, graphs: Sequence[str]) -> None:
        self._db = host.beside(SCHEMA, read_only=not graphs)
        started, system = now(), {"created_by": "system"}
        own = [Assistant(assistant_id(name), name, name, metadata=system) for name in graphs]
        self._own = {one.id: one._replace(created=started, updated=started) for one in own}

    def close(self) -> None:
        self._db.close()

    def get(self, id_or_graph: str) -> Assistant | None:
        wanted = own if (own := assistant_id(id_or_graph)) in self._own else id_or_graph
        stored = self._read(self._db.query(f"{_CURRENT} WHERE a.id = ?", [wanted]))
        return stored[0] if stored else self._own.get(wanted)

    def all(self) -> list[Assistant]:
        """The newest first, and last the graphs' own, in the order in which those were named."""
        stored = {one.id: one for one in self._read(self._db.query(f"{_CURRENT} ORDER BY a.created DESC"))}
        own = [stored.pop(one.id, one) for one in self._own.values()]
        return [*stored.values(), *own]

    def versions(self, assistant: Assistant) -> list[Assistant]:
        """The newest first."""
        rows = self._db.query(f"{_SELECT} WHERE a.id = ? ORDER BY v.version DESC", [assistant.id])
        return self._read(rows) or [assistant]

    def create(self, assistant: Assistant) -> bool:
        """False if its id is taken."""
        created = now()
        assistant = assistant._replace(created=created, updated=created)
        return not self.get(assistant.id) and self._db.write(lambda execute: self._add(execute, assistant))

    def update(self, found: Assistant, change: Callable[[Assistant], Assistant]) -> Assistant | None:
        """Add the version that `change` makes of the current one. None if it has been deleted."""
        updated = now()

        def work(execute: Execute) -> Assistant | None:
            if found.id in self._own:
                self._add(execute, self._own[found.id])
            lock = "UPDATE retoma_assistants SET version = version WHERE id = ? RETURNING 1"
            if not execute(lock, [found.id]):
                return None
            [current] = self._read(execute(f"{_CURRENT} WHERE a.id = ?", [found.id]))
            if current.updated == updated:
                return current
            latest = "SELECT MAX(version) FROM retoma_assistant_versions WHERE assistant = ?"
            new = change(current)._replace(version=execute(latest, [found.id])[0][0] + 1, updated=updated)
            self._add_version(execute, new)
            execute("UPDATE retoma_assistants SET version = ? WHERE id = ?", [new.version, new.id])
            return new

        return self._db.write(work)

    def make_current(self, assistant: Assistant) -> None:
        sql = "UPDATE retoma_assistants SET version = ? WHERE id = ?"
        self._db.execute(sql, [assistant.version, assistant.id])

    def delete(self, assistant: Assistant) -> None:
        def work(execute: Execute) -> None:
            execute("DELETE FROM retoma_assistants WHERE id = ?", [assistant.id])
            execute("DELETE FROM retoma_assistant_versions WHERE assistant = ?", [assistant.id])

        self._db.write(work)

    def _add(self, execute: Execute, new: Assistant) -> bool:
        insert = "INSERT INTO retoma_assistants VALUES (?, 1, ?) ON CONFLICT (id) DO NOTHING RETURNING 1"
        if execute(insert, [new.id, new.created]):
            self._add_version(execute, new)
        return bool(
            execute("SELECT 1 FROM retoma_assistants WHERE id = ? AND created = ?", [new.id, new.created])
        )

    def _add_version(self, execute: Execute, new: Assistant) -> None:
        settings = json.dumps({name: getattr(new, name) for name in _SETTINGS})
        sealed = self._db.keys.seal(VERSIONS, "settings", settings, new.id, new.version)
        row = [new.id, new.version, new.updated, sealed]
        execute("INSERT INTO retoma_assistant_versions VALUES (?, ?, ?, ?)", row)

    def _read(self, rows: Iterable[Any]) -> list[Assistant]:
        found = []
        for whose, version, created, updated, sealed in rows:
            settings = json.loads(self._db.keys.unseal(VERSIONS, "settings", sealed, whose, version))
            known = {name: settings[name] for name in _SETTINGS}
            found.append(Assistant(whose, **known, version=version, created=created, updated=updated))
        return found
