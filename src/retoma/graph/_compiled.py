"""A compiled graph: what it offers beyond running."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from itertools import islice
from types import GenericAlias
from typing import TYPE_CHECKING, Any

from retoma._engine import snapshots
from retoma._engine.options import merge_configs
from retoma._engine.plan import Plan
from retoma._engine.runs import edit_thread
from retoma._io.drivers import Emit, Program, aiterate, arun, iterate, run
from retoma._journal import travel, views
from retoma._journal.backend import Backend
from retoma.graph._runnable import Config, Runnable, _backend_of
from retoma.types import StateSnapshot

if TYPE_CHECKING:
    from retoma.graph.state import StateGraph


class CompiledGraph(Runnable):
    """Each method that touches a thread has an async twin, whose name starts with `a`."""

    def __class_getitem__(cls, item: Any) -> GenericAlias:
        return GenericAlias(cls, item)

    def get_state(self, config: Config, *, subgraphs: bool = False) -> StateSnapshot:
        """The thread's latest checkpoint, or the one that `config` names."""
        return run(self._get_state(config, subgraphs))

    async def aget_state(self, config: Config, *, subgraphs: bool = False) -> StateSnapshot:
        return await arun(self._get_state(config, subgraphs))

    def get_state_history(
        self,
        config: Config,
        *,
        filter: Config | None = None,
        before: Config | None = None,
        limit: int | None = None,
    ) -> Iterator[StateSnapshot]:
        """The thread's checkpoints, newest first. `filter` matches their metadata."""
        return iterate(self._history(config, filter, before, limit))

    def aget_state_history(
        self,
        config: Config,
        *,
        filter: Config | None = None,
        before: Config | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[StateSnapshot]:
        return aiterate(self._history(config, filter, before, limit))

    def update_state(
        self, config: Config, values: Any, as_node: str | None = None, task_id: str | None = None
    ) -> dict[str, Any]:
        """Write `values` through the reducers, and return the new checkpoint's config.

        With `as_node`, the graph goes on as if that node had written them. Otherwise pending work stays.
        """
        return run(self._update(config, values, as_node, task_id, False))

    async def aupdate_state(
        self, config: Config, values: Any, as_node: str | None = None, task_id: str | None = None
    ) -> dict[str, Any]:
        return await arun(self._update(config, values, as_node, task_id, True))

    def fork(self, config: Config, *, thread_id: str) -> dict[str, Any]:
        """Copy the history up to `config` to a new thread, and return that thread's config."""
        return run(self._fork(config, thread_id))

    async def afork(self, config: Config, *, thread_id: str) -> dict[str, Any]:
        return await arun(self._fork(config, thread_id))

    def _journal(self, config: Config) -> tuple[Backend, dict[str, Any]]:
        if (backend := _backend_of(self.checkpointer)) is None:
            raise ValueError("No checkpointer set, so the graph keeps no threads. Compile it with one.")
        return backend, merge_configs(self.config, config)

    def _get_state(self, config: Config, subgraphs: bool) -> Program[StateSnapshot]:
        backend, config = self._journal(config)
        view = yield from backend.read(lambda: views.locate(backend, config))
        if view is None:
            return snapshots.empty(config)
        latest = view.is_head and not views.checkpoint_id_of(config)
        return snapshots.snapshot(self._plan, view, latest=latest, subgraphs=subgraphs)

    def _history(
        self, config: Config, wanted: Config | None, before: Config | None, limit: int | None
    ) -> Program[None]:
        backend, config = self._journal(config)
        found = islice(
            (v for v in views.history(backend, config, before, limit) if views.matches(v, wanted)), limit
        )
        while view := (yield from backend.read(lambda: next(found, None))):
            yield Emit(snapshots.snapshot(self._plan, view, latest=False))

    def _update(
        self, config: Config, values: Any, as_node: str | None, task_id: str | None, is_async: bool
    ) -> Program[dict[str, Any]]:
        backend, config = self._journal(config)
        return edit_thread(
            self._plan, self._options(config, {}, is_async, None, None), backend, values, as_node, task_id
        )

    def _fork(self, config: Config, thread_id: str) -> Program[dict[str, Any]]:
        backend, config = self._journal(config)
        target = views.thread_id_of({"configurable": {"thread_id": thread_id}})
        yield from travel.fork(backend, views.thread_id_of(config), views.checkpoint_id_of(config), target)
        return {"configurable": {"thread_id": target}}


class CompiledStateGraph(CompiledGraph):
    """What `StateGraph.compile` returns."""

    def __init__(self, builder: StateGraph[Any], plan: Plan, **settings: Any) -> None:
        super().__init__(plan, **settings)
        self.builder = builder
