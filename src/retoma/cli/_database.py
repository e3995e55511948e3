"""The journal that --db names, and the commands that lead back to it."""

from __future__ import annotations

import os
from itertools import islice
from typing import TYPE_CHECKING, Self, TypeVar

from retoma._journal.reader import Reader, View
from retoma._reporting import nearest
from retoma._threads.report import Report
from retoma.checkpoint._open import is_postgres, journal_exists, open_checkpointer, printable
from retoma.checkpoint.memory import InMemorySaver
from retoma.checkpoint.sqlite import SqliteSaver
from retoma.cli import _output as output
from retoma.cli._errors import UsageError
from retoma.cli._options import DEFAULT_DB

if TYPE_CHECKING:
    from retoma.graph._compiled import CompiledGraph
    from retoma.store.postgres import PostgresStore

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
        self.backend = self.saver._backend
        self._db = db
        self._context: tuple[str, ...] = ()
        self._store: PostgresStore | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.saver.close()
        if self._store:
            self._store.close()

    def bind(self, graph: _Graph, target: str | None) -> _Graph:
        """The graph on this journal. On Postgres, retoma's own applications keep their memory there too."""
        if not (is_postgres(self._db) and (target or "").startswith("retoma.apps.")):
            return graph.copy({"checkpointer": self.saver})
        from retoma.store.postgres import PostgresStore

        self._store = self._store or PostgresStore(self._db)
        return graph.copy({"checkpointer": self.saver, "store": self._store})

    @property
    def is_local(self) -> bool:
        """Only then may a recorded target be loaded: others can write to a shared database."""
        return isinstance(self.saver, SqliteSaver)

    def reader(self, thread: str) -> Reader:
        if reader := Reader.open(self.backend, thread):
            return reader
        if not self.exists:
            raise UsageError(
                f"There is no thread {thread!r}, because there is no journal at {self.name}. "
                "Name the right one with --db or RETOMA_DB."
            )
        recent = (other.id for other in islice(self.backend.all_threads(), _THREADS_TO_SUGGEST_FROM))
        raise UsageError(
            f"There is no thread {thread!r} in {self.name}.{nearest(thread, recent)}",
            ("To list the threads", self.command("runs")),
        )

    def report(self, thread: str) -> Report:
        return Report(self.reader(thread))

    def view(self, thread: str, checkpoint: str | None, step: int | None) -> View | None:
        """The checkpoint that --checkpoint or --step names, if one is given."""
        if step is None:
            return None if checkpoint is None else self.reader(thread).view(checkpoint)
        if checkpoint is not None:
            raise UsageError("Give --checkpoint or --step, not both.")
        for view in self.reader(thread).history("", limit=1):
            if view.frame.checkpoint and view.frame.checkpoint.step == step:
                return view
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

    def remind_of_context(self, given: str | None) -> None:
        """Have `resume_command` ask for --context again. Its JSON may hold secrets, and is not repeated."""
        if given is not None:
            self._context = ("--context", given if given.startswith("@") else "JSON")

    def resume_command(self, report: Report, *options: str) -> str:
        """The command that continues a thread. Words in capitals are for the reader to replace."""
        target = report.fold.run.target
        if not (target and self.is_local):
            options = ("--target", target or "FILE.py:NAME", *options)
        return self.command("resume", report.fold.thread_id, *self._context, *options)
