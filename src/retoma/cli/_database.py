"""The journal that --db names, and the commands that lead back to it."""

from __future__ import annotations

import os
from contextlib import ExitStack
from itertools import islice
from typing import TYPE_CHECKING, Self, TypeVar

from retoma._common.reporting import nearest
from retoma._threads.catalog import Listed, Threads
from retoma._threads.report import Report
from retoma._threads.views import CheckpointView, ThreadView
from retoma.checkpoint._inside import backend_of, keep_key_of, stand_in_for
from retoma.checkpoint._open import is_postgres, journal_exists, open_checkpointer, printable, sqlite_name
from retoma.checkpoint.memory import InMemorySaver
from retoma.checkpoint.sqlite import SqliteSaver
from retoma.cli import _output as output
from retoma.cli._errors import UsageError
from retoma.cli._options import DEFAULT_DB

if TYPE_CHECKING:
    from collections.abc import Iterable
    from pathlib import Path

    from retoma._loading.hosting import ProvidedStore
    from retoma.graph._compiled import CompiledGraph
    from retoma.store.base import BaseStore, IndexConfig, TTLConfig

_Graph = TypeVar("_Graph", bound="CompiledGraph")
_THREADS_TO_SUGGEST_FROM = 200


class Database:
    def __init__(self, db: str, *, create: bool = False) -> None:
        """Without `create`, a journal that does not exist is left so, and has no threads."""
        if not db:
            raise UsageError("--db takes a file's path or a postgresql:// URL, and cannot be empty.")
        self.name = printable(db)
        self._is_default = db == (os.environ.get("RETOMA_DB") or DEFAULT_DB) and (
            db == DEFAULT_DB or self.name != db  # with a masked password, --db would not work
        )
        self.exists = create or journal_exists(db)
        self.saver = open_checkpointer(db) if self.exists else InMemorySaver()
        self.backend = backend_of(self.saver)
        self.threads = Threads(self.backend)
        self._db = db
        self._context: tuple[str, ...] = ()
        self._stores = ExitStack()
        self._provided: dict[Path | None, BaseStore] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.saver.close()
        self._stores.close()

    def bind(self, graph: _Graph, target: str | None) -> _Graph:
        """The graph on this journal.

        One with no store keeps its memory there too, as do our applications on Postgres.
        """
        from retoma._loading import imports_langgraph
        from retoma._loading.hosting import ProvidedStore

        store = graph.store
        if isinstance(store, ProvidedStore):
            store = self._in_place_of(store)
        elif store is None or (is_postgres(self._db) and (target or "").startswith("retoma.apps.")):
            store = self._in_place_of(ProvidedStore())
        if imports_langgraph():
            stand_in_for(self.saver, graph.checkpointer)
        keep_key_of(graph.checkpointer, self.saver)
        return graph.copy({"checkpointer": self.saver, "store": store})

    def _in_place_of(self, provided: ProvidedStore) -> BaseStore:
        if provided.settings_from not in self._provided:
            self._provided[provided.settings_from] = self.store(provided.index_config, provided.ttl_config)
        return self._provided[provided.settings_from]

    def store_to_serve(self, bound: Iterable[CompiledGraph]) -> BaseStore | None:
        """The one that these graphs share. If they differ, this database's, with a project's settings."""
        stores: list[BaseStore] = [graph.store for graph in bound]
        if all(store is stores[0] for store in stores):
            return next(iter(stores), None)
        configured = (store for project, store in self._provided.items() if project)
        return next(configured, None) or self._provided.get(None) or self.store()

    def check_keys(self) -> None:
        """For a command that would otherwise start, and then fail at every run."""
        if request := self.backend.check_keys():
            request.block()

    def store(self, index: IndexConfig | None = None, ttl: TTLConfig | None = None) -> BaseStore:
        """A store in the journal's database. It connects on first use, and is closed with the journal."""
        from retoma.store.postgres import PostgresStore
        from retoma.store.sqlite import SqliteStore

        store: PostgresStore | SqliteStore
        if is_postgres(self._db):
            store = self._stores.enter_context(PostgresStore(self._db, index=index, ttl=ttl))
        else:
            store = self._stores.enter_context(SqliteStore(sqlite_name(self._db), index=index, ttl=ttl))
        if ttl:
            store.start_ttl_sweeper()
        return store

    @property
    def is_local(self) -> bool:
        """Only then may a recorded target be loaded: others can write to a shared database."""
        return isinstance(self.saver, SqliteSaver)

    def find(self, thread: str) -> Listed:
        if listed := self.threads.find(thread):
            return listed
        raise self._no_thread(thread)

    def report(self, thread: str, *, until: int | None = None) -> Report:
        if report := self.threads.report(thread, until=until):
            return report
        raise self._no_thread(thread)

    def _no_thread(self, thread: str) -> UsageError:
        if not self.exists:
            return UsageError(
                f"There is no thread {thread!r}, because there is no journal at {self.name}. "
                "Name the right one with --db or RETOMA_DB."
            )
        recent = (other.id for other in islice(self.threads.each(), _THREADS_TO_SUGGEST_FROM))
        return UsageError(
            f"There is no thread {thread!r} in {self.name}.{nearest(thread, recent)}",
            ("To list the threads", self.command("runs")),
        )

    def checkpoint(self, thread: str, checkpoint: str | None, step: int | None) -> CheckpointView | None:
        """The one that --checkpoint or --step names, if either is given."""
        if checkpoint is not None and step is not None:
            raise UsageError("Give --checkpoint or --step, not both.")
        self.find(thread)
        if step is None:
            return None if checkpoint is None else self.threads.at(thread, checkpoint)
        for found in self.threads.history(thread):
            if found.step == step:
                return found
        raise UsageError(
            f"Thread {thread!r} has no checkpoint at step {step}.",
            ("To list its checkpoints", self.command("history", thread)),
        )

    def command(self, name: str, thread: str | None = None, *options: str) -> str:
        """A command on this journal, to print."""
        words = [*(() if self._is_default else ("--db", self.name)), *options]
        if thread is not None:
            words = [*words, "--", thread] if thread.startswith("-") else [thread, *words]
        return output.command(name, *words)

    def send_command(self, thread: ThreadView, event: str) -> str:
        names = ("--", thread.id, event) if "-" in (thread.id[0], event[0]) else (thread.id, event)
        return self.command("send", None, "--payload", "JSON", *names)

    def remind_of_context(self, given: str | None) -> None:
        """Have `resume_command` ask for --context again. Its JSON may hold secrets, and is not repeated."""
        if given is not None:
            self._context = ("--context", given if given.startswith("@") else "JSON")

    def resume_command(self, thread: ThreadView, *options: str) -> str:
        """The command that continues a thread. Words in capitals are for the reader to replace."""
        target = thread.target
        if not (target and self.is_local):
            options = ("--target", target or "FILE.py:NAME", *options)
        return self.command("resume", thread.id, *self._context, *options)
