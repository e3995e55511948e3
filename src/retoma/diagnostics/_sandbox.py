"""Running a graph on a journal of its own, in memory, as the drill and a replay do."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from retoma._engine.options import PLACE, merge_configs
from retoma._io.drivers import Program, T, arun, run
from retoma._io.requests import running_loop
from retoma._journal.backend import Lease
from retoma._journal.fold import Fold
from retoma._journal.log import Log, holding
from retoma._journal.reader import Entry, Reader
from retoma._journal.records import Restored
from retoma._running.hooks import Hook
from retoma.checkpoint._inside import saver_over
from retoma.checkpoint.memory import MemoryBackend
from retoma.graph._compiled import CompiledGraph
from retoma.graph._inside import as_program, with_hook
from retoma.graph._runnable import Runnable
from retoma.graph.state import StateGraph


@dataclass(frozen=True, slots=True)
class Setup:
    """What all the runs of a drill, or of a replay, share."""

    app: Runnable
    config: Mapping[str, Any]
    context: Any
    is_async: bool
    salt: str

    @classmethod
    def of(
        cls, app: Runnable, config: Mapping[str, Any] | None, context: Any, is_async: bool, salt: str
    ) -> Setup:
        merged = merge_configs({"configurable": {"thread_id": "drill"}}, app.config, config)
        merged["configurable"] = {k: v for k, v in merged["configurable"].items() if k not in PLACE}
        return cls(app.copy({"config": None}), merged, context, is_async, salt)

    @property
    def thread_id(self) -> str:
        return str(self.config["configurable"]["thread_id"])

    def one_task_at_a_time(self) -> Setup:
        return replace(self, config={**self.config, "max_concurrency": 1})


class _SameThread(MemoryBackend):
    """A resumed thread keeps its salt, and so its task ids and idempotency keys. A plain copy would not."""

    def __init__(self, salt: str) -> None:
        super().__init__()
        self._salt = salt

    def acquire(self, lease: Lease) -> None:
        super().acquire(lease)
        journal = self._journals[lease.thread_id]
        lease.thread = journal.thread = journal.thread._replace(salt=self._salt)

    def fill(self, thread_id: str, write: Callable[[Log], None]) -> Program[None]:
        return holding(self, thread_id, lambda log: self.read(lambda: write(log)))


class Sandbox:
    def __init__(self, setup: Setup, hook: Hook) -> None:
        self._setup = setup
        self._backend = _SameThread(setup.salt)
        # A cache would answer for the nodes that are to run again.
        app = setup.app.copy({"checkpointer": saver_over(self._backend), "cache": None, "debug": False})
        self._app = with_hook(app, hook)

    @staticmethod
    def copy_of(source: Reader) -> Reader:
        thread, backend = source.thread, _SameThread(source.thread.salt)
        run(backend.fill(thread.id, lambda log: log.copy_from(source, None)))
        reader = Reader.open(backend, thread.id)
        assert reader is not None
        return reader

    def copy_prefix(self, source: Reader, until: int) -> Program[None]:
        return self._backend.fill(self._setup.thread_id, lambda log: log.copy_from(source, until))

    def restore(self, fold: Fold) -> Program[None]:
        """Take a thread's state without its past, as pruning leaves it."""

        entry = Entry(fold.seq, fold.at, Restored(fold.dump(), None), 0)
        return self._backend.fill(self._setup.thread_id, lambda log: log.repeat([entry]))

    def invoke(self, input: Any) -> Program[Any]:
        setup = self._setup
        return as_program(self._app, input, setup.config, {"context": setup.context}, is_async=setup.is_async)

    def open(self) -> Reader | None:
        return Reader.open(self._backend, self._setup.thread_id)


def compiled(graph: Any, who: str) -> CompiledGraph:
    app = graph.compile() if isinstance(graph, StateGraph) else graph
    if not isinstance(app, CompiledGraph):
        raise TypeError(f"{who} takes a StateGraph, a compiled graph or an entrypoint, not {graph!r:.100}.")
    return app


def drive(program: Program[T], is_async: bool, async_form: str) -> T:
    """For the sync form of a function, whose graph may need asyncio all the same."""
    if not is_async:
        return run(program)
    if running_loop():
        raise RuntimeError(
            f"The graph has async nodes and an event loop is running: use `await {async_form}(...)`."
        )
    import asyncio

    return asyncio.run(arun(program))
